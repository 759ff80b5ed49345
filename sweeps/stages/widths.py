"""The widths at which a model meets a budget of latency: timed once, for every criterion."""

from dataclasses import dataclass, replace

from pydantic import BaseModel

from ace_ray import pruning
from sweeps.spec.timing import TimingSettings
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.nets import Code
from sweeps.stages.score import ScoreStage
from sweeps.store.store import Attempt

TIMINGS, SECONDS_EACH = 10, 1.5  # roughly


class WidthsFacts(BaseModel):
    widths: list[int]


@dataclass(frozen=True, kw_only=True, eq=False)
class WidthsStage(Stage[WidthsFacts]):
    KIND, RESULT, STEP, PLACE = "widths", WidthsFacts, "Timing for a budget", Place.ALONE

    score: ScoreStage
    share: float
    timing: dict[str, str | int]
    hardware: str

    @classmethod
    def for_budget(
        cls,
        score: ScoreStage,
        budget: dict[str, float] | None,
        timing: TimingSettings,
        hardware: str,
    ) -> WidthsStage | None:
        """Whatever the criterion of `score`, a budget is spent by the effects of `ace-do`."""
        if (share := (budget or {}).get("latency")) is None:
            return None
        if score.criterion.name != "ace-do":
            title = score.title.replace(score.criterion.name, "ace-do")
            score = replace(
                score, criterion=Code(name="ace-do", sources={}), threshold=None, title=title
            )
        return cls(
            score=score,
            share=share,
            timing=timing.model_dump(),
            hardware=hardware,
            title=f"{score.model.title} latency={share}",
            seconds=TIMINGS * SECONDS_EACH,
        )

    @property
    def subject(self) -> str:
        return self.score.model.subject

    def run(self, context: Context, attempt: Attempt) -> WidthsFacts:
        import torch

        from ace_ray.measuring.relative import RelativeTimer

        model = self.score.model.load(replace(context, wants_gpu=False))
        size = self.score.model.origin.net.size
        example = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        ranking, timer = self.score.ranking(context), RelativeTimer(model, example, self.timing)
        widths = pruning.widths_for_latency(model, ranking, example, self.share, timer)
        return WidthsFacts(widths=widths)
