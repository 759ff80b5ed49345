"""Removing the units that a score ranked lowest, and fine-tuning what is left."""

import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ace_ray import pruning
from ace_ray.recipe import added
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.lesson import Lesson
from sweeps.stages.model import ModelFacts, ModelStage
from sweeps.stages.nets import Start
from sweeps.stages.score import ScoreStage
from sweeps.stages.widths import WidthsStage
from sweeps.store.store import Attempt, Store

if TYPE_CHECKING:
    from ace_ray.pruning.api import Pruned

FEW_IMAGES = 1000


@dataclass(frozen=True, kw_only=True, eq=False)
class PruneStage(ModelStage):
    KIND = "prune"

    score: ScoreStage
    ratio: float | None
    budget: dict[str, float] | None
    refit: bool
    lesson: Lesson | None
    widths: WidthsStage | None = added(None)  # for a budget of latency

    @property
    def origin(self) -> Start:
        return self.score.model.origin

    @property
    def subject(self) -> str:
        return self.score.subject

    @property
    def readers(self) -> list[Stage]:
        return [self, self.score]  # it calibrates on the images that its score did

    @property
    def epochs(self) -> int:
        return self.lesson.recipe.epochs if self.lesson else 0

    def columns(self, store: Store) -> dict[str, Any]:
        return super().columns(store) | {"identifiable": self.score.result(store).identifiable}

    def run(self, context: Context, attempt: Attempt) -> ModelFacts:
        from ace_ray.training import History

        began = time.perf_counter()
        pruned = self._cut(context)
        model, history, seconds = pruned.model, History(), time.perf_counter() - began
        if self.lesson:
            teacher = self.score.model.borrow(context) if self.lesson.distill else None
            sparse = self.score.criterion.name == "magnitude-masked"
            history = self.lesson.teach(
                model, self, context, teacher=teacher, tuning=True, sparse=sparse
            )
        history.seconds += seconds
        facts = self.keep(model, history, self.score.calibration.side, context, attempt)
        return facts.model_copy(update={"removed": pruned.removed, "shortfall": pruned.shortfall})

    def _steps_on_features(self, context: Context) -> int:
        """Few images' logits say little, so `distill` first matches maps, for up to as long."""
        from ace_ray.pruning.refit.mimic import BATCH, STEPS

        lesson = self.lesson
        if not lesson or not lesson.distill or lesson.freeze or self.score.on_head:
            return 0
        images = len(context.rows[lesson.train.side, lesson.train.name].ids)
        return min(lesson.recipe.epochs * images // BATCH, STEPS) if images <= FEW_IMAGES else 0

    def _cut(self, context: Context) -> Pruned:
        import torch

        from ace_ray.training.feeds import Batches
        from sweeps.stages import feeds

        score, whole = self.score, self.score.model.borrow(context)
        torch.manual_seed(self.origin.seed)
        pruned = pruning.remove(
            feeds.reader(whole, score.features),
            score.ranking(context),
            Batches(feeds.feed(score.calibration, self.origin, context, score.features)),
            ratio=self.ratio,
            budget=self.budget,
            refit=self.refit,
            distill=self._steps_on_features(context),
            widths=self.widths.result(context.store).widths if self.widths else None,
        )
        if not score.on_head:
            return pruned
        state = whole.state_dict()
        state.update(pruned.model.state_dict())
        model = pruning.restore(self.origin.net.skeleton(context), state).to(context.device)
        return replace(pruned, model=model)
