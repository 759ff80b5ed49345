"""Static quantisation, with the layers that suffer most from it kept in float.

Activations are unsigned, with a scale for each tensor. Weights have a scale for each channel and
use 7 bits, since processors without VNNI add pairs of products in 16 bits, which 8 overflow.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from ace_ray.errors import InputError
from ace_ray.shipping.graphs.editing import OnnxGraph
from ace_ray.shipping.graphs.padding import pad_channels
from ace_ray.shipping.graphs.simplifying import simplified
from ace_ray.shipping.graphs.streams import POOLS
from ace_ray.shipping.int8.calibrating import ChannelStatistics, correct_biases, observe
from ace_ray.shipping.int8.equalizing import equalize
from ace_ray.shipping.int8.gates import rewrite_gates
from ace_ray.shipping.sessions import Session

# This import puts a folder on the path whose `models` and `utils` would hide anyone else's.
_path = list(sys.path)
from onnxruntime import quantization  # noqa: E402

sys.path[:] = _path

# Those that ONNX Runtime runs in int8. Rounding around any other would only cost time and accuracy.
_OPERATORS = [
    *("Conv", "Gemm", "MatMul", "Add", "Mul", "Concat"),
    *("Relu", "Clip", "LeakyRelu", "Sigmoid"),
    *POOLS,
    *("Flatten", "Reshape", "Transpose", "Split", "Gather", "Slice"),
]
_FOLDED = ("Relu", "Clip")  # into the rounding of the operator before
_FLOAT_TENSORS = (1, 3, 8)  # how many of the worst stay in float, in each further attempt
# Float in the middle of a graph is slow, so it is only for a large error that has a clear cause.
_LARGE_ERROR, _HARMFUL = 0.05, 0.02
_WORTH_FLOAT = 0.7  # it must leave at most this share of the error
_CORRECTION_PIXELS = 1 << 21  # the images that correct the biases go through as one batch


@dataclass(frozen=True, kw_only=True)
class Quantized:
    file: bytes
    error: float  # the variance of the change in the logits, over that of the logits
    float_layers: list[str]  # convolutions and dense layers that were kept in float


def quantize(model: bytes, images: np.ndarray) -> Quantized:
    """`images` are normalised float32 (n, channels, height, width), and they alone decide."""
    if not len(images):
        raise InputError("int8 needs calibration images, and there are none")
    graph = simplified(model)
    rewrite_gates(graph)
    pad_channels(graph, depthwise_multiple=16)
    seen = observe(graph, images)
    equalize(graph, seen)
    layers = {each.name: each.output[0] for each in graph.own_layers()}
    if not layers:
        raise InputError("int8 needs a convolution or a dense layer, and the model has neither")
    expected = _logits(model, images)
    # The correction matches means, so the float model's must come from the same images.
    few, means = images[: max(8, _CORRECTION_PIXELS // images[0, 0].size)], seen
    if len(few) < len(images):
        means = observe(graph, few)
    wanted = {name: means[output] for name, output in layers.items()}

    def attempt(tensors: Sequence[str]) -> Quantized:
        in_float = _around(graph, tensors)
        rounded = correct_biases(_rounded(graph, seen, in_float), wanted, few)
        file = rounded.model().SerializeToString()
        error = _error(_logits(file, images), expected)
        return Quantized(file=file, error=error, float_layers=sorted(layers.keys() & in_float))

    best, worst = attempt([]), _harmful_tensors(graph, seen)
    for count in sorted({min(count, len(worst)) for count in _FLOAT_TENSORS} - {0}):
        if best.error < _LARGE_ERROR:
            break
        other = attempt(worst[:count])
        if other.error < _WORTH_FLOAT * best.error and len(other.float_layers) < len(layers):
            best = other
    return best


def _rounded(
    graph: OnnxGraph, seen: Mapping[str, ChannelStatistics], in_float: list[str]
) -> onnx.ModelProto:
    ranges = {name: (each.low.min(), each.high.max()) for name, each in seen.items()}
    quantizer = quantization.QDQQuantizer(
        onnx.shape_inference.infer_shapes(graph.model()),
        per_channel=True,
        reduce_range=True,
        weight_qType=quantization.QuantType.QInt8,
        activation_qType=quantization.QuantType.QUInt8,
        tensors_range=quantization.TensorsData(quantization.CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude=in_float,
        op_types_to_quantize=_OPERATORS,
        extra_options={},
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    return quantizer.model.model


def _harmful_tensors(graph: OnnxGraph, seen: Mapping[str, ChannelStatistics]) -> list[str]:
    """The layers' inputs, worst first, whose rounding drowns much of a layer's output."""
    harm: dict[str, float] = {}
    for layer in graph.own_layers():
        source, result = seen[layer.input[0]], seen[layer.output[0]]
        step = (max(source.high.max(), 0) - min(source.low.min(), 0)) / 255
        weight = graph.constants[layer.input[1]]
        # Noise from a channel is at most what it holds.
        noise = np.minimum(step**2 / 12, source.variance)
        groups = len(noise) // weight.shape[1]
        energy = (
            np.square(weight).reshape(groups, len(weight) // groups, weight.shape[1], -1).sum(3)
        )
        passed = (energy * noise.reshape(groups, 1, -1)).sum(2).ravel()
        # A pooled channel may hardly vary between images and still matter, as in a gate.
        signal = result.variance if math.prod(result.shape[2:]) > 1 else result.square
        share = np.minimum(passed / np.maximum(signal, 1e-12), 1).mean()
        harm[layer.input[0]] = harm.get(layer.input[0], 0) + float(share)
    return sorted((name for name in harm if harm[name] > _HARMFUL), key=lambda name: -harm[name])


def _around(graph: OnnxGraph, tensors: Sequence[str]) -> list[str]:
    """The nodes that keep `tensors` in float: their readers, and all back to the layer before."""
    producers, consumers = graph.producers(), graph.consumers()
    readers = [each for name in tensors for each in consumers[name] if each.output]
    after = [each for reader in readers for each in consumers[reader.output[0]]]
    found = readers + [each for each in after if each.op_type in _FOLDED]
    pending = list(tensors)
    for name in pending:
        if not (writer := producers.get(name)):
            continue
        found.append(writer)
        if not graph.is_layer(writer) or writer.name in graph.added:
            # The shortcut of a residual block would lead all the way back.
            inputs = [n for n in writer.input if writer.op_type != "Add" or len(consumers[n]) == 1]
            pending += [each for each in inputs if each not in pending]
    return [each.name for each in found]


def _logits(model: bytes, images: np.ndarray) -> np.ndarray:
    session = Session(model, threads=1)
    return np.concatenate([session.logits(image[None]) for image in images])


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    """Only differences between an image's logits count, and only what tells images apart."""
    signal = (expected - expected.mean(0)).var(1).mean()
    return float((found - expected).var(1).mean() / max(signal, 1e-12))
