"""What a sweep file may say, with its defaults."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from models import names
from sweeps.spec.data import DataSettings
from sweeps.spec.fields import Many, Section
from sweeps.spec.models import ModelSettings
from sweeps.spec.pruning import PruneSettings
from sweeps.spec.recommend import RecommendSettings
from sweeps.spec.timing import TimingSettings
from sweeps.spec.training import TrainSettings

MOST_RUNS = 20_000
RESERVED_NAMES = ("store", "cache", "artifacts", "mlflow.db")


def _named(model: Any) -> Any:
    return {"name": model} if isinstance(model, str) else model


class Resources(Section):
    """Per trial and per scoring task. By default, from what the machine has."""

    cpus: PositiveFloat | None = None
    gpus: NonNegativeFloat | None = None

    @field_validator("cpus", "gpus")
    @classmethod
    def _whole_or_part(cls, amount: float | None) -> float | None:
        if amount and amount > 1 and not amount.is_integer():
            raise ValueError(f"above 1, Ray takes whole numbers only, not {amount:g}")
        return amount


def check_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", name):
        raise ValueError(
            f"{name!r} cannot name a folder in the home: "
            "use up to 100 characters, with no slash and no leading dot"
        )
    if name.lower() in RESERVED_NAMES:
        raise ValueError(f"the home keeps its own files under {name!r}: choose another name")
    return name


class Spec(Section):
    """An ace-ray sweep. A list in place of a setting is a grid axis."""

    name: str = Field(default="sweep", description="By default, the file's name.")
    description: str = ""
    seed: NonNegativeInt = 0
    data: DataSettings
    repeats: PositiveInt = 3
    models: Many[
        Annotated[
            ModelSettings, BeforeValidator(_named, json_schema_input_type=ModelSettings | str)
        ]
    ]
    train: TrainSettings = TrainSettings()
    prune: PruneSettings | None = None
    resources: Resources = Resources()
    timing: TimingSettings = TimingSettings()
    recommend: RecommendSettings = RecommendSettings()

    _check_name = field_validator("name")(check_name)

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if (runs := self.trainings + self.prunings) > MOST_RUNS:
            raise ValueError(
                f"the grid has {runs:,} runs, and the limit is {MOST_RUNS:,}: split it"
            )
        for model in self.models:
            for options in model.points():
                for size in model.size or self.data.sizes:
                    try:
                        names.check(model.name, size, options)
                    except ValueError as error:
                        raise ValueError(f"data.size: {error}") from error
        return self

    @property
    def trainings(self) -> int:
        return self._models() * len(self.data.sizes) * self.train.size()

    @property
    def prunings(self) -> int:
        return self._models() * self.prune.size() if self.prune else 0

    def _models(self) -> int:
        return self.repeats * sum(model.count() for model in self.models)
