"""The `train` section, and `prune.finetune`."""

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from ace_ray.recipe import Augment, Optimizer, Precision, Schedule
from sweeps.spec.fields import Grid, Many, Share, Word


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
    views: Many[PositiveInt] = Field(default=[4], description="Augmented views cached when frozen.")


class FinetuneSettings(TrainSettings):
    """Apart from epochs and schedule, a setting left out is the one that trained the model."""

    epochs: Many[NonNegativeInt] = [0]
    schedule: Many[Word[Schedule]] = ["cosine"]
    distill: Many[bool] = Field(default=[False], description="Learn from the unpruned model too.")
