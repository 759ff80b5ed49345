"""Spreads a budget of multiply-adds or parameters over layers, by the effect of each cut."""

import numpy as np
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.coupling import Coupling, Group
from ace_ray.pruning.ledger import Ids, Ledger, weight_key
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.running import for_model

LANES = 8
"""Widths are multiples of this: vector units and tensor cores work on whole blocks of channels."""


class _Cost:
    """A total whose terms shrink in proportion to the units left on each of their axes."""

    def __init__(self, terms: list[tuple[float, list[Ids]]], groups: list[Group]) -> None:
        self._sizes = np.array([size for size, _ in terms])
        self._axes = [axes for _, axes in terms]
        self._shares = np.zeros((len(terms), 2, len(groups)))
        owner = {unit: i for i, group in enumerate(groups) for unit in group.units.tolist()}
        for shares, axes in zip(self._shares, self._axes, strict=True):
            for share, ids in zip(shares, axes, strict=False):
                owners = [owner[unit] for unit in ids.tolist() if unit in owner]
                share += np.bincount(owners, minlength=len(groups)) / len(ids)

    def total(self, keep: np.ndarray) -> float:
        return float(self._sizes @ [np.prod([keep[i].mean() for i in axes]) for axes in self._axes])

    def slopes(self, left: np.ndarray) -> np.ndarray:
        """The cost of each whole group, at the margin, when these shares of them are left."""
        remaining = 1 - self._shares @ (1 - left)
        return np.einsum("t,ta,tag->g", self._sizes, remaining[:, ::-1], self._shares)


def _axes(ledger: Ledger, key: str) -> list[Ids]:
    return [ids for (name, _), ids in ledger.slices.items() if name == key]


def _terms(
    measure: str, model: nn.Module, ledger: Ledger, example: Tensor
) -> list[tuple[float, list[Ids]]]:
    if measure == "params":
        return [(p.numel(), _axes(ledger, key)) for key, p in model.named_parameters()]
    from ace_ray.measuring import count_macs

    terms: list[tuple[float, list[Ids]]] = []
    for name, use in ledger.uses.items():
        weight = model.get_submodule(name).weight
        terms.append((weight.numel() * use.positions, _axes(ledger, weight_key(name))))
    others = count_macs(model, for_model(example[:1], model)) - sum(size for size, _ in terms)
    return [*terms, (max(others, 0), [])]


def _widths(group: Group) -> np.ndarray:
    """The units that a cell may keep, in ascending order."""
    cells, size = group.cells.shape
    small = [w for w in (1, 2, 4) if w >= group.fewest]
    lanes = LANES if size * cells < 8 * LANES else 2 * LANES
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

    `orders` has each group's cells from best unit to worst. Greedily, the next cut is the one
    with the least added effect for what it saves.
    """
    ledger, groups = coupling.ledger, list(orders)
    cost = _Cost(_terms(measure, coupling.model, ledger, example), groups)
    sizes = np.array([group.cells.shape[1] for group in groups])
    options = [_widths(group) for group in groups]
    # curves[g][w] is the effect of keeping w units in each cell.
    curves = [np.append(0, np.sort(effects[g.units]))[:: -len(g.cells)] for g in groups]

    def total(widths: np.ndarray) -> float:
        keep = np.ones(ledger.count, bool)
        for order, width in zip(orders.values(), widths, strict=True):
            keep[order[:, width:]] = False
        return cost.total(keep)

    full, least = total(sizes), total(np.array([option[0] for option in options]))
    if least > share * full:
        raise InputError(
            f"A budget of {share:g} of the {measure} is out of reach: with the chosen layers as "
            f"narrow as they can be, {least / full:.3g} remain. Raise it, or choose more layers."
        )
    widths = sizes.copy()
    while (excess := total(widths) - share * full) > 0:
        slopes = cost.slopes(widths / sizes) / sizes
        cuts = [
            ((curve[width] - curve[now]) / min(slope * (now - width), excess), g, -width)
            for g, (curve, now, slope) in enumerate(zip(curves, widths, slopes, strict=True))
            for width in options[g][options[g] < now]
        ]
        _, g, width = min(cuts)
        widths[g] = -width
    return widths.tolist()
