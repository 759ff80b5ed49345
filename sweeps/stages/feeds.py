"""A stage's images as feeds: pixels for a whole model, or cached features for its head."""

from torch import nn

from ace_ray.recipe import Augment
from ace_ray.training import Feed, ImageFeed, frozen
from sweeps.stages.context import Context
from sweeps.stages.nets import Start
from sweeps.stages.shards import Part, TableStage


def feed(
    part: Part,
    start: Start,
    context: Context,
    features: TableStage | None = None,
    augment: Augment = "none",
) -> Feed:
    arrays = part.arrays(context, features)
    return arrays if features else ImageFeed(arrays, start.viewer(context.store, augment))


def reader(model: nn.Module, features: TableStage | None) -> nn.Module:
    """The part of the model that takes what `feed` gives."""
    return frozen.cut(model).head if features else model
