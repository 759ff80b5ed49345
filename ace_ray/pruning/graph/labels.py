"""Which unit is behind each channel of a tensor, and how tensors that meet tie their units."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ace_ray.pruning.graph.units import FIXED, Ids, UnitMap, stored_tensors
from ace_ray.pruning.graph.widths import Width
from ace_ray.running import tensors_in

CONSTANT = "is tied to the model's input or to a constant"


class Label(NamedTuple):
    axis: int
    ids: Ids
    stored: bool = False
    """Computed from a stored vector alone, whose axis may yet turn out not to be channels."""


class Loss(NamedTuple):
    """Where channels could be followed no further."""

    operation: str
    ids: Ids


class Labels:
    def __init__(self, model: nn.Module) -> None:
        self.unit_map = UnitMap()
        self.unit_map.block(np.array([FIXED]), CONSTANT)
        self._keys = {id(tensor): key for key, tensor in reversed(stored_tensors(model).items())}
        self._labels: Any = WeakTensorKeyDictionary()
        self.lost_in: Any = WeakTensorKeyDictionary()
        """For a tensor without a label, its `Loss`."""
        self.summaries: Any = WeakTensorKeyDictionary()
        """For a tensor, the entries of `normalised` that it depends on with no layer in between."""
        self.sizes: Any = WeakTensorKeyDictionary()
        """For a tensor that was made from nothing, its shape as it was asked for."""

    def key(self, tensor: Tensor) -> str | None:
        """The name of a parameter or buffer."""
        return self._keys.get(id(tensor))

    def get(self, tensor: Tensor) -> Label | None:
        """A stored vector gets units of its own, which join those of the channels that it meets."""
        if not (key := self.key(tensor)):
            return self._labels.get(tensor)
        axes = [axis for axis, size in enumerate(tensor.shape) if size > 1]
        if len(axes) != 1 or not tensor.is_floating_point():
            return None
        slices, place = self.unit_map.slices, (key, axes[0])
        if place not in slices:
            slices[place] = self.unit_map.new_units(tensor.numel())
        return Label(axes[0], slices[place], stored=True)

    def put(self, tensor: Tensor, label: Label) -> None:
        self._labels[tensor] = label

    def block(self, values: Any, reason: str) -> None:
        for tensor in tensors_in(values):
            if label := self._labels.get(tensor):
                self.unit_map.block(label.ids, reason)

    def along(self, tensor: Tensor, axis: int) -> Ids:
        """The units along `axis`. Units along another axis are being mixed, and must stay."""
        label = self.get(tensor)
        if label and label.axis == axis:
            return label.ids
        if label:
            self.unit_map.block(label.ids, "its units are mixed with another axis")
        return np.full(tensor.shape[axis], FIXED)

    def part(self, tensor: Tensor, axis: int) -> Ids:
        """As `along`, but a filler or a spread-out statistic fits any width that the trial does."""
        if self.get(tensor) or self.key(tensor) or not tensor.shape[axis]:
            return self.along(tensor, axis)
        first = tensor.narrow(axis, 0, 1)
        if tensor not in self.summaries and not tensor.equal(first.expand_as(tensor)):
            return self.along(tensor, axis)
        ids = self.unit_map.new_units(tensor.shape[axis])
        if len(sizes := self.sizes.get(tensor, ())) == tensor.ndim:
            self.counts(sizes[axis], ids)
        return ids

    def join(self, tensor: Tensor, axis: int, ids: Ids) -> None:
        """`tensor` has one entry along `axis` for each of these channels."""
        if key := self.key(tensor):
            self.unit_map.slice(key, axis, ids)
        elif (loss := self.lost_in.get(tensor)) and not self.get(tensor):
            self.unit_map.block(ids, f"is combined with the result of {loss.operation}")
        elif ((theirs := self.part(tensor, axis)) == FIXED).all():
            self.unit_map.block(ids, CONSTANT)
        else:
            self.unit_map.tie(ids, theirs)

    def counts(self, number: Any, ids: Ids) -> bool:
        """Notes that `number` is how many of `ids` there are, if a module's attribute holds it."""
        if found := isinstance(number, Width) and number == len(ids):
            self.unit_map.tie(self.unit_map.widths.setdefault(number.attribute, ids), ids)
        return found

    def broadcast(self, operands: list[Tensor], output: Tensor) -> Label | None:
        found = [(tensor, label) for tensor in operands if (label := self.get(tensor))]
        found = [(tensor, label) for tensor, label in found if not label.stored] or found
        from_end = {label.axis - tensor.ndim for tensor, label in found}
        if len(from_end) != 1:
            return None
        axis, label = from_end.pop(), max((label for _, label in found), key=lambda x: len(x.ids))
        if len(label.ids) != output.shape[axis]:
            return None
        for tensor in operands:
            if tensor.ndim >= -axis and tensor.shape[axis] == len(label.ids):
                self.join(tensor, tensor.ndim + axis, label.ids)
            elif other := self.get(tensor):
                self.unit_map.block(other.ids, "is broadcast over other channels")
        return label._replace(axis=output.ndim + axis)
