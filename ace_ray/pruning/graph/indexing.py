"""Turns channel splits, shuffles and padding into buffers, which can be cut with the channels.

`x.chunk(2, dim=1)` would cut a pruned tensor in the wrong place. A module that does such things
is replaced by a `torch.fx.GraphModule` that calls `index_select` with a buffer instead. The
buffer is named after the graph's node, so a state dict alone says how to repeat the change.
Padding becomes a concatenation with a buffer on each side.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_map_only

from ace_ray.pruning.graph import operations, widths
from ace_ray.pruning.graph.calls import operation_name

PREFIX = "channels_of_"
_MOVES = operations.RESHAPES | operations.PICKS | {"contiguous"}
_SIDES = ("_before", "_after")


class _OwnForward(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def find_lookups(
    model: nn.Module, example: Tensor, modules: Collection[str]
) -> dict[str, dict[str, Tensor]]:
    """What `rewrite` needs for each of the named `modules` that it can rewrite."""
    names = {model.get_submodule(name): name for name in modules}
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
    return {name: indices for name, indices in found.items() if indices}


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
    for node in list(graph.nodes):
        if _pads(node) and any(node.name + side in indices for side in _SIDES):
            _pad_with_buffers(module, node, indices)
    replaced = {node for chain in chains.values() for node in chain[1:]}
    for node in reversed(graph.nodes):
        if node in replaced and not node.users:
            graph.erase_node(node)
    rewritten = fx.GraphModule(module, graph, class_name=type(module).__name__)
    if not name:
        return rewritten
    model.set_submodule(name, rewritten)
    return model


def _pads(node: fx.Node) -> bool:
    return node.op == "call_function" and operation_name(node.target) == "pad"


def _pad_arguments(node: fx.Node) -> dict[str, Any]:
    return dict(zip(("input", "pad", "mode", "value"), node.args, strict=False)) | node.kwargs


def _pad_with_buffers(module: nn.Module, node: fx.Node, buffers: Mapping[str, Tensor]) -> None:
    graph, given = node.graph, _pad_arguments(node)
    names = [node.name + side for side in _SIDES]
    ndim = next(buffers[name].ndim for name in names if name in buffers)
    with graph.inserting_before(node):
        maps = given.pop("input")
        if any(spatial := given.pop("pad")[: 2 * (ndim - 2)]):
            maps = graph.call_function(nn.functional.pad, (maps, spatial), given)
        shape = [
            -1 if axis == 1 else graph.call_method("size", (maps, axis)) for axis in range(ndim)
        ]
        parts = [maps]
        for place, name in zip((0, 2), names, strict=True):
            if name in buffers:
                module.register_buffer(PREFIX + name, buffers[name])
                filler = graph.call_method("expand", (graph.get_attr(PREFIX + name), *shape))
                parts.insert(place, filler)
        node.replace_all_uses_with(graph.call_function(torch.cat, (parts, 1)))
    graph.erase_node(node)


def _fillers(node: fx.Node, result: Tensor) -> dict[str, Tensor]:
    """The channels that a padding adds, if their number is written into the code."""
    given = _pad_arguments(node)
    amounts = given["pad"][2 * (result.ndim - 2) :]
    fixed = len(amounts) >= 2 and all(isinstance(n, int) and n >= 0 for n in amounts)
    if not fixed or any(amounts[2:]) or given.get("mode", "constant") != "constant":
        return {}
    spatial, value = [1] * (result.ndim - 2), given.get("value") or 0
    return {
        node.name + side: result.new_full((1, amount, *spatial), value)
        for side, amount in zip(_SIDES, amounts, strict=False)
        if amount
    }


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
    pads = [node for node in graph.nodes if _pads(node)]
    # Tracing would write an attribute that an earlier cut has changed into the code.
    recut = any(name.startswith(widths.PREFIX) for name in module._buffers)
    if recut or not (ends or pads) or not _same_in_training(module, graph):
        return {}
    interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    interpreter.run(*tree_map_only(Tensor, torch.clone, args))
    values, indices = interpreter.env, dict[str, Tensor]()
    for node in pads:
        indices |= _fillers(node, values[node])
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
