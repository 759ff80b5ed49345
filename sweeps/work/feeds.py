"""A stage's images as feeds: pixels for a whole model, or cached features for its head."""

import torch
from torch import nn

from ace_ray.recipe import Augment
from ace_ray.training import Feed, ImageFeed, Split, frozen
from sweeps.stages import Features, Part, Start
from sweeps.work import nets
from sweeps.work.context import Context


def split(part: Part, context: Context, features: Features | None = None) -> Split:
    table = context.tables[(features or part.table).key]
    rows = context.rows[part.side, part.name]
    device = torch.device(context.device)
    return Split(shards=table.shards, rows=rows, row_bytes=table.row_bytes, device=device)


def feed(
    part: Part,
    start: Start,
    context: Context,
    features: Features | None = None,
    augment: Augment = "none",
) -> Feed:
    arrays = split(part, context, features)
    return arrays if features else ImageFeed(arrays, nets.viewer(start, context.store, augment))


def reader(model: nn.Module, features: Features | None) -> nn.Module:
    """The part of the model that takes what `feed` gives."""
    return frozen.cut(model).head if features else model
