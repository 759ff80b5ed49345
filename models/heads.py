"""Carries a trained output layer over to another list of classes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


def class_axes(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> dict[str, list[int]]:
    """The axes of each tensor that differ between two builds for other numbers of classes."""
    found = {
        key: [axis for axis, side in enumerate(tensor.shape) if side != other[key].shape[axis]]
        for key, tensor in one.items()
        if key in other
    }
    return {key: axes for key, axes in found.items() if axes}


def relabelled(
    trained: Tensor, fresh: Tensor, axes: list[int], old: Sequence[str], new: Sequence[str]
) -> Tensor:
    """`fresh`, cut to the inputs that pruning left, with what was learnt of each class in both."""
    kept = [slice(None if axis in axes else side) for axis, side in enumerate(trained.shape)]
    result = fresh[tuple(kept)].clone()
    if [(trained.shape[axis], fresh.shape[axis]) for axis in axes] == [(len(old), len(new))]:
        places = {name: place for place, name in enumerate(old)}
        pairs = [(place, places[name]) for place, name in enumerate(new) if name in places]
        here, there = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        result.index_copy_(axes[0], here, trained.index_select(axes[0], there))
    return result
