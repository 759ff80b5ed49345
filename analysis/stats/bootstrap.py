"""Bootstrap intervals. One over images and one over repeats answer different questions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from analysis.errors import AnalysisError
from analysis.stats.groups import Floats, estimate

RESAMPLES = 2000
BATCH_CELLS = 2**21  # resamples x images held at once


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


def over_images(
    hits: ArrayLike,
    *,
    tested: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Interval:
    """How far the accuracy of these trained models would move on other test images.

    hits: (..., images), 1 where the model is right. All models see the same resamples.
    tested: (images,), for several repeats: how many of them scored each image. `hits` then
        counts those that were right.
    groups: (images,). Percentiles of a few dozen groups are too narrow, so these get the exact
        interval of as many lone images as would vary as much (Korn and Graubard, 1998).
    """
    if groups is not None:
        value, variance, t, size = _grouped(hits, tested, groups, level)
        spread = (value * (1 - value)).clip(0)
        worth = np.where(spread > 1e-12, spread / variance.clip(1e-18), size)
        worth = np.minimum(worth, np.size(groups)) * (stats.norm.ppf((1 + level) / 2) / t) ** 2
        right, wrong = (worth * value).clip(1e-9), (worth * (1 - value)).clip(1e-9)
        low = stats.beta.ppf((1 - level) / 2, right, wrong + 1)
        return Interval(value, low, stats.beta.ppf((1 + level) / 2, right + 1, wrong))
    value, low, high = _percentiles(hits, tested, level, resamples, seed)
    return Interval(value, low.clip(0, 1), high.clip(0, 1))


def paired_over_images(
    hits: ArrayLike,
    baseline: ArrayLike,
    *,
    tested: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Interval:
    """As `over_images`, for the accuracy of `hits` less that of `baseline` on the same images."""
    gain = np.asarray(hits, dtype=np.float32) - np.asarray(baseline, dtype=np.float32)
    if groups is not None:
        value, variance, t, size = _grouped(gain, tested, groups, level)
        half = np.where(variance > 1e-18, t * np.sqrt(variance), _unseen(size, level))
        return Interval(value, value - half, value + half)
    return _percentiles(gain, tested, level, resamples, seed)


def over_repeats(
    scores: ArrayLike,
    *,
    step: float = 0.0,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Interval:
    """How far the mean score would move with other seeds and splits of the same data.

    scores: (repeats, ...). Percentiles of a handful of repeats are far too narrow, so this is the
    bootstrap's standard error, unbiased and scaled by Student's t.
    step: the least that two scores can differ by, such as 1 / images. It keeps repeats that tie
        by chance from giving an interval of no width.
    """
    scores = finite(scores)
    repeats = len(scores)
    if repeats < 2:
        raise AnalysisError("An interval over repeats needs at least two.")
    error = stats.bootstrap(
        (scores,), np.mean, n_resamples=resamples, method="percentile", rng=seed
    ).standard_error
    error = np.maximum(error * np.sqrt(repeats / (repeats - 1)), step / np.sqrt(12 * repeats))
    half = stats.t.ppf((1 + level) / 2, repeats - 1) * error
    mean = scores.mean(axis=0)
    return Interval(mean, mean - half, mean + half)


def finite(values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    if not array.size or not np.isfinite(array).all():
        raise AnalysisError("The scores are empty, or some are not finite numbers.")
    return array


def _grouped(
    totals: ArrayLike, tested: ArrayLike | None, groups: ArrayLike, level: float
) -> tuple[Floats, Floats, float, float]:
    """The means, their variances, Student's t, and the groups that they are worth."""
    shares = finite(totals) / (1 if tested is None else np.asarray(tested))
    found = estimate(shares.reshape(-1, shares.shape[-1]), tested, groups)
    mean, variance = (x.reshape(shares.shape[:-1]) for x in (found.mean, found.variance))
    return mean, variance, found.quantile((1 - level) / 2), found.size


def _unseen(images: float, level: float) -> float:
    """When all images agree so do all resamples. The exact binomial bound stands in for them."""
    return 1 - ((1 - level) / 2) ** (1 / images)


def _percentiles(
    totals: ArrayLike, tested: ArrayLike | None, level: float, resamples: int, seed: int
) -> Interval:
    totals = np.asarray(totals, dtype=np.float32)
    images = totals.shape[-1]
    if images < 1:
        raise AnalysisError("An interval over images needs at least one.")
    counts = np.ones(images, np.float32) if tested is None else np.asarray(tested, np.float32)
    value = finite(totals.sum(axis=-1, dtype=np.float64) / counts.sum(dtype=np.float64))

    # SciPy resamples the image ids. How often each was drawn then weights every model at once,
    # in one matrix product.
    def mean(drawn: NDArray[np.int64], axis: int) -> Floats:
        weights = np.empty(drawn.shape, dtype=np.float32)
        for index in np.ndindex(drawn.shape[:-1]):
            weights[index] = np.bincount(drawn[index], minlength=images)
        return (totals.reshape(-1, images) @ weights.T).astype(np.float64) / (weights @ counts)

    low = high = value
    if images > 1:
        bounds = stats.bootstrap(
            (np.arange(images),),
            mean,
            n_resamples=resamples,
            batch=max(32, BATCH_CELLS // images),
            confidence_level=level,
            method="percentile",
            rng=seed,
        ).confidence_interval
        low, high = (bound.reshape(value.shape) for bound in bounds)
    unseen = np.where(low == high, _unseen(images, level), 0)
    return Interval(value, low - unseen, high + unseen)
