"""Holding part of a classifier still: its first layers, its statistics, or all but its head."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, fx, nn

from ace_ray.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Halves:
    """Both share the model's own layers, under their own names."""

    trunk: nn.Module
    head: nn.Module


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        """timm derives its layers from torch's."""
        derived = isinstance(module, nn.Conv2d | nn.Linear | nn.BatchNorm2d)
        return derived or super().is_leaf_module(module, name)


def cut(model: nn.Module) -> Halves:
    """The head is the dense layers after the last convolution, or that one if it is the output."""
    try:
        graph = _LayerTracer().trace(model.eval())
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


def holding_trunk(model: nn.Module) -> AbstractContextManager:
    """Freeze the convolutions where they are, for a trunk whose output no other trial shares."""
    head = cut(model).head
    layers = {layer for layer in model.modules() if _is_layer(layer)} - set(head.modules())
    return _holding(model, set(model.parameters()) - set(head.parameters()), layers)


def holding_first(model: nn.Module, example: Tensor, share: float) -> AbstractContextManager:
    """Freeze all that runs before the convolution that follows that share of them.

    The backward pass then ends there, short of the largest maps.
    """
    if not share:
        return nullcontext()
    ran: dict[nn.Module, None] = {}
    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            hooks.enter_context(module.register_forward_hook(lambda m, *_: ran.setdefault(m)))
        model.eval()(example)
    order = list(ran)
    convs = [place for place, module in enumerate(order) if isinstance(module, nn.Conv2d)]
    first = order[: convs[int(share * len(convs))] if convs else 0]
    params = {param for module in first for param in module.parameters(recurse=False)}
    return _holding(model, params, [module for module in first if _is_layer(module)])


def holding_norms(model: nn.Module) -> AbstractContextManager:
    """BatchNorm still learns its scales and shifts, but normalises as it does in evaluation."""
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d)]
    return _holding(model, (), norms)


def _is_layer(module: nn.Module) -> bool:
    """timm's BatchNorm holds its activation."""
    return isinstance(module, nn.BatchNorm2d) or not list(module.children())


@contextmanager
def _holding(
    model: nn.Module, params: Collection[nn.Parameter], layers: Collection[nn.Module]
) -> Iterator[None]:
    held = [param for param in params if param.requires_grad]

    def still(*_: object) -> None:
        for layer in layers:
            layer.training = False

    for param in held:
        param.requires_grad_(False)
    try:
        with model.register_forward_pre_hook(still):
            yield
    finally:
        for param in held:
            param.requires_grad_(True)
