"""Sorts a model's units into groups that can be cut, and says why the others cannot."""

from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.pruning.graph.indexing import index_rearrangements
from ace_ray.pruning.graph.surgery import Keep, cut
from ace_ray.pruning.graph.tracing import Tracer
from ace_ray.pruning.graph.units import Ids, UnitMap
from ace_ray.running import evaluating, for_model, tensors_in


@dataclass(frozen=True, kw_only=True, eq=False)
class Group:
    """Units that the same layers produce, such as the channels of a residual stream."""

    layers: tuple[str, ...]
    """In the order of running."""
    cells: Ids
    """The units, in rows that must lose equally many: one row, unless channels are grouped."""

    @property
    def units(self) -> Ids:
        return np.sort(self.cells, axis=None)

    @property
    def fewest(self) -> int:
        """Units that must stay in a cell. With one, a grouped layer would pass for depthwise."""
        return 1 if len(self.cells) == 1 else 2


@dataclass(frozen=True, kw_only=True)
class Coupling:
    model: nn.Module
    """The model that the map describes: the user's, or a copy with its shuffles indexed."""
    unit_map: UnitMap
    groups: list[Group]
    reasons: dict[str, str]
    """For each layer that ran, why some of its units must stay, if any must."""


def couple(model: nn.Module, example: Tensor) -> Coupling:
    example = for_model(example[[0, -1]], model)
    tracer = _trace(model, example)
    if tracer.rearranges_channels:
        indexed = deepcopy(model)
        with evaluating(indexed):
            indexed = index_rearrangements(indexed, example)
        for name, module in indexed.named_modules():
            module.training = model.get_submodule(name).training
        with evaluating(model), evaluating(indexed):
            faithful = _agree(model(example.clone()), indexed(example.clone()))
        if faithful:
            model, tracer = indexed, _trace(indexed, example)
    unit_map = tracer.finish()
    groups = _groups(unit_map)
    with evaluating(model):
        groups = _verified(model, example, unit_map, groups)
    why = {unit: reason for ids, reason in reversed(unit_map.blocked) for unit in ids.tolist()}
    reasons = {
        name: reason
        for name, ids in unit_map.outputs.items()
        if (reason := next(filter(None, map(why.get, ids.tolist())), None))
    }
    return Coupling(model=model, unit_map=unit_map, groups=groups, reasons=reasons)


def masked_output(model: nn.Module, images: Tensor, unit_map: UnitMap, keep: Keep) -> object:
    """The output when every layer that reads a removed unit is given zero instead."""

    def mask(call: Call) -> Tensor:
        stays = torch.from_numpy(keep[unit_map.inputs(call.name)]).to(call.input)
        stays = stays.view(-1, *[1] * (call.input.ndim - call.axis - 1))
        return replace(call, input=call.input * stays).run()

    with Intercept(model, mask):
        return model(images.clone())


def _trace(model: nn.Module, example: Tensor) -> Tracer:
    # A copy, since a pass in training mode moves running statistics.
    model = deepcopy(model)
    tracer = Tracer(model)

    def run() -> None:
        images = example.clone()
        with tracer:
            output = model(images)
        tracer.block(output, "produces the model's output")

    with evaluating(model):
        try:
            run()
        except RuntimeError as error:
            shape = tuple(example.shape[1:])
            raise InputError(f"The model fails on inputs of shape {shape}: {error}") from error
        # Auxiliary heads read channels too. A model that cannot train on images alone has none.
        tracer.training = True
        model.train()
        with suppress(Exception):
            run()
    return tracer


def _groups(unit_map: UnitMap) -> list[Group]:
    blocked = set(np.concatenate([ids for ids, _ in unit_map.blocked]).tolist())
    producers: dict[int, list[str]] = defaultdict(list)
    for name, ids in unit_map.outputs.items():
        for unit in sorted(set(ids.tolist()) - blocked):
            producers[unit].append(name)
    # A depthwise layer that sees only a part of a layer's units does not divide them.
    pools: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for unit, names in producers.items():
        pools[tuple(name for name in names if not unit_map.passes_on(name))].append(unit)
    groups = []
    for units in pools.values():
        members = {name for unit in units for name in producers[unit]}
        layers = tuple(name for name in unit_map.outputs if name in members)
        cells = _cells(np.array(sorted(units)), unit_map)
        if cells is not None:
            groups.append(Group(layers=layers, cells=cells))
    return groups


def _cells(units: Ids, unit_map: UnitMap) -> Ids | None:
    """`units` in rows whose equal losses keep every partition even, or None if there are none."""
    cell, owner = np.zeros(len(units), np.int64), ""
    for ids, parts, name in unit_map.partitions:
        if np.isin(ids, units).any():
            owner = name
            if not np.array_equal(np.sort(ids), units):
                unit_map.block(units, f"shares the channel groups of {owner} with other layers")
                return None
            part = np.argsort(ids) // (len(ids) // parts)
            cell = np.unique(cell * parts + part, return_inverse=True)[1]
    sizes = np.bincount(cell)
    if sizes.min() != sizes.max() or sizes[0] <= (2 if owner else 1):
        reason = f"the channel groups of {owner} leave none to spare"
        unit_map.block(units, reason if owner else "has a single unit")
        return None
    return units[np.argsort(cell, kind="stable")].reshape(len(sizes), -1)


def _verified(
    model: nn.Module, example: Tensor, unit_map: UnitMap, groups: list[Group]
) -> list[Group]:
    """The groups that pass a trial cut. It finds widths written into `forward` as numbers."""

    def passing(suspects: list[Group], exact: bool) -> list[Group]:
        if not suspects:
            return []
        keep = np.ones(unit_map.count, bool)
        for group in suspects:
            keep[group.cells[:, : group.cells.shape[1] - group.fewest : 3]] = False
        with suppress(Exception):
            output = cut(model, unit_map, keep)(example.clone())
            if not exact or _agree(masked_output(model, example, unit_map, keep), output):
                return suspects
        if len(suspects) == 1:
            reason = "forward() relies on its width, as x.view(-1, 400) does; use x.flatten(1)"
            unit_map.block(suspects[0].units, reason)
            return []
        half = len(suspects) // 2
        return passing(suspects[:half], exact) + passing(suspects[half:], exact)

    shared = np.concatenate([np.zeros(0, np.int64), *unit_map.normalised])
    inexact = [group for group in groups if np.isin(group.cells, shared).any()]
    good = passing([g for g in groups if g not in inexact], True) + passing(inexact, False)
    return [group for group in groups if group in good]


def _agree(expected: object, actual: object) -> bool:
    """Equal up to the rounding of half precision. A diverged model is refused elsewhere."""
    return all(
        a.shape == b.shape and not (a.double() - b.double()).norm() > 0.02 * a.double().norm()
        for a, b in zip(tensors_in(expected), tensors_in(actual), strict=True)
    )
