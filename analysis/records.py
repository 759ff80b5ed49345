"""What a sweep tells MLflow, and all that the analysis knows about it.

A field that is added has a default, so that earlier records still open.
"""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

Scalar = str | int | float | bool | None
UNPRUNED = "unpruned"


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model that a sweep means to evaluate: a row of results.csv and one MLflow run."""

    key: str  # content key; with the sweep's name it identifies the MLflow run
    model: str
    repeat: int
    criterion: str = UNPRUNED
    ratio: float = 0.0  # 0 under a budget, where Outcome.removed has the share that it took
    budget: str = ""  # such as "macs=0.5": half of the multiply-adds are kept
    refit: bool = False
    finetune_epochs: int = 0
    int8: bool = False
    teacher: str = ""  # the label of the model that taught it
    axes: dict[str, Scalar] = field(default_factory=dict)  # the other grid axes, by column name
    settings: dict[str, Scalar] = field(default_factory=dict)  # fixed by the key: size, weights...
    seed: int = 0
    parent: str | None = None  # key of the run that this one was pruned or quantised from
    ranked: bool = True  # False for a training setting that lost to another on validation


@dataclass(frozen=True, kw_only=True)
class Epoch:
    epoch: int  # from 1
    train_loss: float
    val_loss: float
    val_top1: float


@dataclass(frozen=True, kw_only=True)
class Predictions:
    rows: NDArray[np.int64]  # (images,) ids in the sweep's data, ascending
    labels: NDArray[np.int64]  # (images,)
    top: NDArray[np.int64]  # (images, min(5, classes)), likeliest class first
    confidence: NDArray[np.float32] | None = None  # (images,) probability of the likeliest class
    own: NDArray[np.float32] | None = None  # (images,) probability of the label


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What evaluating a run gave. Every accuracy derives from its predictions."""

    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}

    val: Predictions
    test: Predictions
    held_out: Predictions | None = None  # every image outside test, by folds that did not see it
    train_images: int
    params: int
    macs: int
    bytes: int
    model_uri: str  # the weights in the store
    hardware: str  # what trained it
    versions: dict[str, str]
    curve: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0  # to train, or to prune and fine-tune
    removed: float = 0.0  # share of the chosen layers' units that went
    # For `ace`, by layer: the share of calibration images in strata with a unit both on and off.
    identifiable: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Timing:
    latency_ms: float  # median, one image
    latency_iqr_ms: float
    throughput: float  # images a second at batch 64
    hardware: str  # processor or card, threads and runtime; only equal ones are compared


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    source: str
    digest: str
    uri: str  # the shards in the store
    classes: list[str]
    counts: list[int]  # images in each class
    splits: dict[str, int]  # images in train, val, test and calibration, in the first repeat
    resplit: bool  # whether each repeat has its own test images
    val_redrawn: bool  # False when the source's own validation images serve every repeat
    notes: list[str] = field(default_factory=list)  # duplicates, leaks, imbalance
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable image: why
    names: list[str] = field(default_factory=list)  # by image id: its path in the source
    units: list[int] = field(default_factory=list)  # by image id: its group; empty if all are alone


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What to recommend: the cheapest model within `margin` of the best."""

    cost: Literal["latency", "bytes", "macs"] = "latency"
    margin: float | None = None  # by default 1 point, or the least that the images resolve
    measure: Literal["auto", "top1", "balanced"] = "auto"
    budget: float | None = None  # the most that it may cost: milliseconds, bytes or multiply-adds


@dataclass(frozen=True, kw_only=True)
class SearchStep:
    """One candidate that a search tried."""

    round: str
    title: str
    origin: str = ""  # the title of the step that it came from
    accuracy: float | None = None  # on images that it did not train on
    images: int = 0  # how many of them
    cost: float | None = None  # in the unit of the goal's cost
    kept: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    tried: int  # candidates that were compared on these images, the finalists included
    steps: list[SearchStep] = field(default_factory=list)
    sweep_files: dict[str, str] = field(default_factory=dict)  # by Run.key: YAML that makes it


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A sweep as last run. Runs that it does not list are from earlier edits and are ignored."""

    name: str
    spec: str  # resolved, as YAML
    data: DataRecord
    goal: Goal
    runs: list[Run]  # a run that is listed and has no outcome is failed or missing
    notes: list[str] = field(default_factory=list)  # such as layers that cannot be pruned
    search: SearchRecord | None = None
