"""One training or fine-tuning, with checkpoints in the store."""

import os
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ace_ray.recipe import Augment, Recipe, added
from analysis.records import Epoch
from sweeps.stages.context import Context
from sweeps.stages.features import FeaturesStage
from sweeps.stages.model import ModelStage
from sweeps.stages.shards import Part
from sweeps.stages.teach import TeachStage
from sweeps.store.keys import unkeyed

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import History
    from ace_ray.training.state import State

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class Lesson:
    recipe: Recipe
    augment: Augment
    freeze: bool
    views: int  # fixed augmented views; 0 when each epoch draws its own
    distill: bool
    train: Part
    val: Part
    features: tuple[FeaturesStage, ...] = unkeyed(default=())  # by view
    teaching: tuple[TeachStage, ...] = added(())  # by view; a taught model reads no features
    balanced: bool = added(False)

    def __post_init__(self) -> None:
        assert not (self.teaching and (self.features or self.distill))
        wanted = self.train.content, self.augment
        assert all((view.images.content, view.augment) == wanted for view in self.teaching)

    def teach(
        self,
        model: nn.Module,
        stage: ModelStage,
        context: Context,
        *,
        teacher: nn.Module | None = None,
        tuning: bool = False,
        sparse: bool = False,
    ) -> History:
        from ace_ray.training import ImageFeed, TaughtFeed, fit, frozen
        from ace_ray.training.feeds import CachedViews
        from sweeps.stages import feeds

        plain, *augmented = self.features or [None]
        val = feeds.feed(self.val, stage.origin, context, plain)
        train = feeds.feed(self.train, stage.origin, context, plain, self.augment)
        if augmented:
            train = CachedViews([self.train.arrays(context, view) for view in augmented])
        if self.teaching:
            assert isinstance(train, ImageFeed)
            train = TaughtFeed(train, [v.rows_for(train.pixels, context) for v in self.teaching])
        interval = float(os.environ.get("ACE_RAY_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        saved_at = time.monotonic()

        def on_epoch(state: State) -> None:
            nonlocal saved_at
            curve = state.history.curve
            if time.monotonic() - saved_at >= interval and len(curve) < self.recipe.epochs:
                state.save(checkpoint)
                context.store.save_checkpoint(stage, checkpoint)
                saved_at = time.monotonic()
            if context.report:
                context.report(Epoch(**asdict(curve[-1])))

        held = frozen.holding_trunk(model) if self.freeze and not plain else nullcontext()
        with held, TemporaryDirectory(prefix="ace-ray-checkpoint-") as scratch:
            checkpoint = Path(scratch, "checkpoint")
            resumes = context.store.fetch_checkpoint(stage, checkpoint)
            return fit(
                feeds.reader(model, plain),
                train,
                val,
                self.recipe,
                seed=stage.origin.seed,
                teacher=None if teacher is None else feeds.reader(teacher, plain),
                balanced=self.balanced,
                tuning=tuning,
                sparse=sparse,
                checkpoint=checkpoint if resumes else None,
                on_epoch=on_epoch,
            )
