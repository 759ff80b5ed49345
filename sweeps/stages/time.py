"""A model's speed. It follows from shapes, so models that differ only in weights share a timing."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib import metadata

from pydantic import BaseModel

from sweeps.spec.timing import TimingSettings
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.model import ModelStage
from sweeps.stages.nets import Start
from sweeps.store.keys import digest, unkeyed
from sweeps.store.store import Attempt, Store

FOR_SEARCH = -1  # the `repeat` of a timing that guides a search, and is never reported
SPAN_SHARE, LONGEST_SPAN = 0.03, 2.0  # of a model's training, and in seconds, spent on its latency
UNTRAINED_SPAN = 0.3


class TimeFacts(BaseModel):
    latency_ms: float
    latency_iqr_ms: float = 0.0
    throughput: float = 0.0  # a search does not measure it
    busy: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class TimeStage(Stage[TimeFacts]):
    KIND, RESULT, STEP, PLACE = "time", TimeFacts, "Timing", Place.ALONE
    VERSION = 2

    architecture: str
    repeat: int
    device: str
    threads: int
    runtime: str
    runtime_version: str
    hardware: str
    model: ModelStage | Start = unkeyed()

    @classmethod
    def of(
        cls,
        model: ModelStage | Start,
        repeat: int,
        timing: TimingSettings,
        hardware: str,
        store: Store,
    ) -> TimeStage:
        """Until a model is made, its key stands in for its shapes. A `Start` is timed untrained."""
        if isinstance(model, Start):
            architecture, title = digest(model.net), model.net.code.name
        else:
            architecture = model.result(store).architecture if store.find(model) else model.key
            title = model.title
        return cls(
            architecture=architecture,
            repeat=repeat,
            runtime_version=_version(timing.runtime),
            hardware=hardware,
            model=model,
            title=title,
            seconds=0.3,
            **timing.model_dump(),
        )

    @property
    def subject(self) -> str:
        return self.architecture  # so that its repeats are taken one after another

    def stands(self, result: TimeFacts) -> bool:
        """A search that resumes must see the figures that it chose by."""
        return self.repeat == FOR_SEARCH or not result.busy

    def run(self, context: Context, attempt: Attempt) -> TimeFacts:
        from ace_ray import measuring

        cache, context = context.cache, replace(context, wants_gpu=False)
        timed = self.model.load(context) if self.runtime == "torch" else self._converted(context)
        cache.patience = cache.patience or measuring.Patience()
        if isinstance(self.model, Start):
            size, span = self.model.net.size, UNTRAINED_SPAN
        else:
            size = self.model.origin.net.size
            span = min(SPAN_SHARE * self.model.training_seconds(context.store), LONGEST_SPAN)
        settings = {"device": self.device, "threads": self.threads, "runtime": self.runtime}
        settings |= {"patience": cache.patience, "span": span}
        if self.repeat == FOR_SEARCH:
            return TimeFacts(latency_ms=measuring.measure_latency(timed, size, **settings))
        speed = measuring.measure_speed(timed, size, **settings)
        return TimeFacts(**asdict(speed))

    def _converted(self, context: Context) -> bytes:
        from ace_ray.errors import InputError
        from ace_ray.shipping.conversion import convert

        model, cache = self.model, context.cache
        if self.architecture not in cache.converted:
            try:
                if isinstance(model, Start):
                    file = convert(model.load(context), model.net.size, model.net.classes)
                else:
                    file = model.as_onnx(context)
            except InputError as error:
                advice = "To time it without ONNX, set timing.runtime=torch."
                raise InputError(f"{error}\n{advice}") from error
            cache.converted = {self.architecture: file}
        return cache.converted[self.architecture]


def _version(runtime: str) -> str:
    for name in (runtime, f"{runtime}-gpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return ""
