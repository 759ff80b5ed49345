"""The predictions that choose a model. None of them is a prediction on a test image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from analysis import resolution
from analysis.decision.candidates import Candidate
from analysis.measures import hits
from analysis.records import DataRecord, Predictions
from analysis.stats.groups import Floats, estimate


@dataclass(frozen=True, kw_only=True)
class PooledHits:
    """Every candidate on the same images, each image once however many repeats scored it."""

    rows: NDArray[np.int64]  # (images,)
    labels: NDArray[np.int64]
    groups: NDArray[np.int64] | None  # None if every image is alone
    right: NDArray[np.uint16]  # (candidates, images): in how many repeats
    tested: NDArray[np.int64]  # (images,): of how many

    @property
    def hits(self) -> Floats:
        return self.right / self.tested


def pool(repeats: list[list[Predictions]], data: DataRecord, k: int = 1) -> PooledHits:
    """repeats: for each, the predictions of every candidate."""
    firsts = [each[0] for each in repeats]
    rows, first, tested = np.unique(
        np.concatenate([each.rows for each in firsts]), return_index=True, return_counts=True
    )
    right = np.zeros((len(repeats[0]), len(rows)), dtype=np.uint16)
    for each in repeats:
        right[:, np.searchsorted(rows, each[0].rows)] += np.stack([hits(p, k) for p in each])
    labels = np.concatenate([each.labels for each in firsts]).astype(np.int64)[first]
    return PooledHits(
        rows=rows, labels=labels, groups=groups_of(rows, data), right=right, tested=tested
    )


def groups_of(rows: NDArray[np.int64], data: DataRecord) -> NDArray[np.int64] | None:
    groups = np.asarray(data.units)[rows] if data.units else rows
    return groups if len(np.unique(groups)) < len(rows) else None


def by_repeat(candidates: list[Candidate], split: str) -> list[list[Predictions]]:
    repeats = zip(*(candidate.results for candidate in candidates), strict=True)
    return [[getattr(result.evaluated, split) for result in results] for results in repeats]


class Evidence:
    """From cross-validation where every candidate has it, and otherwise from validation."""

    def __init__(self, candidates: list[Candidate], data: DataRecord, measure: str) -> None:
        folded = [candidate.held_out for candidate in candidates if candidate.held_out]
        self.folded = len(folded) == len(candidates) and all(
            np.array_equal(each.rows, folded[0].rows) for each in folded
        )
        validation = by_repeat(candidates, "val")
        self.images = pool([folded] if self.folded else validation, data)
        self.trainings = resolution.FOLDS if self.folded else len(validation)
        self.balanced = resolution.uses_balanced(measure, data.counts)
        self.weights = resolution.image_weights(self.images.labels, self.balanced)
        self.hits = self.images.hits
        self.accuracy = self.hits @ self.weights
        self._unsteady = self._unsteadiness(validation)

    def seed_variance(self, margin: float) -> Floats:
        """Of the row's gap to the column. A column that trails by over `margin` counts as steady.

        Otherwise one candidate that collapses in some repeats might always be the best.
        """
        contends = self.accuracy >= self.accuracy.max() - margin
        return np.maximum(2 * resolution.SEED_NOISE**2, self._unsteady * contends) / self.trainings

    @property
    def default_margin(self) -> float:
        return resolution.default_margin(
            self.images.labels, self.images.groups, balanced=self.balanced, trainings=self.trainings
        )

    def recall(self, index: int) -> Floats:
        """Of each class; NaN for one that has no image here."""
        images = np.bincount(self.images.labels)
        return np.bincount(self.images.labels, self.hits[index]) / np.where(images, images, np.nan)

    def _unsteadiness(self, validation: list[list[Predictions]]) -> Floats | float:
        """The variance of a pair's gap over repeats that other images cannot account for."""
        if (freedom := len(validation) - 1) == 0:
            return 0.0
        gaps, by_images = [], []
        for each in validation:
            weights = resolution.image_weights(each[0].labels, self.balanced)
            found = estimate([hits(predictions) for predictions in each], weights)
            gaps.append(found.mean[:, None] - found.mean)
            by_images.append(found.pair_variance)
        luck = special.chdtri(freedom, 0.1) / freedom
        return np.var(gaps, axis=0, ddof=1) - luck * np.mean(by_images, axis=0)
