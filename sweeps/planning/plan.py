"""From a spec to stages with content keys.

Some keys wait for a result: splits for decoding, pruning for each model's best setting on
validation, timing for the pruned shapes. So a plan is a function of the spec and the store. Until
a result is there a placeholder stands in, and the stages that follow from it are shown, not run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from statistics import fmean

from sweeps.planning.data import SweepData
from sweeps.planning.rows import Lineage, ResultRow
from sweeps.planning.variants import Variant
from sweeps.spec.schema import Spec
from sweeps.stages.base import Stage
from sweeps.store.store import Store


@dataclass(kw_only=True)
class Plan:
    rows: list[ResultRow] = field(default_factory=list)
    settled: list[Stage] = field(default_factory=list)  # what may run, with all that it needs
    awaited: list[list[Stage]] = field(default_factory=list)  # once one list ends, draw again
    notes: list[str] = field(default_factory=list)

    def add(self, rows: list[ResultRow], settled: bool) -> None:
        self.rows += rows
        if settled:
            self.settled += [stage for row in rows for stage in row.stages]


def draw(
    spec: Spec,
    data: SweepData,
    variants: list[Variant],
    store: Store,
    hardware: str,
    ended: Callable[[Stage], bool],
) -> Plan:
    lineage = partial(Lineage, spec=spec, data=data, store=store, hardware=hardware)
    plan = Plan(settled=list(data.tables.values()))
    for variant in variants:
        settings = [
            [
                lineage(variant=variant, size=size, point=point, repeat=n)
                for n in range(spec.repeats)
            ]
            for size, point in product(spec.data.sizes, spec.train.points())
        ]
        best = max(settings, key=lambda repeats: _standing(repeats, store))
        losers = [each.trained for repeats in settings if repeats is not best for each in repeats]
        rows = [each.trained for each in best]
        rows += [replace(row, run=replace(row.run, ranked=False)) for row in losers]
        plan.add(rows, settled=bool(data.decoded))
        if waiting := [row.evaluate for row in rows if losers and not ended(row.evaluate)]:
            plan.awaited.append(list(waiting))
        if spec.prune and store.find(variant.inspections[best[0].size]):
            plan.notes += _unprunable(best[0])
            if best[0].facts.prunable:
                pruned = [row for each in best for row in each.pruned(spec.prune)]
                plan.add(pruned, settled=bool(data.decoded) and not waiting)
    # Settings that change nothing, such as Adam's momentum, give one key and so one row.
    distinct: dict[str, ResultRow] = {}
    for row in plan.rows:
        distinct.setdefault(row.run.key, row)
    return replace(plan, rows=list(distinct.values()))


def with_needs(stages: Iterable[Stage]) -> list[Stage]:
    """The stages and all that they need, once, each after those that it needs."""
    found: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found:
            for need in stage.needs:
                visit(need)
            found[stage.key] = stage

    for stage in stages:
        visit(stage)
    return list(found.values())


def _standing(repeats: list[Lineage], store: Store) -> tuple[int, float]:
    """A setting that failed in some repeat loses to any that did not."""
    done = filter(store.find, (each.trained.evaluate for each in repeats))
    scores = [stage.result(store).val_top1 for stage in done]
    return len(scores), fmean(scores or [0])


def _unprunable(lineage: Lineage) -> list[str]:
    label, layers = lineage.variant.label, defaultdict(list)
    for layer, reason in lineage.facts.skipped.items():
        layers[reason].append(layer)
    notes = [f"{label}: not pruned: {', '.join(names)} ({why})." for why, names in layers.items()]
    if not lineage.facts.prunable:
        kind = lineage.variant.inspections[lineage.size].layers
        which = "layer" if kind == "all" else f"{kind} layer"
        notes.append(f"{label} stays unpruned: it has no hidden {which} that can lose units.")
    return notes
