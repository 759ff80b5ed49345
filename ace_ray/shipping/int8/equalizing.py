"""Amplifies a layer's weak channels, and has the layers that read them undo it.

An int8 tensor has one scale for all its channels, so the weak ones would round to nothing. This is
cross-layer equalisation (Nagel et al., 2019), by the peaks seen on the calibration images.
"""

import numpy as np
from onnx import NodeProto

from ace_ray.shipping.graphs.editing import OnnxGraph, attribute
from ace_ray.shipping.graphs.streams import POOLS, streams
from ace_ray.shipping.int8.calibrating import ChannelStatistics

# A positive factor on a channel of all their inputs comes out on that channel.
_PASS_FACTORS = ("Relu", "LeakyRelu", *POOLS, "Add")
_GATES = ("Clip", "Sigmoid", "HardSigmoid")
_MOST_GAIN = 64  # a channel that is nearly silent on the calibration images may not stay so
# The power of a channel's weakness that is made up. A depthwise reader undoes it for nothing,
# since its weights have a scale for each channel. Any other pays with their precision.
_POWER, _DEPTHWISE_POWER = 0.5, 0.75


def equalize(graph: OnnxGraph, seen: dict[str, ChannelStatistics]) -> None:
    """Leaves what the graph computes as it is, and keeps `seen` true."""
    producers, consumers = graph.producers(), graph.consumers()

    def carried(node: NodeProto) -> list[str]:
        if node.op_type == "Mul":
            gates = [n for n in node.input if n in producers and producers[n].op_type in _GATES]
            return [name for name in node.input if name not in gates] if len(gates) == 1 else []
        return list(node.input) if node.op_type in _PASS_FACTORS else []

    for stream in streams(graph, carried):
        stored = [n for n in stream.tensors if [c.op_type for c in consumers[n]] != ["Relu"]]
        if len({(len(seen[n].low), len(seen[n].shape)) for n in stream.tensors}) > 1:
            continue  # a sum or product that broadcasts
        peak = np.max([seen[name].peak for name in stored], axis=0)
        depthwise = all(graph.constants[each.input[1]].shape[1] == 1 for each in stream.readers)
        weakness = np.divide(peak.max(), peak, out=np.ones_like(peak), where=peak > 0)
        gain = np.minimum(weakness ** (_DEPTHWISE_POWER if depthwise else _POWER), _MOST_GAIN)
        for writer in stream.writers:
            graph.scale_outputs(writer, gain)
        for reader in stream.readers:
            weight, groups = graph.constants[reader.input[1]], attribute(reader, "group", 1)
            grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
            undone = grouped / gain.reshape(groups, 1, -1, 1)
            graph.constant(reader.input[1], undone.reshape(weight.shape))
        seen.update({name: seen[name].times(gain) for name in stream.tensors})
