"""Which candidates go on, from their accuracies and costs alone."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple


class Standing(NamedTuple):
    accuracy: float
    cost: float


def most_accurate[T](standings: Mapping[T, Standing]) -> list[T]:
    """Of equals, the cheaper comes first."""
    return sorted(standings, key=lambda each: (-standings[each].accuracy, standings[each].cost))


def front[T](standings: Mapping[T, Standing], behind: float, slack: float = 0) -> list[T]:
    """Cheapest first: those at most `behind` the best, which no cheaper one beats by `slack`.

    A candidate that only equals a cheaper one is dropped.
    """
    best = max((each.accuracy for each in standings.values()), default=0)
    kept: list[T] = []
    bar = -math.inf
    for each in sorted(
        standings, key=lambda each: (standings[each].cost, -standings[each].accuracy)
    ):
        accuracy = standings[each].accuracy
        if accuracy >= best - behind and accuracy > bar - slack and bar < best:
            kept.append(each)
        bar = max(bar, accuracy)
    return kept


def spread[T](candidates: list[T], standings: Mapping[T, Standing], count: int) -> list[T]:
    """Of `candidates`, cheapest first, those that cover their range of cost most evenly."""
    costs = {each: math.log(max(standings[each].cost, 1e-9)) for each in candidates}
    kept = candidates[: min(count, 1)]
    while len(kept) < min(count, len(candidates)):
        others = [each for each in candidates if each not in kept]
        kept.append(max(others, key=lambda one: min(abs(costs[one] - costs[k]) for k in kept)))
    return sorted(kept, key=candidates.index)


def cheapest_within[T](standings: Mapping[T, Standing], behind: float, best: float) -> T | None:
    close = [each for each in standings if standings[each].accuracy >= best - behind]
    return min(close, key=lambda one: (standings[one].cost, -standings[one].accuracy), default=None)


def capped[T](
    standings: Mapping[T, Standing], leeway: float, kind: Callable[[T], Hashable] = type
) -> dict[T, Standing]:
    """The most accurate gives way to the cheapest of its kind within `leeway`, which then leads."""
    if not standings:
        return {}
    best = most_accurate(standings)[0]
    alike = {each: standings[each] for each in standings if kind(each) == kind(best)}
    leader = standings[cheapest_within(alike, leeway, standings[best].accuracy) or best]
    return {each: one for each, one in standings.items() if one.accuracy <= leader.accuracy}
