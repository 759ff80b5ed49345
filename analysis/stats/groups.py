"""Accuracies whose images come in groups, such as the frames of one patient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from analysis.errors import AnalysisError
from analysis.resolution import independent_images

Floats = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Weighted means, and how other groups would move them."""

    mean: Floats  # (methods,)
    strays: Floats  # (methods, groups): their squares sum to the variance
    size: float  # the groups, counted as if they were of equal weight

    @property
    def variance(self) -> Floats:
        return (self.strays**2).sum(axis=1)

    @property
    def pair_variance(self) -> Floats:
        """Of the row's mean less the column's."""
        return pairwise(self.strays @ self.strays.T).clip(0)

    def quantile(self, tail: float) -> float:
        return float(-special.stdtrit(max(self.size - 1, 1), tail))


def estimate(
    hits: ArrayLike, weights: ArrayLike | None = None, groups: ArrayLike | None = None
) -> Estimate:
    """hits: (methods, images). The variance is cluster-robust (Bell and McCaffrey, 2002)."""
    hits = np.asarray(hits, dtype=np.float64)
    shares = np.ones(hits.shape[1]) if weights is None else np.asarray(weights, dtype=np.float64)
    shares = shares / shares.sum()
    mean = hits @ shares
    strays = (hits - mean[:, None]) * shares
    if groups is not None:
        if np.shape(groups) != shares.shape:
            raise AnalysisError(f"groups must name one for each of the {len(shares):,} images.")
        member = np.unique(groups, return_inverse=True)[1]
        strays = np.stack([np.bincount(member, row) for row in strays])
        shares = np.bincount(member, shares).astype(float)
    strays /= np.sqrt((1 - shares).clip(1e-9))
    return Estimate(mean=mean, strays=strays, size=independent_images(shares, None))


def pairwise(covariance: Floats) -> Floats:
    """The variance of each pair's difference."""
    own = np.diag(covariance)
    return own[:, None] + own[None, :] - 2 * covariance
