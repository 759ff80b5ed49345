"""Looks things up in an ONNX graph, and edits it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ace_ray.shipping.sessions import Session


class OnnxGraph:
    """A model taken apart into a list of nodes and a dict of arrays, which are free to change."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.nodes = list(graph.node)
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.inputs, self.outputs = list(graph.input), list(graph.output)
        self.added: set[str] = set()  # the names of layers that the model itself does not have
        self.floors: dict[str, float] = {}  # a tensor's values below this all have the same effect
        # ONNX Runtime lists all of its own operator sets in a graph that it saves.
        used = {each.domain for each in self.nodes} | {""}
        opsets = [each for each in model.opset_import if each.domain in used]
        self._versions: dict[str, Any] = {"opset_imports": opsets, "ir_version": model.ir_version}

    def model(self, extra_outputs: Iterable[str] = ()) -> onnx.ModelProto:
        read = {name for node in self.nodes for name in _reads(node)}
        given = {output.name for output in self.outputs}
        extra = [onnx.ValueInfoProto(name=name) for name in extra_outputs if name not in given]
        arrays = [numpy_helper.from_array(v, k) for k, v in self.constants.items() if k in read]
        graph = helper.make_graph(self.nodes, "main", self.inputs, self.outputs + extra, arrays)
        return helper.make_model(graph, **self._versions)

    def session(self, extra_outputs: Iterable[str] = (), *, optimized: bool = True) -> Session:
        # One thread, so that no sum depends on how the work was shared.
        return Session(
            self.model(extra_outputs).SerializeToString(), threads=1, optimized=optimized
        )

    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output}

    def consumers(self) -> dict[str, list[NodeProto]]:
        """A graph's output counts as read, by a node of no type."""
        found = defaultdict(list, {output.name: [NodeProto()] for output in self.outputs})
        for node in self.nodes:
            for name in dict.fromkeys(_reads(node)):
                found[name].append(node)
        return found

    def constant(self, name: str, value: Any, dtype: type = np.float32) -> str:
        self.constants[name] = np.asarray(value, dtype)
        return name

    def replace(self, old: NodeProto, new: Sequence[NodeProto]) -> None:
        place = next(index for index, node in enumerate(self.nodes) if node is old)
        self.nodes[place : place + 1] = new

    def is_layer(self, node: NodeProto) -> bool:
        """Whether it has a fixed weight with a row for each output channel, and a fixed bias."""
        plain = {"alpha": 1.0, "beta": 1.0, "transA": 0}
        dense = node.op_type == "Gemm" and attribute(node, "transB") == 1
        dense = dense and all(
            attribute(node, name, value) == value for name, value in plain.items()
        )
        fixed = all(name in self.constants for name in node.input[1:])
        return (dense or node.op_type == "Conv") and fixed

    def own_layers(self) -> list[NodeProto]:
        return [each for each in self.nodes if self.is_layer(each) and each.name not in self.added]

    def scale_outputs(self, layer: NodeProto, factor: Any, shift: float = 0) -> None:
        """Makes a layer give `factor * output + shift`, with one factor or one per channel."""
        _, weight, bias = layer.input
        self.constant(weight, (self.constants[weight].T * factor).T)
        self.constant(bias, self.constants[bias] * factor + shift)


def node(op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> NodeProto:
    return helper.make_node(op_type, inputs, [output], name=f"{output}/node", **attributes)


def attribute(owner: NodeProto, name: str, default: Any = None) -> Any:
    values = (helper.get_attribute_value(each) for each in owner.attribute if each.name == name)
    return next(values, default)


def _reads(owner: NodeProto) -> list[str]:
    inner = [name for each in owner.attribute for node in each.g.node for name in _reads(node)]
    return [*owner.input, *inner]
