"""Rank tests on a blocks x methods table, after Demšar (JMLR 7, 2006).

They assume independent blocks. Repeated splits of one data set are not: see `verdict`.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from analysis.errors import AnalysisError
from analysis.stats.bootstrap import finite
from analysis.stats.groups import Floats


@dataclass(frozen=True, kw_only=True)
class Test:
    statistic: float
    p: float


@dataclass(frozen=True, kw_only=True)
class RankTest:
    """Three or more methods get Friedman's test, two get Wilcoxon's, and one block gets none."""

    blocks: int
    alpha: float
    mean_ranks: Floats  # (methods,); 1 is the best
    critical_difference: float
    blocks_needed: int  # with fewer, no pair can differ, whatever the scores
    friedman: Test | None = None  # SciPy's, corrected for ties
    iman_davenport: Test | None = None
    friedman_uncorrected: Test | None = None  # as Demšar prints them
    iman_davenport_uncorrected: Test | None = None
    wilcoxon: Test | None = None

    def groups(self) -> list[list[int]]:
        """The longest runs of methods, best first, within one critical difference."""
        order = np.argsort(self.mean_ranks, kind="stable")
        ranks = self.mean_ranks[order]
        ends = np.searchsorted(ranks, ranks + self.critical_difference, side="right")
        return [
            order[start:end].tolist()
            for start, end in enumerate(ends)
            if end > start + 1 and (start == 0 or end > ends[start - 1])
        ]


def rank(scores: ArrayLike, *, lower_is_better: bool = False, alpha: float = 0.05) -> RankTest:
    """scores: (blocks, methods)."""
    scores = _table(scores)
    if not 0 < alpha < 1:
        raise AnalysisError(f"alpha must lie between 0 and 1, not {alpha}.")
    blocks, methods = scores.shape
    ranks = stats.rankdata(scores if lower_is_better else -scores, axis=1).mean(axis=0)
    one_block = _range_quantile(methods, alpha) * math.sqrt(methods * (methods + 1) / 12)
    tests = {}
    if methods == 2:
        needed = math.floor(math.log2(2 / alpha)) + 1
        tests = {"wilcoxon": _wilcoxon(scores)} if blocks > 1 else {}
    else:
        needed = math.floor((one_block / (methods - 1)) ** 2) + 1
        tests = _friedman(scores, ranks) if blocks > 1 else {}
    return RankTest(
        blocks=blocks,
        alpha=alpha,
        mean_ranks=ranks,
        critical_difference=one_block / math.sqrt(blocks),
        blocks_needed=needed,
        **tests,
    )


def nemenyi(scores: ArrayLike) -> Floats:
    """p for each pair: (methods, methods), from scores: (blocks, methods)."""
    import scikit_posthocs  # it loads seaborn, which the other statistics do without

    return scikit_posthocs.posthoc_nemenyi_friedman(_table(scores)).to_numpy()


def _table(scores: ArrayLike) -> Floats:
    table = finite(scores)
    if table.ndim != 2 or table.shape[1] < 2:
        raise AnalysisError("Ranking needs a blocks x methods table with at least two methods.")
    return table


@cache
def _range_quantile(methods: int, alpha: float) -> float:
    return float(stats.studentized_range.ppf(1 - alpha, methods, np.inf))


def _friedman(scores: Floats, ranks: Floats) -> dict[str, Test]:
    blocks, methods = scores.shape
    plain = 12 * blocks / (methods * (methods + 1)) * np.sum((ranks - (methods + 1) / 2) ** 2)
    corrected = stats.friedmanchisquare(*scores.T).statistic if plain > 0 else 0.0
    tests = {}
    for suffix, chi2 in (("", float(corrected)), ("_uncorrected", float(plain))):
        tests["friedman" + suffix] = Test(statistic=chi2, p=float(stats.chi2.sf(chi2, methods - 1)))
        tests["iman_davenport" + suffix] = _iman_davenport(chi2, scores)
    return tests


def _iman_davenport(chi2: float, scores: Floats) -> Test:
    blocks, methods = scores.shape
    most = blocks * (methods - 1)
    if math.isclose(chi2, most):
        # F is infinite when all blocks agree, and p is the chance that they would.
        ties = np.unique(scores[0], return_counts=True)[1]
        log_orders = math.lgamma(methods + 1) - sum(math.lgamma(tied + 1) for tied in ties)
        return Test(statistic=math.inf, p=math.exp((1 - blocks) * log_orders))
    f = (blocks - 1) * chi2 / (most - chi2)
    return Test(statistic=f, p=float(stats.f.sf(f, methods - 1, (methods - 1) * (blocks - 1))))


def _wilcoxon(scores: Floats) -> Test:
    gaps = scores[:, 0] - scores[:, 1]
    if not gaps.any():
        return Test(statistic=0.0, p=1.0)
    # Rounded, so that 0.3 - 0.2 ties with 0.2 - 0.1.
    result = stats.wilcoxon(np.round(gaps / np.abs(scores).max(), 13))
    return Test(statistic=float(result.statistic), p=float(result.pvalue))
