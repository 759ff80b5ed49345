"""From a spec to stages with content keys.

Some keys wait for a result: splits for decoding, pruning for each model's best setting on
validation, timing for the pruned shapes. So a plan is a function of the spec and the store, drawn
again after each phase. Until a result is there, a placeholder or the first setting stands in.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from statistics import fmean

from sweeps.planning.data import Data
from sweeps.planning.rows import Cell, Lineage
from sweeps.planning.variants import Entrant
from sweeps.spec.schema import Spec
from sweeps.store.keys import Stage
from sweeps.store.store import Store


@dataclass(frozen=True, kw_only=True)
class Plan:
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def draw(spec: Spec, data: Data, entrants: list[Entrant], store: Store, hardware: str) -> Plan:
    lineage = partial(Lineage, spec=spec, data=data, store=store, hardware=hardware)
    cells: list[Cell] = []
    notes: list[str] = []
    for entrant in entrants:
        settings = [
            [
                lineage(entrant=entrant, size=size, point=point, repeat=n)
                for n in range(spec.repeats)
            ]
            for size, point in product(spec.data.sizes, spec.train.points())
        ]
        best = max(settings, key=lambda repeats: _standing(repeats, store))
        cells += [each.trained for each in best]
        for loser in (each for repeats in settings if repeats is not best for each in repeats):
            cells.append(replace(loser.trained, run=replace(loser.trained.run, ranked=False)))
        if spec.prune and best[0].facts:
            notes += _unprunable(best[0])
            if best[0].facts["prunable"]:
                cells += [cell for each in best for cell in each.pruned(spec.prune)]
    # Settings that change nothing, such as Adam's momentum, give one key and so one row.
    distinct: dict[str, Cell] = {}
    for cell in cells:
        distinct.setdefault(cell.run.key, cell)
    return Plan(cells=list(distinct.values()), notes=notes)


def stages_of(cells: Iterable[Cell]) -> list[Stage]:
    """Every stage that the cells need, once, each after those that it needs."""
    found: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found:
            for need in stage.needs:
                visit(need)
            found[stage.key] = stage

    for cell in cells:
        visit(cell.evaluate)
        visit(cell.time)
    return list(found.values())


def _standing(repeats: list[Lineage], store: Store) -> tuple[int, float]:
    """A setting that failed in some repeat loses to any that did not."""
    done = filter(None, (store.find(each.trained.evaluate) for each in repeats))
    scores = [manifest.result["val_top1"] for manifest in done]
    return len(scores), fmean(scores or [0])


def _unprunable(lineage: Lineage) -> list[str]:
    label, layers = lineage.entrant.label, defaultdict(list)
    for layer, reason in lineage.facts["skipped"].items():
        layers[reason].append(layer)
    notes = [f"{label}: not pruned: {', '.join(names)} ({why})." for why, names in layers.items()]
    if not lineage.facts["prunable"]:
        kind = lineage.entrant.inspections[lineage.size].layers
        which = "layer" if kind == "all" else f"{kind} layer"
        notes.append(f"{label} stays unpruned: it has no hidden {which} that can lose units.")
    return notes
