"""Follows every unit through a forward pass, to learn what removing it would touch.

Each tensor is labelled with the unit behind each of its channels. The model is run, not parsed,
so its Python may do anything. An operation without a rule here blocks the units that reach it:
an unknown architecture loses some pruning, never its correctness.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ace_ray.pruning.graph import operations
from ace_ray.pruning.graph.calls import Call, Intercept, operation_name
from ace_ray.pruning.graph.units import FIXED, Ids, UnitMap, Use
from ace_ray.running import tensors_in

CONSTANT = "is tied to the model's input or to a constant"


class Label(NamedTuple):
    axis: int
    ids: Ids


class Tracer(Intercept):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, self._layer)
        self.unit_map = UnitMap()
        self.unit_map.block(np.array([FIXED]), CONSTANT)
        self.rearranges_channels = False
        self.training = False
        self._keys = {id(t): key for key, t in reversed(model.state_dict(keep_vars=True).items())}
        self._labels: Any = WeakTensorKeyDictionary()
        self._used_whole: dict[str, str] = {}

    def block(self, values: Any, reason: str) -> None:
        for tensor in tensors_in(values):
            if label := self._labels.get(tensor):
                self.unit_map.block(label.ids, reason)

    def finish(self) -> UnitMap:
        for (key, _), ids in self.unit_map.slices.items():
            if key in self._used_whole:
                self.unit_map.block(ids, f"{key} is also used by {self._used_whole[key]}")
        self.unit_map.settle()
        return self.unit_map

    def _along(self, tensor: Tensor, axis: int) -> Ids:
        """The units along `axis`. Units along another axis are being mixed, and must stay."""
        label = self._labels.get(tensor)
        if label and label.axis == axis:
            return label.ids
        self.block(tensor, "its units are mixed with another axis")
        return np.full(tensor.shape[axis], FIXED)

    def _slice(self, tensor: Tensor, axis: int, ids: Ids) -> None:
        if key := self._keys.get(id(tensor)):
            self.unit_map.slice(key, axis, ids)
        else:
            self.unit_map.block(ids, "meets a weight that is computed, not stored")

    def _layer(self, call: Call) -> Tensor:
        unit_map, output = self.unit_map, call.run()
        read = self._along(call.input, call.axis)
        width = len(call.weight)
        made = read.repeat(width // len(read)) if call.depthwise else unit_map.new_units(width)
        if not call.depthwise:
            self._slice(call.weight, 1, read)
            if call.groups > 1:
                unit_map.partitions += [(ids, call.groups, call.name) for ids in (read, made)]
        for tensor in tensors_in((call.weight, call.bias)):
            self._slice(tensor, 0, made)
        unit_map.outputs.setdefault(call.name, made)
        if not self.training:
            unit_map.uses[call.name] = _use(call, output, unit_map.uses.get(call.name))
        elif call.name not in unit_map.uses:
            unit_map.block(made, "runs only in training")
        if width > 1:
            self._labels[output] = Label(call.axis, made)
        else:
            unit_map.block(made, "has a single unit")
        return output

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        name, operands = operation_name(function), tensors_in((args, kwargs))
        outputs = tensors_in(result)
        if not outputs and name not in operations.LEAKS:
            return result
        label = None
        if args and any(operand in self._labels for operand in operands):
            label = self._follow(name, function, args, kwargs, operands, outputs)
        if label:
            self._labels.update((output, label) for output in outputs)
        else:
            self.block(operands, f"feeds {name}, which needs all of its channels")
            keys = (self._keys.get(id(operand)) for operand in operands)
            self._used_whole.update((key, name) for key in keys if key)
        return result

    def _follow(
        self,
        name: str,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: list[Tensor],
        outputs: list[Tensor],
    ) -> Label | None:
        """The label of an operation's outputs, or None if units cannot be cut through it."""

        def second(keyword: str, default: Any = None) -> Any:
            return args[1] if len(args) > 1 else kwargs.get(keyword, default)

        if name in operations.ELEMENTWISE:
            return self._broadcast(
                operands[:1] if name in ("to", "type_as") else operands, *outputs
            )
        if name in operations.CONCATENATIONS:
            return self._concatenate(operands, second("dim", kwargs.get("axis", 0)), *outputs)
        source, *others = operands
        if not (label := self._labels.get(source)):
            return None
        if name in operations.SPATIAL:
            return label if label.axis == 1 and outputs[0].shape[:2] == source.shape[:2] else None
        if name in operations.REDUCTIONS and not others:
            return _reduce(label, second("dim", kwargs.get("axis")), source, outputs[0])
        if name in operations.PER_CHANNEL | operations.ACROSS_CHANNELS:
            return self._normalise(name, label, source, others, second("num_groups"))
        if name == "index_select":
            return self._select(label, second("dim") % source.ndim, *others)
        if name in operations.RESHAPES | operations.PICKS:
            moved = _move(label, source, lambda ids: function(ids, *args[1:], **kwargs))
            if moved and (name in operations.RESHAPES or np.array_equal(moved.ids, label.ids)):
                return moved
            self.rearranges_channels = True
        return None

    def _broadcast(self, operands: list[Tensor], output: Tensor) -> Label | None:
        found = [(t, self._labels[t]) for t in operands if t in self._labels]
        from_end = {label.axis - tensor.ndim for tensor, label in found}
        if len(from_end) != 1:
            return None
        axis, ids = from_end.pop(), max((label.ids for _, label in found), key=len)
        if len(ids) != output.shape[axis]:
            return None
        for tensor in operands:
            if tensor.ndim < -axis or tensor.shape[axis] != len(ids):
                self.block(tensor, "is broadcast over other channels")
            elif id(tensor) in self._keys:
                self._slice(tensor, tensor.ndim + axis, ids)
            else:
                self.unit_map.tie(ids, self._along(tensor, tensor.ndim + axis))
        return Label(output.ndim + axis, ids)

    def _concatenate(self, parts: list[Tensor], dim: int, output: Tensor) -> Label | None:
        axis = next(self._labels[part].axis for part in parts if part in self._labels)
        if dim % output.ndim != axis:
            return self._broadcast(parts, output)
        return Label(axis, np.concatenate([self._along(part, axis) for part in parts]))

    def _select(self, label: Label, dim: int, index: Tensor) -> Label | None:
        if dim != label.axis:
            return label
        if not (key := self._keys.get(id(index))):
            return None
        self.unit_map.tie(self.unit_map.selections.setdefault(key, label.ids), label.ids)
        return Label(dim, label.ids[index.cpu().numpy()])

    def _normalise(
        self, name: str, label: Label, source: Tensor, weights: list[Tensor], groups: Any
    ) -> Label | None:
        axis = source.ndim - 1 if name == "layer_norm" else 1
        # Without a weight, a module's width could not be read back from a state dict.
        if label.axis != axis or not weights or any(weight.ndim != 1 for weight in weights):
            return None
        for weight in weights:
            if len(weight) > 1:
                self._slice(weight, 0, label.ids)
        if name in operations.ACROSS_CHANNELS:
            self.unit_map.normalised.append(label.ids)
        if name == "group_norm" and groups > 1:
            self.unit_map.partitions.append((label.ids, groups, "a GroupNorm"))
        return label


def _reduce(label: Label, dim: Any, source: Tensor, output: Tensor) -> Label | None:
    if dim is None or isinstance(dim, bool) or output.numel() == 1:
        return None
    dims = np.atleast_1d(dim) % source.ndim
    if label.axis in dims:
        return None
    dropped = int((dims < label.axis).sum()) if output.ndim < source.ndim else 0
    return Label(label.axis - dropped, label.ids)


def _move(label: Label, source: Tensor, operation: Any) -> Label | None:
    """Applies an operation that only moves values to the labels themselves."""
    ids = torch.from_numpy(label.ids).to(source.device, torch.int32)
    ids = ids.view(-1, *[1] * (source.ndim - label.axis - 1)).expand(source.shape)
    moved = tensors_in(operation(torch.empty_like(source, dtype=torch.int32).copy_(ids)))
    labels = []
    for part in moved:
        axes = [axis for axis in range(part.ndim) if part.diff(dim=axis).any()]
        if len(axes) != 1:
            return None
        line = part[tuple(slice(None) if axis in axes else 0 for axis in range(part.ndim))]
        labels.append(Label(axes[0], line.cpu().numpy().astype(np.int64)))
    first = labels[0]
    same = all(axis == first.axis and np.array_equal(ids, first.ids) for axis, ids in labels)
    return first if same else None


def _use(call: Call, output: Tensor, earlier: Use | None) -> Use:
    """Adds one call of a layer to its earlier ones."""
    positions = output[0].numel() // len(call.weight)
    taps = np.ones(1, bool)
    if not call.dense:
        ones = replace(call, input=torch.ones_like(call.input[:1, :1]))
        taps = ones.rows(torch.zeros(1), positions).any(0).cpu().numpy()
    return Use(
        dense=call.dense,
        depthwise=call.depthwise,
        groups=call.groups,
        positions=positions + (earlier.positions if earlier else 0),
        live_taps=taps | earlier.live_taps if earlier else taps,
    )
