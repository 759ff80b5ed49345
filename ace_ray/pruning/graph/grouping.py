"""Sorts the units that nothing blocks into groups, by the layers that make them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.units import SINGLE, Ids, UnitMap


@dataclass(frozen=True, kw_only=True, eq=False)
class Group:
    """Units that the same layers produce, such as the channels of a residual stream."""

    layers: tuple[str, ...]
    """In the order of running."""
    cells: Ids
    """The units, in rows that must lose equally many: one row, unless channels are grouped."""
    fewest: int = 1
    """Units that must stay in a cell. With one, a grouped layer would pass for depthwise, and a
    norm across channels would give a constant."""
    exact: bool = True
    """Whether cutting units equals masking them. It does not if they share a statistic."""

    @property
    def units(self) -> Ids:
        return np.sort(self.cells, axis=None)


def groups_of(unit_map: UnitMap) -> list[Group]:
    blocked = set(np.concatenate([ids for ids, _ in unit_map.blocked]).tolist())
    producers: dict[int, list[str]] = defaultdict(list)
    for name, ids in unit_map.outputs.items():
        for unit in sorted(set(ids.tolist()) - blocked):
            producers[unit].append(name)
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for unit, names in producers.items():
        alike[tuple(names)].append(unit)
    # A depthwise layer that sees only a part of a layer's units does not divide them.
    pools: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for layers in alike:
        pools[tuple(name for name in layers if not unit_map.passes_on(name))].append(layers)
    shared = np.zeros(unit_map.count, bool)
    for ids in unit_map.normalised:
        shared[ids] = True
    groups = []
    for makers, pool in pools.items():
        members = set().union(*pool)
        layers = tuple(name for name in unit_map.outputs if name in members)
        units = np.sort(np.concatenate([alike[names] for names in pool]))
        if makers and (group := _group(layers, units, unit_map, exact=not shared[units].any())):
            groups.append(group)
    return groups


def _group(layers: tuple[str, ...], units: Ids, unit_map: UnitMap, *, exact: bool) -> Group | None:
    """`units` in rows whose equal losses keep every partition even, or None if there are none."""
    place = np.full(unit_map.count, -1)
    place[units] = np.arange(len(units))
    cell, partitions = np.zeros(len(units), np.int64), []
    for ids, parts, name in unit_map.partitions:
        if (ours := place[ids] >= 0).any():
            counts = np.zeros((len(units), parts), np.int64)
            np.add.at(counts, (place[ids[ours]], np.flatnonzero(ours) // (len(ids) // parts)), 1)
            cell = np.unique(np.column_stack([cell, counts]), axis=0, return_inverse=True)[1]
            partitions.append((counts, name))
    _, firsts, sizes = np.unique(cell, return_index=True, return_counts=True)
    for counts, name in partitions:
        if np.ptp(counts[firsts].sum(0)):
            unit_map.block(units, f"shares the channel groups of {name} with other layers")
            return None
    fewest = 1 if exact and not partitions else 2
    if np.ptp(sizes) or sizes[0] <= fewest:
        owner = partitions and f"the channel groups of {partitions[-1][1]} leave none to spare"
        unit_map.block(units, owner or (SINGLE if exact else "a norm needs both of its units"))
        return None
    cells = units[np.argsort(cell, kind="stable")].reshape(len(sizes), -1)
    return Group(layers=layers, cells=cells, fewest=fewest, exact=exact)


def fill_empty_paths(
    keep: Keep, unit_map: UnitMap, orders: Iterable[Ids], scores: NDArray[np.float64]
) -> None:
    """A layer behind a split sees a part of a group, which could otherwise go entirely."""
    orders = list(orders)
    for ids in (
        *unit_map.slices.values(),
        *unit_map.selections.values(),
        *unit_map.widths.values(),
    ):
        if not keep[ids].any():
            for order in orders:
                keep[order[:, (order == ids[scores[ids].argmax()]).any(0)]] = True
