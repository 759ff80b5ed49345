"""Rewrites hard sigmoids and hard swishes, for which ONNX Runtime has no int8 kernels."""

import numpy as np
from onnx import NodeProto

from ace_ray.shipping.graphs.editing import OnnxGraph, attribute, node


def rewrite_gates(graph: OnnxGraph) -> None:
    for each in [each for each in graph.nodes if each.op_type == "HardSwish"]:
        gate = node("HardSigmoid", each.input, f"{each.name}/gate", alpha=1 / 6, beta=0.5)
        graph.replace(each, [gate, node("Mul", [*each.input, *gate.output], each.output[0])])
    producers, consumers = graph.producers(), graph.consumers()
    for gate in [each for each in graph.nodes if each.op_type == "HardSigmoid"]:
        if (layer := producers.get(gate.input[0])) and graph.is_layer(layer):
            others = [each for each in consumers[gate.input[0]] if each is not gate]
            product = [each.op_type for each in others] == ["Mul"]
            swish = product and consumers[gate.output[0]] == others
            if not others or (swish and graph.constants[layer.input[1]].ndim == 4):
                _clip_instead(graph, layer, gate, swish)


def _clip_instead(graph: OnnxGraph, layer: NodeProto, gate: NodeProto, swish: bool) -> None:
    """A hard sigmoid is a line, which a layer can compute, and a clip, which rounding does anyway.

    In a hard swish the layer's own output is needed too, so the line gets a depthwise layer.
    """
    source, slope, middle = (
        gate.input[0],
        attribute(gate, "alpha", 0.2),
        attribute(gate, "beta", 0.5),
    )
    limits = [graph.constant("zero", 0), graph.constant("one", 1)]
    if not swish:
        graph.scale_outputs(layer, slope, middle)
        graph.replace(gate, [node("Clip", [source, *limits], gate.output[0])])
    elif slope > 0:
        channels = len(graph.constants[layer.input[1]])
        weight = graph.constant(f"{gate.name}.w", np.full((channels, 1, 1, 1), slope))
        bias = graph.constant(f"{gate.name}.b", np.full(channels, middle))
        line = node("Conv", [source, weight, bias], f"{gate.name}/line", group=channels)
        graph.replace(gate, [line, node("Clip", [*line.output, *limits], gate.output[0])])
        graph.added.add(line.name)
        graph.floors[source] = -middle / slope
