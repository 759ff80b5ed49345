"""The plan of a sweep that names its models: every combination of its settings.

Some keys wait for a result: pruning and teaching for a model's best setting on validation, timing
for the pruned shapes. Until a result is there a placeholder stands in, and the stages that follow
from it are shown, not run.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from statistics import fmean

from ace_ray.wording import suggestion
from sweeps.errors import SweepError
from sweeps.planning.judging import Judging, score_of
from sweeps.planning.lineage import Lineage, Point, with_folds
from sweeps.planning.rows import Ended, Plan, ResultRow
from sweeps.planning.variants import Variant
from sweeps.spec.schema import Spec

Setting = list[Lineage]  # its repeats


@dataclass(kw_only=True)
class GridPlanner:
    spec: Spec
    lineage: Callable[..., Lineage]
    judging: Judging
    ended: Ended
    plan: Plan = field(default_factory=Plan)
    _teachers: dict[str, Lineage] = field(default_factory=dict)  # each variant at its best
    _undecided: set[str] = field(default_factory=set)  # variants whose best is not known yet

    def draw(self, variants: list[Variant]) -> Plan:
        contests = {each.label: self._contest(each) for each in self._teachers_first(variants)}
        tuned_by = set(self.spec.prune.finetune.teacher if self.spec.prune else [])
        for variant in variants:
            settled = not self._undecided & {variant.label, *tuned_by}
            for best, *losers in contests[variant.label]:
                if self.spec.prune:
                    self.plan.notes += _unprunable(best[0])
                first = with_folds(best[0], self._family) if self.judging.in_folds else None
                self.plan.add(first or self._family(best[0]), settled)
                self.plan.add([row for each in best[1:] for row in self._family(each)], settled)
                lost = (each.trained for setting in losers for each in setting)
                self.plan.rows += [replace(r, run=replace(r.run, ranked=False)) for r in lost]
        # Settings that change nothing, such as Adam's momentum, give one key and so one row.
        distinct: dict[str, ResultRow] = {}
        for row in self.plan.rows:
            distinct.setdefault(row.run.key, row)
        models = [variant.label for variant in variants]
        rows = sorted(distinct.values(), key=lambda row: _place(row, models))
        return replace(self.plan, rows=rows, notes=list(dict.fromkeys(self.plan.notes)))

    def _contest(self, variant: Variant) -> list[list[Setting]]:
        """For each size, its training settings from the best on validation down."""
        points = _points(variant)
        sizes = [
            [self._setting(variant, size, point) for point in points]
            for size in variant.inspections
        ]
        rows = [each.trained for settings in sizes for setting in settings for each in setting]
        if self._undecided & {point["teacher"] for point in points}:
            self._undecided.add(variant.label)
        else:
            self.plan.settled += [stage for row in rows for stage in row.stages]
            contested = len(rows) > self.spec.repeats
            if contested and self.plan.waits_for((row.evaluate for row in rows), self.ended):
                self._undecided.add(variant.label)
        ranked = [sorted(settings, key=self._standing, reverse=True) for settings in sizes]
        self._teachers[variant.label] = max((each[0] for each in ranked), key=self._standing)[0]
        return ranked

    def _setting(self, variant: Variant, size: int, point: Point) -> Setting:
        fixed = {"variant": variant, "size": size, "point": point, "teachers": self._teachers}
        return [self.lineage(repeat=n, **fixed) for n in range(self.spec.repeats)]

    def _standing(self, setting: Setting) -> tuple[int, float]:
        """A setting that failed in some repeat loses to any that did not."""
        store, balanced = setting[0].store, self.judging.balanced
        done = filter(store.find, (each.trained.evaluate for each in setting))
        scores = [
            score_of(s.predictions(store)["val"], balanced)
            if balanced
            else s.result(store).val_top1
            for s in done
        ]
        return len(scores), fmean(scores or [0])

    def _family(self, lineage: Lineage) -> list[ResultRow]:
        rows = [lineage.trained]
        if self.spec.prune and lineage.facts.prunable:
            rows += lineage.pruned(self.spec.prune)
        return rows + [lineage.quantized(row) for row in rows if True in (self.spec.quantize or [])]

    def _teachers_first(self, variants: list[Variant]) -> list[Variant]:
        by_label = {variant.label: variant for variant in variants}
        named = {v.label: {p["teacher"] for p in _points(v)} - {None} for v in variants}
        tuned_by = self.spec.prune.finetune.teacher if self.spec.prune else []
        for label in set(filter(None, tuned_by)).union(*named.values()) - by_label.keys():
            raise SweepError(f"teacher: no model is called {label}. {suggestion(label, by_label)}")
        try:
            return [by_label[label] for label in TopologicalSorter(named).static_order()]
        except CycleError as error:
            raise SweepError(f"teacher: {' teaches '.join(error.args[1])}, in a circle") from None


def _points(variant: Variant) -> list[Point]:
    """The teacher that a sweep names for all its models does not teach itself."""
    points = variant.train.points()
    return [p | {"teacher": None} if p["teacher"] == variant.label else p for p in points]


def _place(row: ResultRow, models: list[str]) -> tuple[int, bool, bool, bool]:
    """A parent comes before what is made from it."""
    run = row.run
    return models.index(run.model), run.int8, bool(run.parent), not run.ranked


def _unprunable(lineage: Lineage) -> list[str]:
    label, layers = lineage.variant.label, defaultdict(list)
    for layer, reason in lineage.facts.skipped.items():
        layers[reason].append(layer)
    notes = [f"{label}: not pruned: {', '.join(names)} ({why})." for why, names in layers.items()]
    if lineage.facts.pass_seconds and not lineage.facts.prunable:
        kind = lineage.variant.inspections[lineage.size].layers
        which = "layer" if kind == "all" else f"{kind} layer"
        notes.append(f"{label} stays unpruned: it has no hidden {which} that can lose units.")
    return notes
