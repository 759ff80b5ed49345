"""What each kind of operation does to the units of its operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from ace_ray.pruning.graph import moves, operations
from ace_ray.pruning.graph.labels import Label, Labels
from ace_ray.pruning.graph.units import Ids


@dataclass(kw_only=True)
class Operation:
    """One call of a torch function, other than a layer's."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Tensor]
    outputs: list[Tensor]
    rearranges: bool = False
    """Set by a rule: a lookup in its place would let more units go, or go separately."""
    summarises: Ids | None = None
    """Set by a rule: the channels that the result is a statistic of."""

    def argument(self, place: int, *keywords: str, default: Any = None) -> Any:
        if len(self.args) > place:
            return self.args[place]
        return next((self.kwargs[key] for key in keywords if key in self.kwargs), default)

    def on(self, tensor: Tensor) -> Any:
        """The same call on another tensor."""
        return self.function(tensor, *self.args[1:], **self.kwargs)


Result = Label | list[Label] | None
"""The label of every output, or of each. None if units cannot be cut through the operation."""


def follow(labels: Labels, op: Operation) -> Result:
    source, *others = op.operands
    label = labels.get(source)
    if op.name in operations.ELEMENTWISE or (op.name in ("max", "min") and others):
        return labels.broadcast(op.operands, op.outputs[0])
    if op.name == "expand_as" and not label:
        return labels.broadcast(op.operands, op.outputs[0])
    if op.name in operations.CONCATENATIONS:
        return _concatenate(labels, op)
    if op.name in operations.PRODUCTS:
        return _product(labels, op)
    rule = next((rule for names, rule in _RULES if op.name in names), None)
    return rule(labels, op, label) if rule and label else None


def _concatenate(labels: Labels, op: Operation) -> Result:
    parts, output = [part for part in op.operands if part.numel()], op.outputs[0]
    dim = op.argument(1, "dim", "axis", default=0) % output.ndim
    if op.name == "stack":
        label = labels.broadcast(parts, parts[0])
        return label and label._replace(axis=label.axis + (dim <= label.axis))
    found = [label for part in parts if (label := labels.get(part))]
    label = min(found, key=lambda label: label.stored)
    if dim != label.axis:
        return labels.broadcast(parts, output)
    return label._replace(ids=np.concatenate([labels.part(part, dim) for part in parts]))


def _product(labels: Labels, op: Operation) -> Result:
    """Followed if the channels are an axis of the result, and so are not summed over."""
    if op.name == "einsum":
        terms, _, result = str(op.args[0]).replace(" ", "").partition("->")
        inputs = terms.split(",")
    else:
        batch = "abcdefgh"[: op.outputs[0].ndim - 2]
        inputs, result = [batch + "ik", batch + "kj"], batch + "ij"
    if [len(axes) for axes in inputs] != [tensor.ndim for tensor in op.operands] or "." in result:
        return None
    pairs = list(zip(inputs, op.operands, strict=True))
    found = [(axes[label.axis], label) for axes, tensor in pairs if (label := labels.get(tensor))]
    letter, label = found[0]
    if any(other != letter for other, _ in found) or letter not in result:
        return None
    for axes, tensor in pairs:
        if letter in axes and tensor.shape[axes.index(letter)] > 1:
            labels.join(tensor, axes.index(letter), label.ids)
    return Label(result.index(letter), label.ids, all(label.stored for _, label in found))


def _cast(labels: Labels, op: Operation, label: Label) -> Result:
    return label


def _spatial(labels: Labels, op: Operation, label: Label) -> Result:
    unchanged = label.axis == 1 and op.outputs[0].shape[:2] == op.operands[0].shape[:2]
    return label if unchanged else None


def _pad(labels: Labels, op: Operation, label: Label) -> Result:
    start = 2 * (op.operands[0].ndim - 1 - label.axis)
    amounts = op.argument(1, "pad")[start : start + 2]
    if not any(amounts):
        return label
    if min(amounts) < 0 or op.argument(2, "mode", default="constant") != "constant":
        return None
    before, after = added = [labels.unit_map.new_units(amount) for amount in amounts]
    known = [not n or labels.counts(n, ids) for n, ids in zip(amounts, added, strict=True)]
    op.rearranges = not all(known)
    return label._replace(ids=np.concatenate([before, label.ids, after]))


def _reduce(labels: Labels, op: Operation, label: Label) -> Result:
    source, output = op.operands[0], op.outputs[0]
    dim = op.argument(2 if op.name.endswith("norm") else 1, "dim", "axis")
    if dim is None or isinstance(dim, bool) or output.numel() == 1:
        return None
    dims = np.atleast_1d(dim) % source.ndim
    if label.axis in dims:
        op.summarises = label.ids
        return []
    dropped = int((dims < label.axis).sum()) if output.ndim < source.ndim else 0
    return label._replace(axis=label.axis - dropped)


def _along_one_axis(labels: Labels, op: Operation, label: Label) -> Result:
    dim = op.argument(1, "dim")
    return None if dim is None or dim % op.operands[0].ndim == label.axis else label


def _per_channel(labels: Labels, op: Operation, label: Label) -> Result:
    if label.axis != 1:
        return None
    for weight in op.operands[1:]:
        if weight.numel() > 1:
            labels.join(weight, 0, label.ids)
    groups = op.argument(1, "num_groups") if op.name == "group_norm" else 1
    if labels.counts(groups, label.ids):  # a group for each channel
        return label
    if op.name in ("group_norm", "local_response_norm"):
        labels.unit_map.normalised.append(label.ids)
    if groups > 1:
        labels.unit_map.partitions.append((label.ids, int(groups), "a GroupNorm"))
    return label


def _layer_norm(labels: Labels, op: Operation, label: Label) -> Result:
    source, *weights = op.operands
    shape = op.argument(1, "normalized_shape")
    if (axis := label.axis - source.ndim + len(shape)) >= 0:
        for weight in weights:
            labels.join(weight, axis, label.ids)
        labels.counts(shape[axis], label.ids)
        labels.unit_map.normalised.append(label.ids)
    return label


def _unit_length(labels: Labels, op: Operation, label: Label) -> Result:
    if label.axis in np.atleast_1d(op.argument(2, "dim", default=1)) % op.operands[0].ndim:
        labels.unit_map.normalised.append(label.ids)
    return label


def _filter(labels: Labels, op: Operation, label: Label) -> Result:
    """A convolution that is no layer, such as a blur: followed if it keeps channels apart."""
    weights, groups = op.operands[1:], op.argument(6, "groups", default=1)
    if label.axis != 1 or not groups == len(label.ids) == len(weights[0]):
        return None
    for weight in weights:
        labels.join(weight, 0, label.ids)
    labels.counts(groups, label.ids)
    return label


def _select(labels: Labels, op: Operation, label: Label) -> Result:
    source, index = op.operands
    if op.argument(1, "dim") % source.ndim != label.axis:
        return label
    if not (key := labels.key(index)):
        return None
    labels.unit_map.tie(labels.unit_map.selections.setdefault(key, label.ids), label.ids)
    return label._replace(ids=label.ids[index.cpu().numpy()])


def _reshape(labels: Labels, op: Operation, label: Label) -> Result:
    (ids,) = moves.moved_ids(label, op.operands[0], op.on)
    sizes = moves.asked_shape(op.args[1:]) if op.name in ("view", "reshape", "expand") else []
    op.rearranges = len(moves.axes_of(ids)) > 1
    moved = moves.reshaped(labels, ids, sizes)
    return moved and moved._replace(stored=label.stored)


def _pick(labels: Labels, op: Operation, label: Label) -> Result:
    if any(map(labels.get, op.operands[1:])):
        return None
    parts = []
    for ids in moves.moved_ids(label, op.operands[0], op.on):
        if len(axes := moves.axes_of(ids)) != 1:
            op.rearranges = True
            return None
        parts.append(Label(axes[0], ids.flatten().numpy(), label.stored))
    how = op.argument(1, "split_size", "split_size_or_sections")
    if all(np.array_equal(part.ids, label.ids) for part in parts):
        return parts
    if op.name in ("getitem", "split") and moves.bounded(labels, label, parts, how):
        return parts
    op.rearranges = True
    if op.name not in ("chunk", "split") or len({len(part.ids) for part in parts}) > 1:
        return None
    # Equal parts stay equal if they lose the same places.
    for part in parts:
        labels.unit_map.tie(parts[0].ids, part.ids)
    if op.name == "split":
        labels.counts(how, parts[0].ids)
    return parts


def _assign(labels: Labels, op: Operation, label: Label) -> Result:
    target, index, value = op.args
    region = target[index]
    read = Operation(
        name="getitem",
        function=Tensor.__getitem__,
        args=(target, index),
        kwargs={},
        operands=[target],
        outputs=[region],
    )
    if not isinstance(parts := _pick(labels, read, label), list):
        return None
    labels.put(region, parts[0])
    operands = [region, value] if isinstance(value, Tensor) else [region]
    return [] if labels.broadcast(operands, region) else None


_RULES: list[tuple[Any, Callable[[Labels, Operation, Label], Result]]] = [
    (operations.CASTS, _cast),
    (operations.SPATIAL, _spatial),
    (operations.REDUCTIONS, _reduce),
    (operations.ALONG_ONE_AXIS, _along_one_axis),
    (operations.PER_CHANNEL, _per_channel),
    (operations.RESHAPES | operations.COPIES, _reshape),
    (operations.PICKS, _pick),
    (operations.CONVOLUTIONS, _filter),
    ({"layer_norm", "rms_norm"}, _layer_norm),
    ({"normalize"}, _unit_length),
    ({"pad"}, _pad),
    ({"index_select"}, _select),
    ({"setitem"}, _assign),
]
