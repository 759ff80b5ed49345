"""The training loop. Each epoch has its own seed, so a resumed run equals an unbroken one."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.recipe import Recipe
from ace_ray.training.evaluating import laid_out, predict
from ace_ray.training.feeds import Feed, sample
from ace_ray.training.norms import catching_up
from ace_ray.training.speedups import Fast, sped_up
from ace_ray.training.state import Epoch, History, State

TEMPERATURE = 4.0
TEACHER_SHARE = 0.9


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
    tuning: bool = False,
    sparse: bool = False,
    checkpoint: Path | None = None,
    on_epoch: Callable[[State], None] = lambda state: None,
) -> History:
    """Train `model` in place, on the feeds' device, and leave it at its best validation epoch.

    `tuning` lets the model as it came compete with the epochs. `sparse` keeps zero weights at
    zero. `checkpoint` is where a state that `on_epoch` was given was saved.
    """
    if recipe.epochs == 0:
        return History()
    model.zero_grad()
    example = sample(val)
    device = example.device
    with (
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        sped_up(model, example, recipe.precision) as fast,
        catching_up(model) as prepare_norms,
    ):
        scaler = torch.amp.GradScaler(device.type, enabled=fast.dtype == torch.float16)
        state = State(model=model, optimizer=_optimizer(model, recipe), scaler=scaler)
        masks = {w: w != 0 for w in model.parameters() if sparse and w.ndim > 1}
        trainer = _Trainer(state, recipe, fast, teacher, masks, prepare_norms)
        if checkpoint is not None:
            state.resume(checkpoint)
        elif tuning:
            start = predict(model, val, fast.layout)
            state.keep_if_best(start.top1, start.loss)
        history = state.history
        patience = recipe.patience or recipe.epochs
        while len(history.curve) < min(recipe.epochs, history.best_epoch + patience):
            began = time.perf_counter()
            number = len(history.curve) + 1
            loss = trainer.epoch(train, seed, number)
            answers = predict(model, val, fast.layout)
            if not math.isfinite(loss + answers.loss):
                raise Diverged(
                    f"diverged: the loss is not finite in epoch {number}; lower lr ({recipe.lr:g})"
                )
            history.curve.append(
                Epoch(epoch=number, train_loss=loss, val_loss=answers.loss, val_top1=answers.top1)
            )
            state.keep_if_best(answers.top1, answers.loss)
            history.seconds += time.perf_counter() - began
            on_epoch(state)
        model.load_state_dict(state.best)
    return history


@dataclass(frozen=True)
class _Trainer:
    state: State
    recipe: Recipe
    fast: Fast
    teacher: nn.Module | None
    masks: dict[nn.Parameter, Tensor]
    prepare_norms: Callable[[int], None]

    def epoch(self, feed: Feed, seed: int, number: int) -> float:
        torch.manual_seed(seed + number)
        self.state.model.train()
        seen, losses = 0, []
        for inputs, labels in feed.shuffled(self.recipe.batch_size, seed, number):
            progress = (number - 1 + seen / len(feed)) / self.recipe.epochs
            losses.append(self._step(inputs, labels, self.recipe.rate_at(progress)) * len(labels))
            seen += len(labels)
        return float(torch.stack(losses).sum()) / seen

    def _step(self, inputs: Tensor, labels: Tensor, rate: float) -> Tensor:
        state = self.state
        state.history.steps += 1
        for group in state.optimizer.param_groups:
            group["lr"] = rate
        self.prepare_norms(state.history.steps)
        loss = self._loss(inputs, labels)
        state.scaler.scale(loss).backward()
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()
        for weight, mask in self.masks.items():
            weight.detach().mul_(mask)
        return loss.detach()

    def _loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with self.fast.autocast():
            logits = self.state.model(laid_out(inputs, self.fast.layout)).float()
        loss = functional.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
        if self.teacher is None:
            return loss
        with torch.no_grad(), self.fast.autocast():
            taught = self.teacher.eval()(inputs.contiguous()).float()
        ours, theirs = ((each / TEMPERATURE).log_softmax(1) for each in (logits, taught))
        gap = functional.kl_div(ours, theirs, log_target=True, reduction="batchmean")
        return (1 - TEACHER_SHARE) * loss + TEACHER_SHARE * TEMPERATURE**2 * gap


def _optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    params = [param for param in model.parameters() if param.requires_grad]
    lr, decay = recipe.lr, recipe.weight_decay
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(params, lr, recipe.momentum, weight_decay=decay, fused=True)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(params, lr, weight_decay=decay, fused=True)
