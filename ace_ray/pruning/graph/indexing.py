"""Turns channel splits and shuffles into lookups, which still work after channels are removed.

`x.chunk(2, dim=1)` would cut a pruned tensor in the wrong place. A module that does such things
is replaced by a `torch.fx.GraphModule` that calls `index_select` with a buffer instead. The
buffer is named after the graph's node, so a state dict alone says how to repeat the change.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map_only

from ace_ray.pruning.graph import operations
from ace_ray.pruning.graph.calls import operation_name

PREFIX = "channels_of_"
_MOVES = operations.RESHAPES | operations.PICKS | {"contiguous"}


class _OwnForward(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def index_rearrangements(model: nn.Module, example: Tensor) -> nn.Module:
    """Rewrites every module of `model` that rearranges channels. Changes `model`."""
    names = {module: name for name, module in model.named_modules()}
    found: dict[str, dict[str, Tensor]] = {}

    def inspect(module: nn.Module, args: tuple[Any, ...]) -> None:
        hooks.pop(module).remove()
        # A forward that fx cannot follow stays as it is, and its layers are listed as skipped.
        with suppress(Exception):
            found[names[module]] = _find(module, args)

    hooks = {module: module.register_forward_pre_hook(inspect) for module in names}
    model(example.clone())
    for hook in hooks.values():
        hook.remove()
    for name, indices in found.items():
        if indices:
            model = rewrite(model, name, indices)
    return model


def rewrite(model: nn.Module, name: str, indices: Mapping[str, Tensor]) -> nn.Module:
    """Replaces the nodes named in `indices`, in the submodule `name`, by lookups."""
    module = model.get_submodule(name)
    graph = _OwnForward().trace(module)
    chains = {node: _chain(node) for node in graph.nodes if node.name in indices}
    for node, chain in chains.items():
        module.register_buffer(PREFIX + node.name, indices[node.name])
        with graph.inserting_after(node):
            index = graph.get_attr(PREFIX + node.name)
        with graph.inserting_after(index):
            lookup = graph.call_function(torch.index_select, (chain[0], 1, index))
        node.replace_all_uses_with(lookup)
    replaced = {node for chain in chains.values() for node in chain[1:]}
    for node in reversed(graph.nodes):
        if node in replaced and not node.users:
            graph.erase_node(node)
    rewritten = fx.GraphModule(module, graph, class_name=type(module).__name__)
    if not name:
        return rewritten
    model.set_submodule(name, rewritten)
    return model


def _moves(node: Any) -> bool:
    return node.op in ("call_function", "call_method") and operation_name(node.target) in _MOVES


def _chain(node: fx.Node) -> list[fx.Node]:
    """`node`, preceded by the moves that lead to it and by the value that they start from."""
    source = node.args[0] if _moves(node) else None
    return [*_chain(source), node] if isinstance(source, fx.Node) else [node]


def _find(module: nn.Module, args: tuple[Any, ...]) -> dict[str, Tensor]:
    """The channel that each rearranging node of the module's own forward takes from its source."""
    graph = _OwnForward().trace(module)
    ends = [n for n in graph.nodes if _moves(n) and not all(map(_moves, n.users))]
    if not ends or not _same_in_training(module, graph):
        return {}
    interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    interpreter.run(*tree_map_only(Tensor, torch.clone, args))
    values, indices = interpreter.env, {}
    for end in ends:
        start, *moves = _chain(end)
        source, result = values[start], values[end]
        if not isinstance(source, Tensor) or not isinstance(result, Tensor) or source.ndim < 2:
            continue
        places = torch.arange(source.numel(), device=source.device).view(source.shape)
        interpreter.env = values | {start: places}
        for move in moves:
            interpreter.env[move] = interpreter.run_node(move)
        moved = interpreter.env[end]
        if moved.ndim == places.ndim and not moved.equal(places):
            index = moved.reshape(*moved.shape[:2], -1)[0, :, 0] // places[0, 0].numel()
            if index.max() < places.shape[1] and moved.equal(places[:, index]):
                indices[end.name] = index
    return indices


def _same_in_training(module: nn.Module, graph: fx.Graph) -> bool:
    """Tracing would freeze a branch on `self.training`, so such a module must stay."""
    module.training = True
    try:
        return str(_OwnForward().trace(module)) == str(graph)
    finally:
        module.training = False
