"""Operations that only move values. Each is applied to the labels, to see where they go."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ace_ray.pruning.graph.labels import Label, Labels
from ace_ray.pruning.graph.widths import Width
from ace_ray.running import tensors_in


def moved_ids(label: Label, source: Tensor, operation: Callable[[Tensor], Any]) -> list[Tensor]:
    """The unit of each value of each result. An axis along which they are equal has size 1."""
    ids = torch.from_numpy(label.ids).to(source.device, torch.int32)
    ids = ids.view(-1, *[1] * (source.ndim - label.axis - 1)).expand(source.shape)
    # Most moves are views, which need no memory. `view` itself may insist on the real layout.
    with suppress(RuntimeError):
        return [_collapsed(part) for part in tensors_in(operation(ids))]
    ids = torch.empty_like(source, dtype=torch.int32).copy_(ids)
    return [_collapsed(part) for part in tensors_in(operation(ids))]


def _collapsed(ids: Tensor) -> Tensor:
    for axis in range(ids.ndim):
        if ids.shape[axis] > 1:
            first = ids.narrow(axis, 0, 1)
            if not ids.stride(axis) or ids.equal(first.expand_as(ids)):
                ids = first
    return ids.cpu().long()


def axes_of(ids: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(ids.shape) if size > 1]


def asked_shape(args: tuple[Any, ...]) -> list[Any]:
    """From `(2, 3)` and `((2, 3),)` alike."""
    return list(args[0] if args and isinstance(args[0], (tuple, list)) else args)


def reshaped(labels: Labels, ids: Tensor, sizes: list[Any]) -> Label | None:
    """`sizes` is the shape as it was asked for, if it was.

    Where the channels are folded into several axes, as in (radix, channels / radix), one axis
    shrinks and the others keep their size, so the units along those can only go together.
    """
    if not (axes := axes_of(ids)):
        return None
    asked = sizes if len(sizes) == ids.ndim else [None] * ids.ndim

    def likelihood(axis: int) -> tuple[bool, bool, int, int]:
        """A wrong guess fails the trial cut. A count of groups is small, or an attribute."""
        computed = type(asked[axis]) is not Width and ids.shape[axis] > 4
        return asked[axis] == -1, computed, ids.shape[axis], axis

    axis = max(axes, key=likelihood)
    first, *others = ids.movedim(axis, -1).reshape(-1, ids.shape[axis]).numpy()
    for row in others:
        labels.unit_map.tie(first, row)
    labels.counts(asked[axis], first)
    return Label(axis, first)


def bounded(labels: Labels, source: Label, parts: list[Label], how: Any) -> bool:
    """Whether attributes, which can be cut too, say where `parts` lie. `how` indexes or splits."""
    pieces = list(how) if isinstance(how, (tuple, list)) else [how]
    if len(pieces) == len(parts) > 1 and all(isinstance(size, Width) for size in pieces):
        return all(labels.counts(size, part.ids) for size, part in zip(pieces, parts, strict=True))
    for piece in pieces:
        if isinstance(piece, slice) and np.array_equal(source.ids[piece], parts[0].ids):
            ends = [end for end in (piece.start, piece.stop) if end]
            if not piece.step and all(isinstance(end, Width) for end in ends):
                return all(labels.counts(end, source.ids[:end]) for end in ends)
    return False
