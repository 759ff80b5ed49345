"""What a sweep file may say, with its defaults."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

from ace_ray.pruning.names import CRITERIA, LAYER_KINDS
from ace_ray.recipe import Augment, Optimizer, Precision, Schedule
from ace_ray.wording import suggestion
from models import names, user_code
from sweeps.spec.fields import Grid, Many, Section, Share, Word, anchored, code_reference

MOST_RUNS = 20_000
BUILT_IN_SIZES = {"digits": 32, "cifar10": 32, "imagenet50": 224}
USUAL_SIZE = 64
ASK = "???"
RESERVED_NAMES = ("store", "cache", "artifacts", "mlflow.db")

Side = Annotated[int, Field(ge=4, le=8192)]


def resolve_source(typed: str) -> str:
    kind, colon, path = typed.partition(":")
    if kind.lower() == "imagenet50" and colon:
        return f"imagenet50:{path if '://' in path else anchored(path, typed)}"
    if typed.lower() in BUILT_IN_SIZES:
        return typed.lower()
    return str(typed) if "://" in typed else anchored(typed, typed)


class Split(Section):
    """Shares of the pooled images. Without a calibration share, training images calibrate."""

    train: Annotated[Share, Field(gt=0)]
    val: Annotated[Share, Field(gt=0)]
    test: Annotated[Share, Field(gt=0)]
    calibration: Share = 0.0

    @model_validator(mode="after")
    def _whole(self) -> Self:
        total = self.train + self.val + self.test + self.calibration
        if abs(total - 1) > 1e-6:
            raise ValueError(f"the shares add up to {total:g}, not 1")
        return self


class Data(Section):
    source: str = Field(description="Folder, archive, Parquet, CSV, URI, or a built-in name.")
    size: Many[Side] | None = Field(default=None, description="The side of the network's input.")
    resize: Side | None = Field(
        default=None, description="The side stored, from which `size` is cropped."
    )
    split: Split | None = None
    resplit: bool = Field(default=False, description="Redraw the test images in each repeat.")
    group: str | None = Field(
        default=None, description="A column, or a regular expression on the path."
    )
    per_class: PositiveInt | None = Field(
        default=None, description="Use at most this many of a class."
    )
    skip_broken: bool = False

    @field_validator("source", mode="before")
    @classmethod
    def _resolved(cls, typed: Any) -> Any:
        if isinstance(typed, str) and typed.endswith(ASK):
            prefix = typed.removesuffix(ASK)
            raise ValueError(f"this sweep needs your images: add data.source={prefix}PATH")
        if typed == "":
            raise ValueError("it is empty")
        return resolve_source(typed) if isinstance(typed, str) else typed

    @model_validator(mode="after")
    def _croppable(self) -> Self:
        if self.resize and self.resize < max(self.sizes):
            raise ValueError(f"resize ({self.resize}) must be at least size ({max(self.sizes)})")
        return self

    @property
    def sizes(self) -> list[int]:
        return self.size or [BUILT_IN_SIZES.get(self.source.partition(":")[0], USUAL_SIZE)]


class Model(Grid):
    name: Annotated[str, BeforeValidator(lambda v: code_reference(v) if isinstance(v, str) else v)]
    label: str | None = Field(default=None, description="Its name in results.")
    pretrained: Many[bool] | None = None
    weights: Many[str] | None = Field(default=None, description="A file, or hf:OWNER/REPO.")
    t: Many[int] | None = None
    schedule: Many[Word[Literal["first", "cheapest"]]] | None = None
    reduce: Many[Word[Literal["defiber", "maxpool", "avgpool"]]] | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _located(cls, typed: Any) -> Any:
        if isinstance(typed, list):
            return [cls._located(each) for each in typed]
        if not isinstance(typed, str):
            return typed
        path, repo = anchored(typed, typed), names.hub_repo(typed)
        return f"hf:{repo}" if repo and not Path(path).exists() else path

    @model_validator(mode="after")
    def _exists(self) -> Self:
        for options in self.points():
            names.check_options(self.name, options)
        return self


def _named(model: Any) -> Any:
    return {"name": model} if isinstance(model, str) else model


class Train(Grid):
    epochs: Many[NonNegativeInt] = [10]
    batch_size: Many[PositiveInt] = [64]
    optimizer: Many[Word[Optimizer]] = ["adam"]
    lr: Many[PositiveFloat] = [1e-3]
    momentum: Many[Share] = Field(default=[0.9], description="For sgd.")
    weight_decay: Many[NonNegativeFloat] = [0.0]
    schedule: Many[Word[Schedule]] = ["constant"]
    label_smoothing: Many[Share] = [0.0]
    augment: Many[Word[Augment]] = ["none"]
    patience: Many[PositiveInt | None] = Field(
        default=[None], description="Epochs before stopping early."
    )
    precision: Many[Word[Precision]] = ["auto"]
    freeze: Many[bool] = Field(default=[False], description="Train the classifier's head alone.")
    views: Many[PositiveInt] = Field(default=[4], description="Augmented views cached when frozen.")


class Finetune(Train):
    """Apart from epochs and schedule, a setting left out is the one that trained the model."""

    epochs: Many[NonNegativeInt] = [0]
    schedule: Many[Word[Schedule]] = ["cosine"]
    distill: Many[bool] = Field(default=[False], description="Learn from the unpruned model too.")


class Budget(Section):
    """The share to keep, of one of the two."""

    macs: Annotated[Share, Field(gt=0)] | None = None
    params: Annotated[Share, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.macs is None) == (self.params is None):
            raise ValueError("a budget is either {macs: SHARE} or {params: SHARE}")
        return self


def _criterion(typed: Any) -> Any:
    if not isinstance(typed, str):
        return typed
    name = code_reference(typed)
    if user_code.is_reference(name):
        user_code.source_files(name)
        return name
    if (name := name.replace("_", "-")) not in CRITERIA:
        raise ValueError(f"there is no criterion {typed!r}. {suggestion(name, CRITERIA)}")
    return name


class Prune(Section):
    criteria: Many[Annotated[str, BeforeValidator(_criterion)]] = ["ace-do"]
    ratios: Many[Share] | None = Field(default=None, description="Shares of units to remove.")
    budgets: Many[Budget] | None = None
    layers: Literal["all", "dense", "conv"] | list[str] = "all"
    refit: Many[bool] | None = Field(default=None, description="By default, for ace-do alone.")
    threshold: Many[float] = Field(default=[2.0], description="For ace: when a unit is on.")
    finetune: Finetune = Finetune()

    @field_validator("layers", mode="before")
    @classmethod
    def _kind_or_names(cls, typed: Any) -> Any:
        only = typed[0] if isinstance(typed, list) and len(typed) == 1 else typed
        if not isinstance(only, str):
            return typed
        if only is typed and (hint := suggestion(only, LAYER_KINDS)).startswith("Did"):
            if only.lower() not in LAYER_KINDS:
                raise ValueError(f"{only!r} is no kind of layer. {hint} Module names go in a list.")
            return only.lower()
        return [only]

    @property
    def amounts(self) -> list[float | Budget]:
        return [*(self.ratios or []), *(self.budgets or [])] or [0.5]

    def size(self) -> int:
        settings = sum(len(self.threshold) if each == "ace" else 1 for each in self.criteria)
        return settings * len(self.amounts) * len(self.refit or [None]) * self.finetune.size()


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


class Timing(Section):
    device: Word[Literal["cpu", "cuda"]] = "cpu"
    threads: PositiveInt = 1
    runtime: Word[Literal["torch", "onnxruntime"]] = "torch"


class Recommend(Section):
    """The cheapest model within `margin` of the best."""

    cost: Word[Literal["latency", "bytes", "macs"]] = "latency"
    margin: Share = 0.01
    budget: PositiveFloat | None = Field(default=None, description="In ms, bytes or multiply-adds.")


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
    data: Data
    repeats: PositiveInt = 3
    models: Many[Annotated[Model, BeforeValidator(_named, json_schema_input_type=Model | str)]]
    train: Train = Train()
    prune: Prune | None = None
    resources: Resources = Resources()
    timing: Timing = Timing()
    recommend: Recommend = Recommend()

    _check_name = field_validator("name")(check_name)

    @model_validator(mode="after")
    def _feasible(self) -> Self:
        if (runs := self.trainings + self.prunings) > MOST_RUNS:
            raise ValueError(
                f"the grid has {runs:,} runs, and the limit is {MOST_RUNS:,}: split it"
            )
        for model in self.models:
            for options in model.points():
                for size in self.data.sizes:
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
        return self.repeats * sum(model.size() for model in self.models)
