"""The `train` section, and `prune.finetune`."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ace_ray.recipe import Augment, Optimizer, Precision, Schedule
from sweeps.spec.fields import Grid, Many, Share, Word

FROZEN_VIEWS, TAUGHT_VIEWS = 4, 6


class TrainSettings(Grid):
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
    frozen_share: Many[Share] = Field(
        default=[0.0], description="The share of the convolutions, from the input on, held still."
    )
    frozen_norms: Many[bool] = Field(
        default=[False], description="BatchNorm keeps the statistics that it came with."
    )
    teacher: Many[str | None] = Field(
        default=[None], description="The label of the sweep's model to learn from."
    )
    views: Many[PositiveInt | None] = Field(
        default=[None], description="Fixed augmented views: 4 when frozen, 6 with a teacher."
    )
    balance: Many[bool | Literal["auto"]] = Field(
        default=["auto"], description="Count each class alike. auto does so if they are uneven."
    )

    def points(self) -> Iterator[dict[str, Any]]:
        for point in super().points():
            usual = TAUGHT_VIEWS if point["teacher"] else FROZEN_VIEWS
            yield point | {"views": point["views"] or usual}


class FinetuneSettings(TrainSettings):
    """Apart from epochs and schedule, a setting left out is the one that trained the model."""

    epochs: Many[NonNegativeInt] = [0]
    schedule: Many[Word[Schedule]] = ["cosine"]
    distill: Many[bool] = Field(default=[False], description="Learn from the unpruned model too.")

    @model_validator(mode="after")
    def _one_teacher(self) -> Self:
        if any(self.distill) and any(self.teacher):
            raise ValueError("distill makes the unpruned model the teacher: set it or teacher")
        return self
