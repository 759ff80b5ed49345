"""Spreads a budget of time over layers.

Timing every layer at every width would take minutes, and one layer's share is lost in the noise.
So a few very differently cut models are timed, which prices each kind of work on this runtime.
The budget is spent at those prices, the result is timed, and the limit is corrected until it fits.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ace_ray.pruning.budget import (
    Cost,
    OutOfReachError,
    Terms,
    Widths,
    activations,
    axes_of,
    keep_of,
    spend,
    widths_of,
)
from ace_ray.pruning.graph.coupling import Coupling, Group
from ace_ray.pruning.graph.grouping import fill_empty_paths
from ace_ray.pruning.graph.surgery import cut
from ace_ray.pruning.graph.units import Ids, UnitMap, weight_key
from ace_ray.pruning.ranking import Scores

Timer = Callable[[nn.Module], float]
"""A cut model's latency, as a share of the whole model's."""

BLOCK = 16
"""Channels that ONNX Runtime computes at once with AVX-512. Fewer take as long."""
PRICES = {"pointwise": 1.0, "spatial": 1.0, "depthwise": 6.0, "activation": 12.0, "weight": 3.0}
"""Guesses that the timings correct: for three kinds of multiply-add, and for values moved."""
OVERHEAD = 0.05
"""The guess for the share of the time that no cut saves."""
LATENESS = 5.0
"""What an effect counts for in the last layer over the first: later refits repair early cuts."""
NOISE = 0.03
ATTEMPTS = 6
CLOSE, TOLERANCE = (0.98, 1.03), 1.08
"""Shares of the budget: the search ends within the first, and nothing above the second is kept."""


def allocate_time(
    coupling: Coupling, orders: dict[Group, Ids], effects: Scores, share: float, timer: Timer
) -> list[int]:
    """As `budget.allocate`. The same timings give the same widths."""
    groups, unit_map = list(orders), coupling.unit_map
    options = [_options(group) for group in groups]
    narrowest, widest = (np.array([option[end] for option in options], int) for end in (0, -1))
    if share == 1:
        return widest.tolist()

    @cache
    def timed(*widths: int) -> float:
        if np.array_equal(widths, widest):
            return 1.0
        keep = keep_of(orders.values(), widths, unit_map.count)
        fill_empty_paths(keep, unit_map, orders.values(), effects)
        return timer(cut(coupling.model, unit_map, keep))

    if (least := timed(*narrowest)) > TOLERANCE * share:
        raise OutOfReachError(
            f"A budget of {share:g} of the latency is out of reach: with the chosen layers as "
            f"narrow as still saves time, {least:.2g} remains. Raise it, or choose more layers."
        )
    probes = [widest, narrowest, *_probes(options)]
    cost = _priced(coupling, orders, probes, np.array([timed(*widths) for widths in probes]))

    losses = effects * LATENESS ** _depths(unit_map)

    # Each attempt interpolates between the nearest ones that were too quick and too slow.
    quick, slow = (cost(narrowest), min(least, share)), (cost(widest), 1.0)
    limit, tried = float(np.clip(share, quick[0], slow[0])), [narrowest, widest]
    for _ in range(ATTEMPTS):
        tried.append(widths := spend([(cost, limit)], groups, options, losses))
        if CLOSE[0] <= (time := timed(*widths)) / share <= CLOSE[1]:
            break
        quick, slow = ((limit, time), slow) if time < share else (quick, (cost(widths), time))
        limit = max(np.interp(share, (quick[1], slow[1]), (quick[0], slow[0])), cost(narrowest))
    within = [widths for widths in tried if timed(*widths) <= TOLERANCE * share]
    return min(within, key=lambda widths: abs(timed(*widths) - share * np.mean(CLOSE))).tolist()


def _depths(unit_map: UnitMap) -> NDArray[np.float64]:
    """For each unit, how far into the model its last reader is, from 0 to 1."""
    depths = np.zeros(unit_map.count)
    for name, depth in zip(unit_map.uses, np.linspace(0, 1, len(unit_map.uses)), strict=True):
        depths[unit_map.inputs(name)] = depth
    return depths


def _options(group: Group) -> Widths:
    """Of the widths that fill equally many blocks, the widest."""
    widths = widths_of(group)
    blocks = -(-widths * len(group.cells) // BLOCK)
    return widths[np.append(np.diff(blocks) > 0, True)]


def _probes(options: list[Widths]) -> Iterator[Widths]:
    """Cuts that take unlike mixtures of work: all layers, each third, and every other one."""
    place = np.arange(len(options))
    thirds, halves = 3 * place // len(options), place % 2
    for chosen in (place >= 0, thirds == 0, thirds == 1, thirds == 2, halves == 0, halves == 1):
        index = 2 if chosen.all() else 4
        narrow = [option[(len(option) - 1) // index] for option in options]
        yield np.where(chosen, narrow, [option[-1] for option in options])


def _work(coupling: Coupling) -> dict[str, Terms]:
    unit_map = coupling.unit_map
    work: dict[str, Terms] = {kind: [] for kind in PRICES} | {"activation": activations(unit_map)}
    for name, use in unit_map.uses.items():
        size = coupling.model.get_parameter(key := weight_key(name)).numel()
        kind = (
            "depthwise" if use.depthwise else "spatial" if len(use.live_taps) > 1 else "pointwise"
        )
        work[kind].append((size * use.positions, axes_of(unit_map, key)))
        work["weight"].append((size, axes_of(unit_map, key)))
    return {kind: terms for kind, terms in work.items() if terms}


def _priced(
    coupling: Coupling, orders: dict[Group, Ids], probes: list[Widths], times: NDArray[np.float64]
) -> Cost:
    """The share of the latency at any widths: a fit to the `times`, drawn towards the guesses."""
    work, units = _work(coupling), coupling.unit_map.count
    totals = np.array([sum(amount for amount, _ in terms) for terms in work.values()], float)
    guess = totals * [PRICES[kind] for kind in work]
    guess = np.append((1 - OVERHEAD) * guess / guess.sum(), OVERHEAD)
    kinds = [
        [(a / total, axes) for a, axes in t] for t, total in zip(work.values(), totals, strict=True)
    ]
    kinds.append([(1.0, [])])

    costs = [Cost(terms, orders, units, BLOCK) for terms in kinds]
    left = np.array([[cost(widths) for cost in costs] for widths in probes])
    doubt = np.concatenate([NOISE * times, guess / 2 + OVERHEAD])
    rows, wanted = np.vstack([left, np.eye(len(guess))]), np.concatenate([times, guess])
    shares = np.linalg.lstsq(rows / doubt[:, None], wanted / doubt)[0].clip(guess / 10)
    terms = [(s * a, axes) for s, t in zip(shares, kinds, strict=True) for a, axes in t]
    return Cost(terms, orders, units, BLOCK)
