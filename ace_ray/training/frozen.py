"""Cutting a classifier into its convolutions and its head, so that the first can run only once."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

from ace_ray.errors import InputError
from ace_ray.shards import Ids
from ace_ray.training.feeds import Batch, Feed


@dataclass(frozen=True, kw_only=True)
class Halves:
    """Both share the model's own layers, under their own names."""

    trunk: nn.Module
    head: nn.Module


def cut(model: nn.Module) -> Halves:
    """The head is the dense layers after the last convolution, or that one if it is the output."""
    try:
        graph = fx.Tracer().trace(model.eval())
    except Exception as error:
        raise InputError(f"freeze needs a model that torch.fx can trace: {error}") from error
    nodes = list(graph.nodes)
    modules = {n: model.get_submodule(str(n.target)) for n in nodes if n.op == "call_module"}
    convs = [n for n, module in modules.items() if isinstance(module, nn.Conv2d)]
    if not convs:
        raise InputError("freeze needs a model with convolutions")
    after = nodes[nodes.index(convs[-1]) :]
    first = next((n for n in after if isinstance(modules.get(n), nn.Linear)), convs[-1])
    border = first.all_input_nodes[0]
    while isinstance(modules.get(border), nn.Dropout):
        border = border.all_input_nodes[0]
    head = _between(model, border, nodes[-1].all_input_nodes[0])
    return Halves(trunk=_between(model, nodes[0], border), head=head)


def _between(model: nn.Module, start: fx.Node, end: fx.Node) -> nn.Module:
    needed, waiting = set(), [end]
    while waiting:
        node = waiting.pop()
        if node is not start and node not in needed:
            if node.op == "placeholder":
                raise InputError("freeze needs a head that reads one tensor from the convolutions")
            needed.add(node)
            waiting += node.all_input_nodes
    graph = fx.Graph()
    copies = {start: graph.placeholder("inputs")}
    for node in start.graph.nodes:
        if node in needed:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[end])
    return fx.GraphModule(model, graph).eval()


@dataclass(frozen=True)
class Through:
    """A feed as a frozen trunk sees it, for a trunk that no other trial shares."""

    trunk: nn.Module
    feed: Feed

    def __len__(self) -> int:
        return len(self.feed)

    def shuffled(self, batch_size: int, seed: int, epoch: int) -> Iterator[Batch]:
        for inputs, labels in self.feed.shuffled(batch_size, seed, epoch):
            yield self._features(inputs), labels

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        for positions, (inputs, labels) in self.feed.plain(batch_size):
            yield positions, (self._features(inputs), labels)

    @torch.no_grad()
    def _features(self, inputs: Tensor) -> Tensor:
        return self.trunk.eval()(inputs.contiguous())
