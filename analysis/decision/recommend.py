"""The recommendation. It sees validation scores and costs, and never a test image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.stats import Differences
from analysis.stats.bootstrap import Floats


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """Candidates are named by their position in the arrays."""

    best: int  # the most accurate
    choice: int | None  # None if nothing fits the budget
    non_inferior: NDArray[np.bool_]  # (candidates,): shown to be within the margin of the best
    # One that looks as good as the best and would displace the choice, given evidence: the
    # cheapest that more repeats could settle, or else the cheapest.
    hopeful: int | None = None
    repeats_needed: int | None = None  # for the hopeful; None if repeats alone would not do
    margin_needed: float = 0.0


def recommend(
    accuracy: Floats,
    cost: Floats,
    differences: Differences,
    *,
    margin: float = 0.01,
    budget: float | None = None,
) -> Recommendation:
    """The cheapest candidate that is shown to be within `margin` of the most accurate.

    accuracy, cost: (candidates,). One whose cost is NaN can be the best, but is not chosen.
    If none within the budget is shown to be as good, the choice is the most accurate of them.
    """
    accuracy = accuracy.round(12)  # equal scores, summed in another order, still tie
    by_accuracy = np.lexsort((cost, -accuracy)).tolist()
    best = by_accuracy[0]
    shown = differences.non_inferior(margin)[:, best]
    limit = np.inf if budget is None else budget
    by_cost = [i for i in np.lexsort((-accuracy, cost)).tolist() if cost[i] <= limit]
    if not by_cost:
        return Recommendation(best=best, choice=None, non_inferior=shown)

    choice = next((i for i in by_cost if shown[i]), min(by_cost, key=by_accuracy.index))
    rivals = [i for i in by_cost if cost[i] < cost[choice] or (i == choice and not shown[i])]
    close = [i for i in rivals if accuracy[best] - accuracy[i] < margin]
    if not close:
        return Recommendation(best=best, choice=choice, non_inferior=shown)
    hopeful = next((i for i in close if differences.repeats_needed(i, best, margin)), close[0])
    return Recommendation(
        best=best,
        choice=choice,
        non_inferior=shown,
        hopeful=hopeful,
        repeats_needed=differences.repeats_needed(hopeful, best, margin),
        margin_needed=float(-differences.worst_case()[hopeful, best]),
    )


def pareto_front(accuracy: Floats, cost: Floats) -> list[int]:
    """The candidates that beat every cheaper one, cheapest first."""
    front: list[int] = []
    for i in np.lexsort((-accuracy, cost)).tolist():
        if np.isfinite(cost[i]) and (not front or accuracy[i] > accuracy[front[-1]]):
            front.append(i)
    return front
