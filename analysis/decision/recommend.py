"""The recommendation. It sees held-out predictions and costs, and never a test score."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from analysis import stats
from analysis.decision.candidates import Field
from analysis.decision.evidence import Evidence
from analysis.records import Sweep
from analysis.resolution import WORTH_HAVING
from analysis.stats.choosing import Flags
from analysis.stats.groups import Floats

WORTH_SAVING = 1.2  # how many times cheaper than the recommended the cheapest choice must be


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """Candidates are named by their position in the arrays."""

    best: int  # the most accurate
    choice: int | None  # None if all are at chance, or over the budget
    cheapest: int | None  # the cheapest worth having, if that is not the choice
    as_good: Flags  # shown to be within the margin of every other, with no class lost
    behind: Floats  # how far each may be behind the truly best
    at_chance: Flags
    lost: Flags  # (candidates, classes): most of a class that the best finds


def recommend(
    evidence: Evidence,
    cost: Floats,
    *,
    margin: float,
    budget: float | None = None,
    dropped: int = 0,
) -> Recommendation:
    """The cheapest that is as good as the best; failing that, the most accurate within the budget.

    cost: (candidates,). One whose cost is NaN can be the best, but is not chosen.
    dropped: see `dropped_rivals`.
    """
    images, hits = evidence.images, evidence.hits
    accuracy = evidence.accuracy.round(12)  # equal scores, summed in another order, still tie
    at_chance = ~stats.above_chance(hits, images.labels, images.groups)
    by_accuracy = np.lexsort((cost, -accuracy, at_chance)).tolist()
    best = by_accuracy[0]
    found = stats.contest(
        hits,
        margin,
        groups=images.groups,
        weights=evidence.weights,
        seed_variance=evidence.seed_variance(margin),
        tried=len(cost) + dropped,
    )
    lost = stats.lost_classes(hits, best, images.labels)
    sound = ~at_chance & ~lost.any(axis=1)
    as_good = found.as_good & sound

    limit = np.inf if budget is None else budget
    by_cost = np.lexsort((-accuracy, cost)).tolist()
    allowed = [i for i in by_cost if cost[i] <= limit and not at_chance[i]]
    fallback = min(allowed, key=by_accuracy.index, default=None)
    choice = next((i for i in allowed if as_good[i] or i == best), fallback)
    worthy = sound & (accuracy >= accuracy[best] - max(WORTH_HAVING, margin))
    cheaper = (i for i in allowed if worthy[i] and cost[i] * WORTH_SAVING <= cost[choice])
    return Recommendation(
        best=best,
        choice=choice,
        cheapest=next((i for i in cheaper if i != choice), None),
        as_good=as_good,
        behind=found.behind,
        at_chance=at_chance,
        lost=lost,
    )


def dropped_rivals(sweep: Sweep, field: Field, evidence: Evidence) -> int:
    """What the settings that lost on validation, and all that a search dropped, count for.

    The ranked candidates may have been lucky to beat them. Luck on a share of the images carries
    over to all of them by its correlation, which is the square root of that share.
    """
    judged = len(evidence.images.rows)

    def carried(images: int) -> float:
        return min(images / judged, 1) ** 0.5

    lost = sum(not candidate.run.ranked for candidate in field.unranked)
    rivals = lost * carried(sweep.data.splits["val"] * len(field.repeats))
    if search := sweep.search:
        shares = [carried(step.images) for step in search.steps if step.images]
        rivals += max(search.tried - len(field.ranked), 0) * fmean(shares or [1])
    return math.ceil(rivals)


def pareto_front(accuracy: Floats, cost: Floats) -> list[int]:
    """The candidates that beat every cheaper one, cheapest first."""
    front: list[int] = []
    for i in np.lexsort((-accuracy, cost)).tolist():
        if np.isfinite(cost[i]) and (not front or accuracy[i] > accuracy[front[-1]]):
            front.append(i)
    return front
