"""What a graph's tensors hold on the calibration images, and the biases that int8 then needs."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from ace_ray.errors import InputError
from ace_ray.shipping.graphs.editing import OnnxGraph, node

_PIXELS_AT_ONCE = 1 << 16  # every tensor of a batch is held
_LARGEST_BIAS = 2**30  # half of int32


@dataclass(frozen=True)
class ChannelStatistics:
    """Each is (channels,), for the channels along axis 1."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    square: np.ndarray  # the mean of the squares
    shape: tuple[int, ...]  # of the tensor, for one batch

    @property
    def peak(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.square - self.mean**2, 0)

    def times(self, gain: np.ndarray) -> ChannelStatistics:
        scaled = self.low * gain, self.high * gain, self.mean * gain, self.square * gain**2
        return ChannelStatistics(*scaled, self.shape)


def observe(graph: OnnxGraph, images: np.ndarray) -> dict[str, ChannelStatistics]:
    """Statistics of every float tensor."""
    names = [name for each in graph.nodes for name in each.output if name]
    session = graph.session(names, optimized=False)
    step = max(1, _PIXELS_AT_ONCE // images[0, 0].size)
    found: dict[str, ChannelStatistics] = {}
    for start in range(0, len(images), step):
        batch = images[start : start + step]
        tensors = dict(zip(names, session.outputs(batch, names), strict=True))
        for name, value in (tensors | {graph.inputs[0].name: batch}).items():
            if not isinstance(value, np.ndarray) or value.dtype != np.float32 or not value.size:
                continue
            new = _summary(value, len(batch) / len(images))
            if old := found.get(name):
                new = ChannelStatistics(
                    np.minimum(old.low, new.low),
                    np.maximum(old.high, new.high),
                    old.mean + new.mean,
                    old.square + new.square,
                    new.shape,
                )
            found[name] = new
    for name, floor in graph.floors.items():
        found[name] = replace(found[name], low=np.maximum(found[name].low, np.float32(floor)))
    if not np.isfinite(found[graph.outputs[0].name].peak).all():
        raise InputError("the model's logits are not finite; its training may have diverged")
    return found


def _summary(value: np.ndarray, share: float) -> ChannelStatistics:
    rows = value.swapaxes(0, 1) if value.ndim > 1 else value[None]
    rows = rows.reshape(len(rows), -1)
    mean, square = rows.mean(1), np.einsum("ij,ij->i", rows, rows) / rows.shape[1]
    return ChannelStatistics(rows.min(1), rows.max(1), share * mean, share * square, value.shape)


def correct_biases(
    model: onnx.ModelProto, wanted: Mapping[str, ChannelStatistics], images: np.ndarray
) -> OnnxGraph:
    """Shifts each quantised layer's bias, so that its channels have the float model's means.

    `wanted` is by the layer's name. One pass does it for all layers in turn: in a copy of the
    graph each layer's output is shifted on the spot, so the next one sees it corrected.
    """
    graph, probe = OnnxGraph(model), OnnxGraph(copy.deepcopy(model))
    producers, layers = graph.producers(), {}
    for layer in [each for each in probe.nodes if each.name in wanted]:
        if layer.input[2] not in producers:  # it stays in float
            continue
        result, target = layer.output[0], wanted[layer.name]
        raw, found, shift = (f"{result}/{step}" for step in ("unshifted", "mean", "shift"))
        layer.output[0] = raw
        axes = probe.constant(f"{result}/axes", [0, *range(2, len(target.shape))], np.int64)
        means = target.mean.reshape(-1, *[1] * (len(target.shape) - 2))
        steps = [
            node("ReduceMean", [raw, axes], found),
            node("Sub", [probe.constant(f"{result}/wanted", means), found], shift),
            node("Add", [raw, shift], result),
        ]
        probe.replace(layer, [layer, *steps])
        layers[shift] = [producers[name] for name in layer.input[1:]]
    shifts = probe.session(layers, optimized=False).outputs(images, list(layers)) if layers else []
    for (weight, bias), by in zip(layers.values(), shifts, strict=True):
        _shift(graph, weight.input, bias.input, by.ravel().astype(float))
    return graph


def _shift(graph: OnnxGraph, weight: Sequence[str], bias: Sequence[str], by: np.ndarray) -> None:
    """`weight` and `bias` each name their integers, then their scales."""
    arrays = graph.constants
    steps = arrays[bias[0]] + by / arrays[bias[1]]
    # Where a channel's weights are next to nothing, its bias would overflow the sum.
    coarser = np.maximum(np.abs(steps) / _LARGEST_BIAS, 1)
    graph.constant(bias[0], np.rint(steps / coarser), np.int32)
    if coarser.max() > 1:
        graph.constant(weight[0], np.rint(arrays[weight[0]].T / coarser).T, np.int8)
        for scale in (weight[1], bias[1]):
            graph.constant(scale, arrays[scale] * coarser)
