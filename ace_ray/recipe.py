"""How to train, as plain settings. It stands apart from the loop so that a spec loads no torch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Augment = Literal["none", "flip-crop", "resized-crop", "flip-zoom", "zoom"]
Optimizer = Literal["adam", "adamw", "sgd"]
Precision = Literal["auto", "float32", "mixed"]
Schedule = Literal["constant", "cosine", "one-cycle", "step"]

WARM_UP = 0.25  # share of a one-cycle run in which the rate rises
UNEVEN = 8  # times as many images in one class as in another


def added(before: Any) -> Any:
    """A field that stored results predate. At `before`, its default, it stays out of their keys."""
    return field(default=before, metadata={"added": True})


def is_uneven(class_sizes: Iterable[int]) -> bool:
    """Whether plain training might give up a class. Short of that, balancing only costs top-1."""
    sizes = [size for size in class_sizes if size]
    return bool(max(sizes) > UNEVEN * min(sizes))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    batch_size: int = 64
    optimizer: Optimizer = "adam"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: Schedule = "constant"
    label_smoothing: float = 0.0
    patience: int | None = None  # epochs without a better validation score before stopping
    precision: Precision = "auto"
    frozen_share: float = added(0.0)  # of the convolutions, from the input on, that do not learn
    frozen_norms: bool = added(False)  # whether BatchNorm keeps the statistics that it came with

    def rate_at(self, progress: float) -> float:
        """The learning rate once `progress`, from 0 to 1, of the training is done."""
        match self.schedule:
            case "constant":
                factor = 1.0
            case "cosine":
                factor = _cosine(progress)
            case "one-cycle" if progress < WARM_UP:
                factor = 0.04 + 0.96 * progress / WARM_UP
            case "one-cycle":
                factor = _cosine((progress - WARM_UP) / (1 - WARM_UP))
            case "step":
                factor = 0.1 ** ((progress >= 0.5) + (progress >= 0.75))
        return self.lr * factor


def _cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
