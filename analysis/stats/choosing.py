"""Which candidates are shown to be as good as the best, with one error rate for all of them.

A candidate is as good when it is non-inferior to the reference or, if there is none, to every
other candidate: crowning the luckiest would mislead. Holm's step-down shares the error rate among
the candidates, leaving out those that are plainly further behind than the margin, which cannot pass
by luck (Hansen, 2005).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from analysis.errors import AnalysisError
from analysis.resolution import SEED_NOISE, image_weights
from analysis.stats.groups import Estimate, Floats, estimate

Flags = NDArray[np.bool_]
HOPELESS = 1.5  # standard errors beyond the margin


@dataclass(frozen=True, kw_only=True)
class Contest:
    """Candidates on the same images. Square arrays are the row's against the column's."""

    scores: Estimate
    seed_variance: Floats | float  # of a pair's difference
    margin: float
    rivals: Flags  # (candidates, candidates): whom each must match
    entered: Flags  # (candidates,): those that share the error rate
    unseen: int  # other candidates that were compared on these images
    alpha: float

    @cached_property
    def gaps(self) -> Floats:
        """How far the row is behind the column."""
        return self.scores.mean[None, :] - self.scores.mean[:, None]

    @cached_property
    def _variance(self) -> Floats:
        return self.scores.pair_variance

    def _error(self, gap: Floats | float) -> Floats:
        """The standard error if the true gap were this (Tango, 1998).

        The variance as seen would take agreement on a few images for certainty.
        """
        size = self.scores.size
        discord = np.maximum(self._variance * size + self.gaps**2, np.abs(self.gaps))
        wins = (discord - self.gaps) / 2
        b = (2 - self.gaps) * gap - discord
        fitted = (np.sqrt((b**2 + 8 * wins * gap * (1 - gap)).clip(0)) - b) / 4
        variance = np.maximum((2 * fitted + gap * (1 - gap)) / size, self._variance)
        return np.sqrt(variance + self.seed_variance + 1e-18)

    def _clearance(self, gap: Floats | float) -> Floats:
        """By how many standard errors each is less than `gap` behind its hardest rival."""
        return np.where(self.rivals, (gap - self.gaps) / self._error(gap), np.inf).min(axis=1)

    @cached_property
    def _critical(self) -> float:
        clearance = self._clearance(self.margin)
        doubted = self.entered & (clearance > -HOPELESS)
        while True:
            # Without a reference one of the candidates is the best, so not all can be behind.
            family = min(int(doubted.sum()), len(doubted) - 1) + self.unseen
            critical = self.scores.quantile(self.alpha / max(family, 1))
            if not (passed := doubted & (clearance > critical)).any():
                return critical
            doubted &= ~passed

    @cached_property
    def as_good(self) -> Flags:
        return self.entered & (self._clearance(self.margin) > self._critical)

    @cached_property
    def behind(self) -> Floats:
        """How far each may be behind its rivals. It is under the margin for those as good."""
        bound = np.ones(len(self.entered))
        for step in 2.0 ** -np.arange(1, 21):
            bound -= step * (self._clearance((bound - step)[:, None]) > self._critical)
        return np.where(bound < 2.0**-19, 0, bound)

    @cached_property
    def beaten(self) -> Flags:
        """Whether another candidate is shown to be better, by however little."""
        critical = self.scores.quantile(self.alpha / max(len(self.entered) - 1, 1))
        return self._clearance(0.0) < -critical


def contest(
    hits: ArrayLike,
    margin: float = 0.01,
    reference: int | None = None,
    groups: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    entered: ArrayLike | None = None,
    seed_variance: Floats | float = 2 * SEED_NOISE**2,
    tried: int = 0,
    alpha: float = 0.05,
) -> Contest:
    """See `cheapest_as_good`. `entered` marks the candidates that could be chosen."""
    hits = np.asarray(hits, dtype=np.float64)
    if hits.ndim != 2 or not hits.size or not (hits.min() >= 0 and hits.max() <= 1):
        raise AnalysisError("hits must be a candidates x images array of values from 0 to 1.")
    if not 0 <= margin < 1:
        raise AnalysisError(f"The margin is a fraction, such as 0.01 for 1 point, not {margin}.")
    count = len(hits)
    rivals = ~np.eye(count, dtype=bool)
    if reference is not None:
        rivals &= np.arange(count) == _row(reference, count)
    return Contest(
        scores=estimate(hits, weights, groups),
        seed_variance=seed_variance,
        margin=margin,
        rivals=rivals,
        entered=np.ones(count, bool) if entered is None else np.asarray(entered, dtype=bool),
        unseen=max(tried - count, 0),
        alpha=alpha,
    )


def cheapest_as_good(
    hits: ArrayLike,
    costs: ArrayLike,
    margin: float = 0.01,
    reference: int | None = None,
    groups: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    seed_noise: float = SEED_NOISE,
    tried: int = 0,
    alpha: float = 0.05,
) -> int:
    """The row of the cheapest candidate that is shown to be within `margin` of the best.

    hits: (candidates, images), 1 where a model that did not train on the image is right.
    costs: (candidates,). Equal costs go to the more accurate.
    reference: the row to match. Without it, a candidate must match every other.
    groups: (images,). The images of one group count as one piece of evidence.
    labels: (images,). With them, balanced accuracy decides.
    seed_noise: the standard deviation that the seed gives a row's accuracy, which hits cannot show.
    tried: how many candidates were compared on these images, if the rows are the best of more.

    The chance that any candidate a margin behind passes is at most `alpha`. A saving must be
    earned: if none passes, the answer is the reference, or else the dearest that no other beats.
    """
    costs = np.asarray(costs, dtype=np.float64)
    if costs.shape != np.shape(hits)[:1] or np.isnan(costs).any():
        raise AnalysisError("costs must have a number for each row of hits.")
    if labels is not None and np.shape(labels) != np.shape(hits)[1:]:
        raise AnalysisError("labels must have one class for each column of hits.")
    found = contest(
        hits,
        margin,
        reference,
        groups,
        weights=None if labels is None else image_weights(labels, balanced=True),
        entered=None if reference is None else costs <= costs[_row(reference, len(costs))],
        seed_variance=2 * seed_noise**2,
        tried=tried,
        alpha=alpha,
    )
    accuracy = found.scores.mean.round(12)
    if found.as_good.any():
        return int(min(np.flatnonzero(found.as_good), key=lambda i: (costs[i], -accuracy[i])))
    return int(max(np.flatnonzero(~found.beaten), key=lambda i: (costs[i], accuracy[i])))


def above_chance(
    hits: Floats, labels: NDArray, groups: NDArray | None = None, alpha: float = 0.05
) -> Flags:
    """Whether each row beats guessing, in balanced accuracy: always naming one class does not."""
    chance = 1 / len(np.unique(labels))
    found = estimate(hits, image_weights(labels, balanced=True), groups)
    luck = -special.ndtri(alpha / len(hits)) * np.sqrt(chance * (1 - chance) / found.size)
    if chance == 1:  # these images are of one class, and cannot tell
        return found.mean > 0
    # On a handful of images nothing is shown, but a model that is always right is no guesser.
    return (found.mean > chance + max(luck, chance / 10)) | (found.mean > 1 - 1e-9)


def lost_classes(hits: Floats, best: int, labels: NDArray, alpha: float = 0.05) -> Flags:
    """(candidates, classes): where a row finds under half of what `best` does, and not by luck."""
    found = np.stack([np.bincount(labels, row) for row in hits])
    # A row that is as good still misses some of the best's images, in any class.
    usual = (hits[best] * (1 - hits)).sum(axis=1, keepdims=True) / max(hits[best].sum(), 1)
    lost = (found[best] - found).clip(1e-9)
    luck = special.betainc(lost, found + 1, usual.clip(0.05, 0.25))
    return (found < found[best] / 2) & (luck < alpha / found.shape[1])


def _row(reference: int, count: int) -> int:
    if not -count <= reference < count:
        raise AnalysisError(f"The reference must be one of the {count} rows, not {reference}.")
    return reference % count
