"""How small a gap a set of images can resolve. It is known before any training."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

LEAST_MARGIN = 0.01
WORTH_HAVING = 0.035  # how far behind the best the cheapest choice may look, if the margin is less
# How far one training's accuracy strays from its method's, on unlimited images.
SEED_NOISE = 0.003
DISAGREEMENT = 0.08  # the share of images that only one of two good models gets right
# Standard errors in a margin: 2.2 to clear a field of four, and 1.3 to do so nine times in ten.
ERRORS = 3.5
FOLDS = 3  # that give held-out predictions
RARE = 8  # the largest class over the smallest


def uses_balanced(measure: str, counts: ArrayLike) -> bool:
    """Whether balanced accuracy decides. `measure` is auto, top1 or balanced."""
    present = np.asarray(counts)[np.flatnonzero(counts)]
    rare = bool(present.max() >= RARE * present.min())
    return measure == "balanced" or (measure == "auto" and rare)


def image_weights(labels: ArrayLike, balanced: bool) -> NDArray[np.float64]:
    """What each image counts for in the accuracy: (images,), summing to 1."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (
        1 / (counts[classes] * len(counts)) if balanced else np.full(len(classes), 1 / len(classes))
    )


def independent_images(weights: NDArray[np.float64], groups: ArrayLike | None) -> float:
    """How many lone images of equal weight these are worth, if a group counts as one (Kish)."""
    if groups is not None and np.size(groups):
        weights = np.bincount(np.unique(groups, return_inverse=True)[1], weights).astype(float)
    return float(weights.sum() ** 2 / (weights**2).sum())


def least_margin(
    labels: ArrayLike, groups: ArrayLike | None = None, *, balanced: bool, trainings: int
) -> float:
    """The tightest margin within which an equally good model can usually be shown to be.

    labels, groups: (images,), of the images that judge, each once however many repeats score it.
    trainings: the folds or repeats whose predictions are pooled.
    """
    images = independent_images(image_weights(labels, balanced), groups)
    return ERRORS * math.sqrt(DISAGREEMENT / images + 2 * SEED_NOISE**2 / trainings)


def default_margin(
    labels: ArrayLike, groups: ArrayLike | None = None, *, balanced: bool, trainings: int
) -> float:
    """1 point, or the least that these images resolve, to a tenth of a point."""
    least = least_margin(labels, groups, balanced=balanced, trainings=trainings)
    return min(max(round(least, 3), LEAST_MARGIN), 0.5)


def resolves(
    margin: float,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    balanced: bool,
    trainings: int,
) -> bool:
    return round(least_margin(labels, groups, balanced=balanced, trainings=trainings), 3) <= margin
