"""Cutting a classifier into its convolutions and its head, so that the first can run only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import fx, nn

from ace_ray.errors import InputError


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


@contextmanager
def holding_trunk(model: nn.Module) -> Iterator[None]:
    """Freeze the convolutions where they are, for a trunk whose output no other trial shares."""
    head = cut(model).head
    learning, moving = set(head.parameters()), set(head.modules())
    held = [param for param in model.parameters() if param.requires_grad and param not in learning]
    layers = [layer for layer in model.modules() if not list(layer.children())]

    def still(*_: object) -> None:
        for layer in layers:
            layer.training &= layer in moving

    for param in held:
        param.requires_grad_(False)
    try:
        with model.register_forward_pre_hook(still):
            yield
    finally:
        for param in held:
            param.requires_grad_(True)
