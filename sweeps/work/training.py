"""Training and fine-tuning, with checkpoints in the store."""

import os
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from ace_ray.training import Feed, History, fit, frozen
from ace_ray.training.feeds import CachedViews
from ace_ray.training.state import State
from sweeps.stages import Prune, Train
from sweeps.store.store import Attempt
from sweeps.work import feeds, nets
from sweeps.work.context import Context

CHECKPOINT_SECONDS = 30.0


def train(stage: Train, context: Context, attempt: Attempt) -> dict[str, Any]:
    model = nets.untrained(stage.start, context)
    history = teach(model, stage, context)
    return nets.keep(model, history, stage.lesson.train.side, context, attempt)


def teach(
    model: nn.Module, stage: Train | Prune, context: Context, teacher: nn.Module | None = None
) -> History:
    lesson, start = stage.lesson, stage.start
    if lesson is None:
        return History()
    plain, *augmented = lesson.features or [None]
    val = feeds.feed(lesson.val, start, context, plain)
    train: Feed = feeds.feed(lesson.train, start, context, plain, lesson.augment)
    if augmented:
        train = CachedViews([feeds.split(lesson.train, context, view) for view in augmented])
    interval = float(os.environ.get("ACE_RAY_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
    saved_at = time.monotonic()

    def on_epoch(state: State) -> None:
        nonlocal saved_at
        curve = state.history.curve
        if time.monotonic() - saved_at >= interval and len(curve) < lesson.recipe.epochs:
            state.save(checkpoint)
            context.store.save_checkpoint(stage, checkpoint)
            saved_at = time.monotonic()
        if context.report:
            context.report(asdict(curve[-1]))

    held = frozen.holding_trunk(model) if lesson.freeze and not plain else nullcontext()
    with held, TemporaryDirectory(prefix="ace-ray-checkpoint-") as scratch:
        checkpoint = Path(scratch, "checkpoint")
        return fit(
            feeds.reader(model, plain),
            train,
            val,
            lesson.recipe,
            seed=start.seed,
            teacher=None if teacher is None else feeds.reader(teacher, plain),
            tuning=isinstance(stage, Prune),
            sparse=isinstance(stage, Prune) and stage.score.criterion.name == "magnitude-masked",
            checkpoint=checkpoint if context.store.fetch_checkpoint(stage, checkpoint) else None,
            on_epoch=on_epoch,
        )
