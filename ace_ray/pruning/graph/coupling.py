"""Sorts a model's units into groups that can be cut, and says why the others cannot."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.graph.folding import Replica, fold_weights
from ace_ray.pruning.graph.grouping import Group, groups_of
from ace_ray.pruning.graph.indexing import find_lookups, rewrite
from ace_ray.pruning.graph.tracing import Tracer
from ace_ray.pruning.graph.trial import verified
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.running import agree, evaluating, for_model, logits_in
from ace_ray.unwrapping import copy_of, plain_copy

__all__ = ["Coupling", "Group", "couple"]


@dataclass(frozen=True, kw_only=True)
class Coupling:
    model: nn.Module
    """The model that the map describes: a plain copy of the user's, rewritten where that helps."""
    unit_map: UnitMap
    groups: list[Group]
    reasons: dict[str, str]
    """For each layer that ran, why some of its units must stay, if any must."""

    @property
    def replica(self) -> Replica:
        """Makes, from the user's model, one whose layers run as this one's do. Picklable."""
        return Replica.of(self.model)


def couple(model: nn.Module, example: Tensor) -> Coupling:
    model = plain_copy(model)
    _check_kind(model)
    example = for_model(example[[0, -1]], model)
    tracer, tried = _trace(model, example), set[str]()
    # Channels that a rewritten module lets through may show the next one to rewrite.
    while fresh := (tracer.rearranging | tracer.unit_map.computed) - tried:
        tried |= fresh
        computed = fresh & tracer.unit_map.computed
        if (better := _rewritten(model, example, computed, fresh - computed)) is not None:
            model, tracer = better, _trace(better, example)
    unit_map = tracer.finish()
    with evaluating(model):
        groups = verified(model, example, unit_map, groups_of(unit_map))
    why = {unit: reason for ids, reason in reversed(unit_map.blocked) for unit in ids.tolist()}
    reasons = {
        name: reason
        for name, ids in unit_map.outputs.items()
        if (reason := next(filter(None, map(why.get, ids.tolist())), None))
    }
    return Coupling(model=model, unit_map=unit_map, groups=groups, reasons=reasons)


def _check_kind(model: nn.Module) -> None:
    if isinstance(model, torch.jit.ScriptModule):
        raise InputError("The model is TorchScript. Prune the module that it came from.")
    if any(
        type(module).__module__.startswith("torch.ao.nn.quantized") for module in model.modules()
    ):
        raise InputError("The model is quantised. Prune the float model, and quantise it after.")
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise InputError(f"The model's {name} has no values yet. Load or train it first.")


def _rewritten(
    model: nn.Module, example: Tensor, computed: set[str], rearranging: set[str]
) -> nn.Module | None:
    """A copy that computes the same in a way that can be cut, if there is one."""
    copy = copy_of(model)
    with evaluating(copy):
        folded = fold_weights(copy, example, computed) if computed else []
        lookups = find_lookups(copy, example, rearranging) if rearranging else {}
        for name, indices in lookups.items():
            copy = rewrite(copy, name, indices)
    if not folded and not lookups:
        return None
    for name, module in copy.named_modules():
        module.training = model.get_submodule(name).training
    with evaluating(model), evaluating(copy), suppress(Exception):
        if agree(model(example.clone()), copy(example.clone())):
            return copy
    return None


def _trace(model: nn.Module, example: Tensor) -> Tracer:
    # A copy, since tracing marks it and a pass in training mode moves running statistics.
    traced = copy_of(model)
    tracer = Tracer(traced)

    def run() -> object:
        images = example.clone()
        with tracer:
            output = traced(images)
        tracer.returned(output)
        return output

    with evaluating(traced):
        try:
            output = run()
        except Exception as error:
            kind = f"shape {tuple(example.shape[1:])} and type {example.dtype}"
            raise InputError(f"The model fails on inputs of {kind}: {error}") from error
        logits_in(output, len(example))
        # Auxiliary heads read channels too. A model that cannot train on images alone has none.
        tracer.training = True
        traced.train()
        with suppress(Exception):
            run()
    return tracer
