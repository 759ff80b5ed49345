"""Apply the statistics to a study. Everything that is printed or drawn starts from here."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from analysis import stats
from analysis.decision.candidates import Field
from analysis.decision.costs import Costs, price
from analysis.decision.evidence import Evidence, PooledHits, by_repeat, groups_of, pool
from analysis.decision.recommend import Recommendation, dropped_rivals, pareto_front, recommend
from analysis.measures import TOP, hits
from analysis.records import Goal, Sweep
from analysis.stats.groups import Floats

ALPHA = 0.05
MAX_SHOWN = 60  # candidates in one diagram or matrix


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A family of candidates that are ranked against each other."""

    name: str
    members: list[int]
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
        self.goal = self.costs.goal
        self.evidence = Evidence(self.candidates, sweep.data, goal.measure)
        self.margin = self.evidence.default_margin if goal.margin is None else goal.margin
        self.held = self.evidence.accuracy
        self.test = np.array([c.mean["top1"] for c in self.candidates])
        self.recommendation: Recommendation = recommend(
            self.evidence,
            self.costs.chosen,
            margin=self.margin,
            budget=self.goal.budget,
            dropped=dropped_rivals(sweep, field, self.evidence),
        )

    @property
    def first(self) -> int:
        """The candidate that the report is about."""
        choice = self.recommendation.choice
        return self.recommendation.best if choice is None else choice

    @property
    def choices(self) -> list[tuple[list[str], int]]:
        """What the report opens with, most accurate first: the roles of each, and who has them."""
        advice = self.recommendation
        roles = {"best": advice.best, "choice": advice.choice, "cheapest": advice.cheapest}
        held = [i for i in roles.values() if i is not None and not advice.at_chance[i]]
        return [([role for role in roles if roles[role] == i], i) for i in dict.fromkeys(held)]

    @cached_property
    def order(self) -> list[int]:
        """Most accurate on the held-out images first."""
        return np.lexsort((self.costs.chosen, -self.held.round(12))).tolist()

    @cached_property
    def featured(self) -> list[int]:
        """Every candidate, those that a reader most needs to see first."""
        named = [self.first, *(i for _, i in self.choices)]
        whole = [i for i in self.order if self.candidates[i].run.parent is None]
        front = pareto_front(self.held, self.costs.chosen)[::-1]
        return list(dict.fromkeys(named + whole + front + self.order))

    def shown(self, limit: int) -> list[int]:
        kept = set(self.featured[:limit])
        return [i for i in self.order if i in kept]

    @cached_property
    def origins(self) -> dict[int, int]:
        """For each pruned or quantised candidate, the ranked one that it was made from."""
        owner = {r.run.key: i for i, c in enumerate(self.candidates) for r in c.results}
        keys = [candidate.results[0].run.parent for candidate in self.candidates]
        return {i: owner[key] for i, key in enumerate(keys) if key in owner}

    @cached_property
    def parents(self) -> dict[int, int]:
        """The same, for the pruned alone."""
        return {i: origin for i, origin in self.origins.items() if not self.candidates[i].run.int8}

    def root(self, index: int) -> int:
        return self.root(self.origins[index]) if index in self.origins else index

    def control(self, index: int) -> int | None:
        """The candidate that had the same fine-tuning, with nothing pruned."""
        wanted = (self.root(index), self.candidates[index].run.finetune_epochs, 0, "")
        runs = ((i, self.candidates[i].run) for i in self.parents)
        alike = (
            i for i, r in runs if (self.root(i), r.finetune_epochs, r.ratio, r.budget) == wanted
        )
        return next(alike, None)

    @property
    def reference(self) -> int | None:
        """What the choice is measured against: the best, or what it was made from if it is that."""
        choice, best = self.recommendation.choice, self.recommendation.best
        others = (best, self.control(best), self.root(best))
        return next((i for i in others if i not in (choice, None)), None)

    @cached_property
    def differences(self) -> stats.Differences:
        """On the test images. Every table takes its verdicts from here."""
        scored, data = by_repeat(self.candidates, "test"), self.sweep.data
        rows = [each[0].rows for each in scored]
        if all(np.array_equal(each, rows[0]) for each in rows):
            right = np.array([[hits(predictions) for predictions in each] for each in scored])
            groups = groups_of(rows[0], data)
            if self.repeats == 1:
                return stats.one_repeat(right[0], groups)
            return stats.shared_images(right, groups)
        return stats.redrawn_images(
            self._test_scores,
            test_images=fmean(map(len, rows)),
            train_images=fmean(r.evaluated.train_images for r in self.candidates[0].results),
        )

    @cached_property
    def differs_from_best(self) -> NDArray[np.bool_]:
        return self.differences.holm_p[self.recommendation.best] < ALPHA

    @cached_property
    def everyone(self) -> Comparison:
        return self._compare("all candidates", list(range(len(self.candidates))))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The architectures, as papers compare them, and then every candidate."""
        unpruned = [i for i, candidate in enumerate(self.candidates) if not candidate.run.parent]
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
        return Comparison(name=name, members=members, scores=scores)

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
        pools = {k: self._pooled(k) for k in ks}
        return {
            k: stats.over_images(each.right, tested=each.tested, groups=each.groups)
            for k, each in pools.items()
        }

    @cached_property
    def behind_best(self) -> stats.Interval:
        """Test accuracy less the best's, on the same resampled images."""
        test, best = self.tested, self.recommendation.best
        gap = stats.paired_over_images(
            test.right, test.right[best], tested=test.tested, groups=test.groups
        )
        gap.low[best] = gap.high[best] = 0
        return gap

    @cached_property
    def tested(self) -> PooledHits:
        return self._pooled(1)

    def _pooled(self, k: int) -> PooledHits:
        return pool(by_repeat(self.candidates, "test"), self.sweep.data, k)
