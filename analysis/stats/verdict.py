"""Whether two methods differ in accuracy, by the test that fits how the images were split.

Each test reduces to two variances for a pair: one that is estimated from a few repeats, and one
from many images. A bound is sqrt(t^2 * first + z^2 * second), Banerjee's (1961) form, which keeps
its level whichever dominates. Pooling the degrees of freedom does not, with two or three repeats.

Three repeats tell little of one pair's spread, so in a larger field a pair borrows from the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special, stats

from analysis.errors import AnalysisError
from analysis.stats.bootstrap import Interval, finite
from analysis.stats.groups import Floats, estimate, pairwise

MAX_BORROWED = 10  # degrees of freedom; the spreads of a field are alike, but not the same


@dataclass(frozen=True, kw_only=True)
class Differences:
    """Every array is (methods, methods), and describes the row's accuracy less the column's."""

    test: str
    repeats: int
    mean: Floats
    spread: Floats  # the variance of one repeat's difference
    image_variance: Floats  # what the images add, however many repeats there are
    overlap: float = 0.0  # the share of `spread` that overlapping splits keep from averaging out
    exact_p: Floats | None = None
    groups: float = np.inf  # that `image_variance` is estimated from

    def interval(self, level: float = 0.95) -> Interval:
        half = self._bound((1 - level) / 2, self.repeats)
        return Interval(self.mean, self.mean - half, self.mean + half)

    def worst_case(self, alpha: float = 0.05) -> Floats:
        """The one-sided lower bound on the difference."""
        return self.mean - self._bound(alpha, self.repeats)

    def non_inferior(self, margin: float, alpha: float = 0.05) -> NDArray[np.bool_]:
        """Whether the row is shown to be less than `margin` below the column."""
        return (self.worst_case(alpha) > -margin) | np.eye(len(self.mean), dtype=bool)

    def detectable(self, repeats: int, alpha: float = 0.05) -> float:
        """The gap that takes the median pair past Holm's first step, with this many repeats."""
        pairs = np.triu_indices(len(self.mean), 1)
        return float(np.median(self._bound(alpha / 2 / len(pairs[0]), repeats, pairs)))

    @cached_property
    def p(self) -> Floats:
        """Two-sided, and not corrected for the number of pairs."""
        if self.exact_p is not None:
            return self.exact_p
        pairs = np.triu_indices(len(self.mean), 1)
        gap = np.abs(self.mean[pairs])
        # Bisect for the level, as a normal deviate, at which the bound meets the gap.
        z = np.zeros_like(gap)
        for step in 8 / 2 ** np.arange(26):
            z += step * (self._bound(special.ndtr(-z - step), self.repeats, pairs) <= gap)
        return _symmetric(2 * special.ndtr(-z), len(self.mean))

    @cached_property
    def holm_p(self) -> Floats:
        """`p` with Holm's correction over all pairs: the verdict is `holm_p < 0.05`."""
        return _symmetric(holm(self.p[np.triu_indices(len(self.p), 1)]), len(self.p))

    def _bound(self, tail: float | Floats, repeats: int, pairs: tuple = ()) -> Floats:
        tails, position = np.unique(tail, return_inverse=True)  # slow, and many pairs share one
        z = special.stdtrit(np.clip(self.groups - 1, 1, 1e9), tails)[position]
        freedom = repeats - 1 + _borrowed(len(self.mean))
        t = special.stdtrit(freedom, tails)[position] if repeats > 1 else z
        share = 1 / repeats + self.overlap if repeats > 1 else 1
        return np.sqrt(t**2 * share * self.spread[pairs] + z**2 * self.image_variance[pairs])


def redrawn_images(scores: ArrayLike, *, test_images: float, train_images: float) -> Differences:
    """The corrected resampled t-test (Nadeau and Bengio, 2003), when each repeat draws its own.

    scores: (repeats, methods), accuracies as fractions.
    """
    scores = finite(scores)
    spread = _spread(scores, test_images)
    return Differences(
        test="corrected resampled t-test",
        repeats=len(scores),
        mean=_gaps(scores.mean(axis=0)),
        spread=spread,
        image_variance=np.zeros_like(spread),
        overlap=test_images / train_images,
    )


def shared_images(hits: ArrayLike, groups: ArrayLike | None = None) -> Differences:
    """Resample both repeats and images, when all repeats are scored on the same images.

    hits: (repeats, methods, images), 1 where the model is right.

    The variance of that bootstrap has a closed form, which is used here: Holm's correction needs
    smaller p than draws can resolve. Drawing would also count the noise of single predictions
    three times (Owen, 2007); here it counts once.
    """
    hits = np.asarray(hits)
    repeats, _, images = hits.shape
    scores = finite(hits.mean(axis=2))
    spread = _spread(scores, images)
    pooled = estimate(hits.mean(axis=0), groups=groups)
    # The covariance, over images, of one repeat's difference with another's.
    within = np.mean([estimate(repeat, groups=groups).pair_variance for repeat in hits], axis=0)
    lasting = (repeats * pooled.pair_variance - within) / (repeats - 1)
    return Differences(
        test="bootstrap of repeats and images",
        repeats=repeats,
        mean=_gaps(scores.mean(axis=0)),
        spread=spread,
        image_variance=lasting.clip(0),
        groups=pooled.size,
    )


def one_repeat(hits: ArrayLike, groups: ArrayLike | None = None) -> Differences:
    """McNemar's exact test. It compares these trained models, not the methods that made them.

    hits: (methods, images), 1 where the model is right.
    groups: (images,). McNemar's test takes images to be independent, so these get a t-test.
    """
    hits = finite(hits)
    images = hits.shape[1]
    wins = hits @ (1 - hits).T
    discordant, mean = wins + wins.T, (wins - wins.T) / images
    # One more disagreement each way (Bonett and Price, 2012), so that none is not certainty.
    spread = ((discordant + 2) / images - mean**2) / images
    if groups is not None:
        found = estimate(hits, groups=groups)
        return Differences(
            test="paired t-test over groups",
            repeats=1,
            mean=mean,
            spread=np.maximum(found.pair_variance, spread),
            image_variance=np.zeros_like(spread),
            groups=found.size,
        )
    return Differences(
        test="McNemar's exact test",
        repeats=1,
        mean=mean,
        spread=spread,
        image_variance=np.zeros_like(spread),
        exact_p=(2 * stats.binom.cdf(np.minimum(wins, wins.T), discordant, 0.5)).clip(0, 1),
    )


def holm(p: ArrayLike) -> Floats:
    """Holm's step-down adjustment of a family of p-values: (tests,)."""
    p = np.asarray(p, dtype=np.float64)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return adjusted.clip(0, 1)


def _spread(scores: Floats, images: float) -> Floats:
    if scores.ndim != 2 or len(scores) < 2:
        raise AnalysisError("This test needs two or more repeats; with one, use one_repeat.")
    # Accuracies move in steps of one image, so a few repeats can agree exactly by chance.
    own = np.maximum(pairwise(np.atleast_2d(np.cov(scores.T))), 1 / images**2)
    if not (borrowed := _borrowed(len(own))):
        return own
    pairs = own[np.triu_indices(len(own), 1)]
    usual = np.minimum(pairs, 10 * np.median(pairs)).mean()  # one wild method must not blur all
    freedom = len(scores) - 1
    # A weighted mean of the two (Smyth, 2004), which never makes a pair steadier than it was.
    return np.maximum(own, (freedom * own + borrowed * usual) / (freedom + borrowed))


def _borrowed(methods: int) -> int:
    return int(np.clip(methods - 2, 0, MAX_BORROWED))


def _gaps(means: Floats) -> Floats:
    return means[:, None] - means[None, :]


def _symmetric(upper: Floats, methods: int) -> Floats:
    matrix = np.ones((methods, methods))
    rows, columns = np.triu_indices(methods, 1)
    matrix[rows, columns] = matrix[columns, rows] = upper
    return matrix
