"""A model's speed. It follows from shapes, so models that differ only in weights share a timing."""

from dataclasses import asdict, dataclass, replace

from pydantic import BaseModel

from sweeps.spec.timing import TimingSettings
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.model import ModelStage
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, Store


class TimeFacts(BaseModel):
    latency_ms: float
    latency_iqr_ms: float
    throughput: float


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeStage(Stage[TimeFacts]):
    KIND, RESULT, STEP, PLACE = "time", TimeFacts, "Timing", Place.ALONE

    architecture: str
    repeat: int
    device: str
    threads: int
    runtime: str
    hardware: str
    model: ModelStage = unkeyed()

    @classmethod
    def of(
        cls, model: ModelStage, repeat: int, timing: TimingSettings, hardware: str, store: Store
    ) -> "TimeStage":
        """Until the model is made, its key stands in for its shapes."""
        return cls(
            architecture=model.result(store).architecture if store.find(model) else model.key,
            repeat=repeat,
            hardware=hardware,
            model=model,
            title=model.title,
            **timing.model_dump(),
        )

    def run(self, context: Context, attempt: Attempt) -> TimeFacts:
        from ace_ray import measuring

        speed = measuring.measure_speed(
            self.model.load(replace(context, wants_gpu=False)),
            self.model.origin.net.size,
            device=self.device,
            threads=self.threads,
            runtime=self.runtime,
        )
        return TimeFacts(**asdict(speed))
