"""Spreads a budget of multiply-adds or parameters over layers, by the effect of each cut.

Multiply-adds alone predict time badly: the late layers that spare them most easily have small
maps, and time goes into moving large ones. So a budget of multiply-adds must also shed the
activations that narrowing every layer alike would shed.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ace_ray.counting import count_macs
from ace_ray.errors import InputError
from ace_ray.pruning.graph.coupling import Coupling, Group
from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.units import Ids, UnitMap, weight_key
from ace_ray.pruning.ranking import Scores

LANES = 8
"""Widths are multiples of this: vector units and tensor cores work on whole blocks of channels."""


Widths = NDArray[np.int64]
"""For each group, the units that each of its cells keeps."""
Terms = list[tuple[float, list[Ids]]]
"""Amounts, each with the axes in proportion to whose remaining units it shrinks."""


class OutOfReachError(InputError):
    """A budget that the chosen layers cannot meet."""


class Cost:
    """The sum of `terms` at given widths, where channels are paid for in whole `block`s."""

    def __init__(self, terms: Terms, orders: dict[Group, Ids], units: int, block: int = 1) -> None:
        self._block = block
        self._amounts = np.array([amount for amount, _ in terms])
        self._axes = [axes for _, axes in terms]
        self._orders, self._units = list(orders.values()), units
        self._sizes = np.array([order.shape[1] for order in self._orders])
        owner = np.full(units, len(orders))
        for index, order in enumerate(self._orders):
            owner[order] = index
        self._shares = np.zeros((len(terms), 2, len(orders)))
        for shares, axes in zip(self._shares, self._axes, strict=True):
            for share, ids in zip(shares, axes, strict=False):
                share += np.bincount(owner[ids], minlength=len(orders) + 1)[:-1] / len(ids)

    def __call__(self, widths: Widths) -> float:
        keep = keep_of(self._orders, widths, self._units)
        left: list[float] = [
            math.prod([self._paid(int(keep[i].sum())) / self._paid(len(i)) for i in axes])
            for axes in self._axes
        ]
        return float(self._amounts @ left)

    def paid(self, group: int, width: int) -> float:
        """The width that costs the same, in whole blocks."""
        cells = len(self._orders[group])
        return self._paid(cells * width) / cells

    def _paid(self, channels: int) -> int:
        return -(-channels // self._block) * self._block

    def slopes(self, widths: Widths) -> NDArray[np.float64]:
        """What one unit less in each cell of a group would save."""
        left = 1 - self._shares @ (1 - widths / self._sizes)
        return np.einsum("t,ta,tag->g", self._amounts, left[:, ::-1], self._shares) / self._sizes


def keep_of(orders: Iterable[Ids], widths: Iterable[int], units: int) -> Keep:
    keep = np.ones(units, bool)
    for order, width in zip(orders, widths, strict=True):
        keep[order[:, width:]] = False
    return keep


def axes_of(unit_map: UnitMap, key: str) -> list[Ids]:
    return [ids for (name, _), ids in unit_map.slices.items() if name == key]


def _terms(measure: str, model: nn.Module, unit_map: UnitMap, example: Tensor) -> Terms:
    if measure == "params":
        return [(p.numel(), axes_of(unit_map, key)) for key, p in model.named_parameters()]
    terms: Terms = []
    for name, use in unit_map.uses.items():
        key = weight_key(name)
        terms.append((model.get_parameter(key).numel() * use.positions, axes_of(unit_map, key)))
    others = count_macs(model, example) - sum(size for size, _ in terms)
    return [*terms, (max(others, 0), [])]


def activations(unit_map: UnitMap) -> Terms:
    maps = ((use.positions, unit_map.outputs[name]) for name, use in unit_map.uses.items())
    return [(positions * len(ids), [ids]) for positions, ids in maps]


def widths_of(group: Group) -> np.ndarray:
    """The units that a cell may keep, in ascending order."""
    cells, size = group.cells.shape
    small = [w for w in (1, 2, 4) if w >= group.fewest]
    # AVX-512 takes as long for 24 channels as for 32. Narrow, odd layers still get finer steps.
    lanes = LANES if size * cells < 8 * LANES and size % (2 * LANES) else 2 * LANES
    return np.array(
        sorted({w for w in (*small, LANES, *range(lanes, size, lanes)) if w < size} | {size})
    )


def allocate(
    coupling: Coupling,
    orders: dict[Group, Ids],
    effects: Scores,
    example: Tensor,
    measure: str,
    share: float,
) -> list[int]:
    """How many units each cell of each group keeps, so that at most `share` of `measure` is left.

    `orders` has each group's cells from best unit to worst.
    """
    unit_map, groups = coupling.unit_map, list(orders)
    cost = Cost(_terms(measure, coupling.model, unit_map, example), orders, unit_map.count)
    options = [widths_of(group) for group in groups]
    narrowest, widths = (np.array([option[end] for option in options], int) for end in (0, -1))
    allowed = share * cost(widths)
    if cost(narrowest) > allowed:
        raise OutOfReachError(
            f"A budget of {share:g} of the {measure} is out of reach: with the chosen layers as "
            f"narrow as they can be, {cost(narrowest) / cost(widths):.3g} remain. "
            "Raise it, or choose more layers."
        )
    limits = [(cost, allowed)]
    if measure == "macs":
        traffic = Cost(activations(unit_map), orders, unit_map.count)
        floor = traffic(narrowest)
        limits.insert(0, (traffic, floor + math.sqrt(share) * (traffic(widths) - floor)))
    return spend(limits, groups, options, effects).tolist()


def spend(
    limits: list[tuple[Cost, float]], groups: list[Group], options: list[Widths], effects: Scores
) -> Widths:
    """Widths among `options` within the last of the `limits`, and the others as far as it allows.

    Greedily, the next cut is the one with the least added effect for what it saves.
    """
    (cost, allowed), widths = limits[-1], np.array([option[-1] for option in options], int)
    # curves[g][w] is the effect of keeping w units in each cell.
    curves = [np.append(0, np.sort(effects[g.units]))[:: -len(g.cells)] for g in groups]
    for measured, limit in limits:
        while (excess := measured(widths) - limit) > 0 and (over := cost(widths) - allowed) > 0:
            slopes = measured.slopes(widths)
            # These cuts would use the budget up before this limit is met, so they come last.
            slow = slopes * over < cost.slopes(widths) * excess
            *_, g, width = min(
                (slow[g], (curve[w] - curve[now]) / (min(saved, excess) + 1e-30), g, -w)
                for g, (curve, now) in enumerate(zip(curves, widths, strict=True))
                for w in options[g][options[g] < now].tolist()
                for saved in [slopes[g] * (measured.paid(g, int(now)) - measured.paid(g, w))]
            )
            widths[g] = -width

    # The last cut may have made earlier ones unnecessary.
    limits = [(measured, max(limit, measured(widths))) for measured, limit in limits]
    for g in np.argsort([-curve[now] for curve, now in zip(curves, widths, strict=True)]):
        for width in options[g][options[g] > widths[g]]:
            wider = np.where(np.arange(len(groups)) == g, width, widths)
            if any(measured(wider) > limit for measured, limit in limits):
                break
            widths = wider
    return widths
