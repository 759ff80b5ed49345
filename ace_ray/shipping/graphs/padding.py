"""Adds channels of zeros where pruning has left a width that the quick kernels do not take.

ONNX Runtime runs a float convolution up to three times slower unless its channels come in fours.
An int8 depthwise convolution takes twice as long unless they come in sixteens.
"""

import numpy as np
from onnx import NodeProto

from ace_ray.shipping.graphs.editing import OnnxGraph, attribute
from ace_ray.shipping.graphs.streams import POOLS, streams

MULTIPLE = 4
_BY_CHANNEL = (*POOLS, "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish")


def pad_channels(graph: OnnxGraph, depthwise_multiple: int = MULTIPLE) -> bool:
    """Returns whether anything was padded. `graph` is from `simplified`."""

    def carried(node: NodeProto) -> list[str]:
        if node.op_type in _BY_CHANNEL or (graph.is_layer(node) and is_depthwise(node)):
            return [node.input[0]]
        return list(node.input) if node.op_type in ("Add", "Mul") else []

    def is_depthwise(layer: NodeProto) -> bool:
        return attribute(layer, "group", 1) == len(graph.constants[layer.input[1]]) > 1 and (
            graph.constants[layer.input[1]].shape[1] == 1
        )

    def pad(name: str, axis: int, extra: int) -> None:
        values = graph.constants[name]
        graph.constant(name, np.pad(values, [(0, extra * (i == axis)) for i in range(values.ndim)]))

    padded = False
    for stream in list(streams(graph, carried)):
        ends, inner = stream.writers + stream.readers, list(filter(graph.is_layer, stream.between))
        widths = {len(graph.constants[each.input[1]]) for each in stream.writers}
        plain = all(each.op_type == "Conv" and attribute(each, "group", 1) == 1 for each in ends)
        if not plain or len(widths) != 1 or (width := widths.pop()) == 1:
            continue  # a single channel may be broadcast
        if not (extra := -width % (depthwise_multiple if inner else MULTIPLE)):
            continue
        for layer in stream.writers + inner:
            for name in layer.input[1:]:
                pad(name, 0, extra)
        for layer in stream.readers:
            pad(layer.input[1], 1, extra)
        for layer in inner:
            next(each for each in layer.attribute if each.name == "group").i += extra
        padded = True
    return padded
