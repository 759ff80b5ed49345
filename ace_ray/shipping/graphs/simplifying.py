"""Brings a graph to the form that the other edits expect."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import NodeProto

from ace_ray.shipping.graphs.editing import OnnxGraph, attribute, node
from ace_ray.shipping.sessions import Session


def simplified(model: bytes) -> OnnxGraph:
    """Constants are folded, nodes have distinct names, and each layer has its own weight and bias.

    A mean over a map becomes a pool, and a BatchNorm that no layer has absorbed becomes a depthwise
    layer. ONNX Runtime runs those in its quick layouts, and in int8.
    """
    with TemporaryDirectory() as folder:
        Session(model, threads=1, simplified_to=(path := Path(folder, "model.onnx")))
        proto = onnx.load(path)
    known = onnx.shape_inference.infer_shapes(proto).graph.value_info
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in known}
    graph = OnnxGraph(proto)
    for number, each in enumerate(list(graph.nodes)):
        each.name = f"{each.op_type}{number}"
        if graph.is_layer(each):
            _own_weights(graph, each)
        elif each.op_type == "ReduceMean" and ranks.get(each.input[0]) == 4:
            _pool_instead(graph, each)
        elif each.op_type == "BatchNormalization" and ranks.get(each.input[0]) == 4:
            _layer_instead(graph, each)
    return graph


def _own_weights(graph: OnnxGraph, layer: NodeProto) -> None:
    """Gives a layer a weight and a bias that no other shares."""
    source, weight, *bias = layer.input
    values = graph.constants[weight]
    offsets = np.zeros(len(values)) + (graph.constants[bias[0]].ravel() if bias else 0)
    own = graph.constant(f"{layer.name}.w", values), graph.constant(f"{layer.name}.b", offsets)
    layer.input[:] = [source, *own]


def _pool_instead(graph: OnnxGraph, mean: NodeProto) -> None:
    axes = graph.constants.get(mean.input[-1], attribute(mean, "axes", []))
    if sorted(axis % 4 for axis in axes) != [2, 3]:
        return
    source, result = mean.input[:1], mean.output[0]
    if attribute(mean, "keepdims", 1):
        graph.replace(mean, [node("GlobalAveragePool", source, result)])
    else:
        pool = node("GlobalAveragePool", source, f"{mean.name}/pooled")
        graph.replace(mean, [pool, node("Flatten", pool.output, result)])


def _layer_instead(graph: OnnxGraph, norm: NodeProto) -> None:
    source, *names = norm.input
    if len(norm.output) > 1 or not all(name in graph.constants for name in names):
        return
    scale, shift, mean, variance = (graph.constants[name] for name in names)
    gain = scale / np.sqrt(variance + attribute(norm, "epsilon", 1e-5))
    weight = graph.constant(f"{norm.name}.w", gain.reshape(-1, 1, 1, 1))
    bias = graph.constant(f"{norm.name}.b", shift - gain * mean)
    graph.replace(norm, [node("Conv", [source, weight, bias], norm.output[0], group=len(gain))])
