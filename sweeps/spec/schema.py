"""What a sweep file may say, with its defaults."""

import re
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from models import names
from sweeps.spec.data import DataSettings
from sweeps.spec.fields import Many, Section, Word
from sweeps.spec.models import ModelSettings
from sweeps.spec.pruning import PruneSettings
from sweeps.spec.recommend import RecommendSettings
from sweeps.spec.timing import TimingSettings
from sweeps.spec.training import TrainSettings

MOST_RUNS = 20_000
RESERVED_NAMES = ("store", "cache", "artifacts", "mlflow.db")


Entry = ModelSettings | str
Effort = Literal["quick", "standard", "thorough"]


def _entries(given: Any) -> Any:
    """No entries means `auto`."""
    listed = given if isinstance(given, list) else [given]
    if not listed:
        raise ValueError("the list of models is empty")
    if any(isinstance(each, str) and each.lower() == "auto" for each in listed):
        if listed[1:]:
            raise ValueError("auto searches by itself, so it cannot stand beside other models")
        return []
    named = [{"name": each} if isinstance(each, str) else each for each in listed]
    return [each for n, each in enumerate(named) if each not in named[:n]]


class Resources(Section):
    """Per trial. By default, from what the machine has."""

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
    repeats: PositiveInt = Field(default=3, description="A search has 1 by default.")
    folds: bool | None = Field(
        default=None, description="Judge on all images outside test. By default, where needed."
    )
    models: Annotated[
        list[ModelSettings],
        BeforeValidator(_entries, json_schema_input_type=Entry | list[Entry]),
        PlainSerializer(
            lambda models: [m.model_dump(mode="json", exclude_unset=True) for m in models] or "auto"
        ),
    ] = Field(default=[], max_length=5000, description="`auto`, the default, searches for them.")
    effort: Word[Effort] = Field(default="standard", description="Of the search.")
    train: TrainSettings = TrainSettings()
    prune: PruneSettings | None = None
    quantize: Many[bool] | None = Field(
        default=None, description="Whether each model is a candidate in int8 too."
    )
    resources: Resources = Resources()
    timing: TimingSettings = TimingSettings()
    recommend: RecommendSettings = RecommendSettings()

    _check_name = field_validator("name")(check_name)

    @model_validator(mode="before")
    @classmethod
    def _one_repeat_of_a_search(cls, given: Any) -> Any:
        searches = isinstance(given, dict) and not _entries(given.get("models", "auto"))
        return {"repeats": 1} | given if searches else given

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if self.runs > MOST_RUNS:
            raise ValueError(
                f"the grid has {self.runs:,} runs, and the limit is {MOST_RUNS:,}: split it"
            )
        for model in self.models:
            for options, size in product(model.points(), model.size or self.data.sizes):
                try:
                    names.check(model.name, size, options)
                except ValueError as error:
                    raise ValueError(f"data.size: {error}") from error
        if True in (self.quantize or []) and not self.times_int8:
            raise ValueError("quantize: int8 is timed on a CPU under onnxruntime alone; see timing")
        if not self.models and (self.prune or self.train.axes() or any(self.train.teacher)):
            raise ValueError(
                "the search chooses its own pruning, teachers and grid: "
                "name your models, or leave out prune, train.teacher and the lists in train"
            )
        return self

    @property
    def times_int8(self) -> bool:
        return (self.timing.device, self.timing.runtime) == ("cpu", "onnxruntime")

    @property
    def runs(self) -> int:
        pruned, formats = (
            self.prune.size() if self.prune else 0,
            1 + (True in (self.quantize or [])),
        )
        return self.repeats * sum(
            model.count()
            * len(model.size or self.data.sizes)
            * (model.training(self.train).size() - 1 + (1 + pruned) * formats)
            for model in self.models
        )
