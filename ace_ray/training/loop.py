"""The training loop. Each epoch has its own seed, so a resumed run equals an unbroken one."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ace_ray.recipe import Recipe, is_uneven
from ace_ray.training.balancing import copies_of, shares_of
from ace_ray.training.evaluating import batch_size_for, predict
from ace_ray.training.fast.speedups import sped_up
from ace_ray.training.feeds import Feed, sample
from ace_ray.training.frozen import holding_first, holding_norms
from ace_ray.training.norms import catching_up
from ace_ray.training.optimizers import FusedOptimizer
from ace_ray.training.state import EpochScores, History, State
from ace_ray.training.stepping import stepper


class Diverged(ArithmeticError):
    pass


def fit(
    model: nn.Module,
    train: Feed,
    val: Feed,
    recipe: Recipe,
    *,
    seed: int = 0,
    teacher: nn.Module | None = None,
    balanced: bool | None = None,
    tuning: bool = False,
    sparse: bool = False,
    checkpoint: Path | None = None,
    on_epoch: Callable[[State], None] = lambda state: None,
) -> History:
    """Train `model` in place, on the feeds' device, and leave it at its best validation epoch.

    `balanced` counts each class alike, and by default does so if they are uneven. `tuning` lets
    the model as it came compete with the epochs. `sparse` keeps zero weights at zero. `checkpoint`
    is where a state that `on_epoch` was given was saved.
    """
    if recipe.epochs == 0:
        return History()
    model.zero_grad()
    example = sample(val)
    device = example.device
    if balanced is None:
        balanced = is_uneven(np.bincount(train.labels))
    copies, shares, shown = None, None, len(train)
    if balanced:
        with torch.no_grad():
            classes = model.eval()(example).shape[1]
        shares = torch.from_numpy(shares_of(train.labels, classes)).to(device)
        copies = copies_of(train.labels)
        shown = int(copies[train.labels].sum())
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        holding_first(model, example, recipe.frozen_share),
        holding_norms(model) if recipe.frozen_norms else nullcontext(),
        sped_up(model, example, recipe.precision, shown * recipe.epochs) as fast,
        catching_up(model) as prepare_norms,
        ExitStack() as stack,
    ):
        optimizer = FusedOptimizer(model, recipe, device, scaled=fast.dtype == torch.float16)
        state = State(model=model, optimizer=optimizer)
        step = stack.enter_context(stepper(state, fast, teacher, sparse, shares))
        validate = partial(predict, model, val, fast.layout, batch_size_for(example))
        if checkpoint is not None:
            state.resume(checkpoint)
        elif tuning:
            state.keep_if_best(validate().score(balanced))
        history = state.history

        def epoch(number: int) -> float:
            torch.manual_seed(seed + number)
            model.train()
            seen, total = 0, torch.zeros((), dtype=torch.float64, device=device)
            for batch in train.shuffled(recipe.batch_size, seed, number, copies):
                history.steps += 1
                rate = recipe.rate_at((number - 1 + seen / shown) / recipe.epochs)
                total.add_(step(batch, rate, prepare_norms(history.steps)), alpha=len(batch[0]))
                seen += len(batch[0])
            return float(total) / seen

        patience = recipe.patience or recipe.epochs
        while len(history.curve) < min(recipe.epochs, history.best_epoch + patience):
            began = time.perf_counter()
            number = len(history.curve) + 1
            loss = epoch(number)
            answers = validate()
            if not math.isfinite(loss + answers.loss):
                raise Diverged(
                    f"diverged: the loss is not finite in epoch {number}; lower lr ({recipe.lr:g})"
                )
            history.curve.append(
                EpochScores(
                    epoch=number, train_loss=loss, val_loss=answers.loss, val_top1=answers.top1
                )
            )
            state.keep_if_best(answers.score(balanced))
            history.seconds += time.perf_counter() - began
            on_epoch(state)
        model.load_state_dict(state.best)
    return history
