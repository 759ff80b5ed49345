"""Apply the statistics to a study. Everything that is printed or drawn starts from here."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from analysis import stats
from analysis.decision.candidates import Candidate, Field
from analysis.decision.costs import Costs, price
from analysis.decision.recommend import Recommendation, pareto_front, recommend
from analysis.measures import TOP, hits
from analysis.records import Goal, Predictions, Sweep
from analysis.stats.bootstrap import Floats

ALPHA = 0.05
MAX_SHOWN = 60  # candidates in one diagram or matrix


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A family of candidates that are tested against each other on the test images."""

    name: str
    members: list[int]
    differences: stats.Differences
    scores: dict[str, Floats]  # by measure: (repeats, members)

    @property
    def slug(self) -> str:
        return self.name.split()[0]

    @cached_property
    def rankings(self) -> dict[str, stats.RankTest]:
        return {
            measure: stats.rank(scores, lower_is_better=measure == "latency", alpha=ALPHA)
            for measure, scores in self.scores.items()
        }


class Findings:
    """Of a field with at least one ranked candidate. Arrays follow the order of `candidates`."""

    def __init__(
        self, sweep: Sweep, field: Field, goal: Goal, device: dict[str, float] | None = None
    ) -> None:
        self.sweep, self.field, self.candidates = sweep, field, field.ranked
        self.repeats = len(field.repeats)
        self.costs: Costs = price(self.candidates, goal, device)
        self.goal = replace(self.costs.goal, margin=0.01 if goal.margin is None else goal.margin)
        self.val = np.array([c.mean["val_top1"] for c in self.candidates])
        self.test = np.array([c.mean["top1"] for c in self.candidates])
        self.val_differences = _differences(self.candidates, "val", sweep.data.val_redrawn)
        self.recommendation: Recommendation = recommend(
            self.val,
            self.costs.chosen,
            self.val_differences,
            margin=self.goal.margin,
            budget=self.goal.budget,
        )

    @cached_property
    def order(self) -> list[int]:
        """Most accurate on validation first."""
        return np.lexsort((self.costs.chosen, -self.val.round(12))).tolist()

    @cached_property
    def featured(self) -> list[int]:
        """Every candidate, those that a reader most needs to see first."""
        advice = self.recommendation
        named = [i for i in (advice.choice, advice.best, advice.hopeful) if i is not None]
        unpruned = [i for i in self.order if not self.candidates[i].pruned]
        front = pareto_front(self.val, self.costs.chosen)[::-1]
        return list(dict.fromkeys(named + unpruned + front + self.order))

    def shown(self, limit: int) -> list[int]:
        kept = set(self.featured[:limit])
        return [i for i in self.order if i in kept]

    @cached_property
    def parents(self) -> dict[int, int]:
        """For each pruned candidate, the ranked one that it was cut from."""
        owner = {r.run.key: i for i, c in enumerate(self.candidates) for r in c.results}
        keys = [candidate.results[0].run.parent for candidate in self.candidates]
        return {i: owner[key] for i, key in enumerate(keys) if key in owner}

    @property
    def reference(self) -> int | None:
        """What the choice is measured against: the best model before any pruning."""
        choice, best = self.recommendation.choice, self.recommendation.best
        unpruned = self.parents.get(best, best)
        return next((i for i in (unpruned, best) if i != choice), None)

    @cached_property
    def differs_from_best(self) -> NDArray[np.bool_]:
        """On test. Validation picked the best, so Holm's correction covers its pairs alone."""
        best = self.recommendation.best
        adjusted = stats.holm(np.delete(self.everyone.differences.p[best], best))
        return np.insert(adjusted < ALPHA, best, False)

    @cached_property
    def everyone(self) -> Comparison:
        return self._compare("all candidates", list(range(len(self.candidates))))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The architectures, as papers compare them, and then every candidate."""
        unpruned = [i for i, candidate in enumerate(self.candidates) if not candidate.pruned]
        if len(self.candidates) < 2:
            return []
        if 2 <= len(unpruned) < len(self.candidates):
            return [self._compare("unpruned models", unpruned), self.everyone]
        return [self.everyone]

    def _compare(self, name: str, members: list[int]) -> Comparison:
        scores = {"accuracy": self._test_scores[:, members]}
        for measure, table in self.costs.timings.items():
            # One timing that every repeat shares is one block, not several.
            scores[measure] = table[:1, members] if (table == table[0]).all() else table[:, members]
        group = [self.candidates[i] for i in members]
        differences = _differences(group, "test", self.sweep.data.resplit)
        return Comparison(name=name, members=members, differences=differences, scores=scores)

    @cached_property
    def _test_scores(self) -> Floats:
        return np.transpose([[r.measures["top1"] for r in c.results] for c in self.candidates])

    @cached_property
    def over_repeats(self) -> stats.Interval | None:
        if self.repeats < 2:
            return None
        images = len(self.candidates[0].results[0].evaluated.test.rows)
        mean, low, high = stats.over_repeats(self._test_scores, step=1 / images)
        return stats.Interval(mean, low.clip(0, 1), high.clip(0, 1))

    @cached_property
    def over_images(self) -> dict[int, stats.Interval]:
        """Top-k accuracy by k, short of the number of classes, where it is always 1."""
        ks = [k for k in TOP if k == 1 or k < len(self.sweep.data.classes)]
        pooled = {k: self._pooled(k) for k in ks}
        return {k: stats.over_images(right, tested=tested) for k, (right, tested) in pooled.items()}

    @cached_property
    def behind_best(self) -> stats.Interval:
        """Test accuracy less the best's, on the same resampled images."""
        right, tested = self._pooled(1)
        best = self.recommendation.best
        gap = stats.paired_over_images(right, right[best], tested=tested)
        gap.low[best] = gap.high[best] = 0
        return gap

    def _pooled(self, k: int) -> tuple[NDArray[np.uint16], NDArray[np.int64]]:
        """For each test image: in how many repeats each candidate got it right, and it was seen."""
        splits = [result.evaluated.test.rows for result in self.candidates[0].results]
        rows, tested = np.unique(np.concatenate(splits), return_counts=True)
        right = np.zeros((len(self.candidates), len(rows)), dtype=np.uint16)
        for repeat, split in enumerate(splits):
            right[:, np.searchsorted(rows, split)] += _hits(self.candidates, repeat, "test", k)
        return right, tested


def _hits(candidates: list[Candidate], repeat: int, split: str, k: int = 1) -> NDArray[np.bool_]:
    return np.stack([hits(getattr(c.results[repeat].evaluated, split), k) for c in candidates])


def _differences(candidates: list[Candidate], split: str, redrawn: bool) -> stats.Differences:
    outcomes = [result.evaluated for result in candidates[0].results]
    scored: list[Predictions] = [getattr(outcome, split) for outcome in outcomes]
    train = fmean(outcome.train_images for outcome in outcomes)
    right = [_hits(candidates, repeat, split) for repeat in range(len(outcomes))]
    if len(right) == 1:
        return stats.one_repeat(right[0], train_images=train if redrawn else np.inf)
    if all(np.array_equal(predictions.rows, scored[0].rows) for predictions in scored):
        return stats.shared_images(right)
    return stats.redrawn_images(
        [repeat.mean(axis=1) for repeat in right],
        test_images=fmean(len(predictions.rows) for predictions in scored),
        train_images=train,
    )
