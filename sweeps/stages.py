"""The kinds of stage, and what each one's output depends on. `sweeps.work` has their bodies."""

from dataclasses import dataclass
from pathlib import Path

from ace_ray.recipe import Augment, Recipe
from analysis.records import Scalar
from sweeps.store.keys import Stage, unkeyed

Layers = str | tuple[str, ...]

MODEL_FILE = "model.safetensors"
NET_FILE = "net.json"
FACTS_FILE = "facts.parquet"
RANKING_FILE = "ranking.safetensors"
PREDICTIONS_FILE = "predictions.safetensors"


def shard_file(number: int) -> str:
    return f"shard-{number:05}.parquet"


@dataclass(frozen=True, kw_only=True)
class Code:
    """Something built in, by name, or a user's `file.py:function` with its source."""

    name: str
    sources: dict[str, str]  # by path from the file's folder; empty when built in
    folder: str = unkeyed(default="")

    @property
    def reference(self) -> str:
        return str(Path(self.folder, self.name))


@dataclass(frozen=True, kw_only=True)
class Net:
    code: Code
    options: dict[str, Scalar]  # a file of weights stands here as its digest
    classes: int
    size: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Inspect(Stage):
    """Builds a model once, to learn what can be pruned and to fail early."""

    net: Net
    layers: Layers | None
    criteria: tuple[Code, ...]  # the user's own
    freeze: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Weights(Stage):
    """Starting weights, copied into the store since workers may reach nothing else."""

    name: str
    source: str
    options: dict[str, Scalar] = unkeyed()


@dataclass(frozen=True, kw_only=True, eq=False)
class Shards(Stage):
    data: str  # the catalogue's digest
    side: int


@dataclass(frozen=True, kw_only=True)
class Part:
    """Some of the images. Its key is their content, so a change elsewhere leaves it alone."""

    content: str
    side: int
    name: str = unkeyed()
    table: Shards = unkeyed()


@dataclass(frozen=True, kw_only=True)
class Start:
    """A model before training."""

    net: Net
    weights: Weights | None
    seed: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Features(Stage):
    """One view of the images, through frozen convolutions. View 0 is the plain one."""

    trunk: "Start | Train"
    table: Shards
    images: Part
    augment: Augment
    view: int
    work: float = unkeyed(default=0)  # as a cell's


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """One training or fine-tuning."""

    recipe: Recipe
    augment: Augment
    freeze: bool
    views: int  # cached augmented views; 0 when each epoch draws its own
    distill: bool
    train: Part
    val: Part
    features: tuple[Features, ...] = unkeyed(default=())  # by view


@dataclass(frozen=True, kw_only=True, eq=False)
class Train(Stage):
    start: Start
    lesson: Lesson

    @property
    def subject(self) -> str:
        return self.start.net.code.name


@dataclass(frozen=True, kw_only=True, eq=False)
class Score(Stage):
    """Ranks a model's units, once for every ratio and budget."""

    model: Train
    criterion: Code
    layers: Layers
    threshold: float | None
    calibration: Part
    features: Features | None = unkeyed()
    on_head: bool  # whether it works on the head alone, with those features

    @property
    def subject(self) -> str:
        return f"{self.model.subject}-{self.criterion.name}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Prune(Stage):
    score: Score
    ratio: float | None
    budget: dict[str, float] | None
    refit: bool
    lesson: Lesson | None

    @property
    def subject(self) -> str:
        return self.score.subject

    @property
    def start(self) -> Start:
        return self.score.model.start


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluate(Stage):
    model: Train | Prune
    val: Part
    test: Part
    rows: str  # a digest of the row ids that its predictions name
    features: Features | None = unkeyed()

    @property
    def subject(self) -> str:
        return self.model.subject


@dataclass(frozen=True, kw_only=True, eq=False)
class Time(Stage):
    """Speed follows from shapes, so models that differ only in their weights share one timing."""

    architecture: str
    repeat: int
    device: str
    threads: int
    runtime: str
    hardware: str
    model: Train | Prune = unkeyed()
