"""Follows a layer's channels through a graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from onnx import NodeProto

from ace_ray.shipping.graphs.editing import OnnxGraph

POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")

Carried = Callable[[NodeProto], list[str]]
"""The inputs of a node whose channels come out of it. A layer that carries none ends a stream."""


@dataclass
class ChannelStream:
    """Tensors whose channels must change alike, between the layers that write and read them."""

    tensors: list[str]
    writers: list[NodeProto] = field(default_factory=list)
    readers: list[NodeProto] = field(default_factory=list)
    between: list[NodeProto] = field(default_factory=list)


def streams(graph: OnnxGraph, carried: Carried) -> Iterator[ChannelStream]:
    """Each stream that meets nothing but layers and nodes that carry it."""
    producers, consumers = graph.producers(), graph.consumers()

    def follow(stream: ChannelStream) -> bool:
        for name in stream.tensors:
            if not (producer := producers.get(name)):
                return False
            if linked := carried(producer):
                stream.between.append(producer)
            elif graph.is_layer(producer):
                stream.writers.append(producer)
            else:
                return False
            for each in consumers[name]:
                if name in carried(each):
                    linked.append(each.output[0])
                elif graph.is_layer(each):
                    stream.readers.append(each)
                else:
                    return False
            stream.tensors += [n for n in dict.fromkeys(linked) if n not in stream.tensors]
        return True

    done: set[str] = set()
    for layer in filter(graph.is_layer, graph.nodes):
        if layer.output[0] not in done:
            if follow(stream := ChannelStream([layer.output[0]])):
                yield stream
            done.update(stream.tensors)
