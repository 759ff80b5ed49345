"""Where a sweep stands: its plan, what the store has of it, what has failed and what is ready."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from sweeps.planning.data import SweepData
from sweeps.planning.grid import GridPlanner
from sweeps.planning.judging import Judging, judging_of
from sweeps.planning.lineage import Lineage
from sweeps.planning.rows import Plan, with_needs
from sweeps.planning.search.designs import Workshop
from sweeps.planning.search.rounds import SearchPlanner
from sweeps.planning.search.space import Space
from sweeps.planning.variants import Variant, variants
from sweeps.spec.schema import Spec
from sweeps.stages.base import Place, Stage
from sweeps.stages.kinds import KINDS
from sweeps.stages.weights import seen_by
from sweeps.store.store import Store

SEARCH_WIDTH = 6  # the trials that a round of a search has, roughly

Job = list[Stage]  # a ready stage, and those that follow it in one trial


class SweepState:
    def __init__(self, spec: Spec, store: Store, cache: Path) -> None:
        self.spec, self.store = spec, store
        self.data = SweepData(spec, store, cache)
        self._space = None if spec.models else Space(spec, self.data)
        self.variants = self.current_variants()
        self.plan = Plan()
        self.stages: list[Stage] = []
        self.failures: dict[str, str] = {}  # by the key of the stage that failed
        self.broken: dict[tuple[str, int], str] = {}  # why, by model and size
        self._waiting: list[Stage] = []  # settled, and not yet ended
        self._done: set[str] = set()
        self._planned: Counter[str] = Counter()  # stages, by kind
        self._finished: Counter[str] = Counter()

    def current_variants(self) -> list[Variant]:
        models = self._space.models if self._space else self.spec.models
        found = variants(self.spec, self.data.catalogue.classes, self.store, models)
        for size in {size for variant in found for size in variant.inspections}:
            self.data.table(size)  # any of them may be the one that is decoded
        return found

    @property
    def judging(self) -> Judging:
        return judging_of(self.spec, self.data)

    def replan(self, hardware: str) -> None:
        with self.store.snapshot():
            self.plan = self._draw(hardware)
            shown = (stage for row in self.plan.rows for stage in row.stages)
            self.stages = with_needs([*shown, *self.plan.settled])
            self._done = {stage.key for stage in self.stages if self.store.find(stage)}
        self._waiting = with_needs(self.plan.settled)
        if not self.data.decoded:  # the keys that follow from the splits are placeholders
            self._waiting = [stage for stage in self.stages if stage.PLACE is Place.DRIVER]
        self._planned = Counter(stage.KIND for stage in self.stages)
        self._finished = Counter(stage.KIND for stage in self.stages if stage.key in self._done)
        for row in self.plan.rows:
            if cause := self.broken.get((row.run.model, row.evaluate.model.origin.net.size)):
                self.failures[row.evaluate.model.key] = cause

    def _draw(self, hardware: str) -> Plan:
        spec, data, store = self.spec, self.data, self.store
        started = {each.label: each.weights for each in self.variants if each.weights}
        data.start_from({name: seen_by(stage, store) or None for name, stage in started.items()})
        lineage = partial(Lineage, spec=spec, data=data, store=store, hardware=hardware)
        if not self._space:
            grid = GridPlanner(spec=spec, lineage=lineage, judging=self.judging, ended=self.ended)
            return grid.draw(self.variants)
        by_name = {variant.label: variant for variant in self.variants}
        workshop = Workshop(space=self._space, variants=by_name, lineage_of=lineage)
        search = SearchPlanner(
            workshop=workshop, store=store, judging=self.judging, ended=self.ended
        )
        return search.draw()

    @property
    def outdated(self) -> bool:
        """Whether a result has come that the plan was waiting for."""
        return any(not any(map(self.todo, stages)) for stages in self.plan.awaited)

    @property
    def needs_ray(self) -> bool:
        return any(stage.PLACE is Place.TRIAL and self.todo(stage) for stage in self.stages)

    def ready(self, place: Place) -> list[Job]:
        """The longest first, so that none is left to run alone at the end."""
        self._waiting = list(filter(self.todo, self._waiting))
        jobs: dict[str, Job] = {}
        for stage in (stage for stage in self._waiting if stage.PLACE is place):
            missing = {need.key for need in stage.needs} - self._done
            if not missing:
                jobs[stage.key] = [stage]
            elif stage.FOLLOWS and len(missing) == 1:
                jobs.get(missing.pop(), []).append(stage)
        return sorted(jobs.values(), key=lambda job: (-sum(s.seconds for s in job), job[0].subject))

    def renew(self, stages: Iterable[Stage]) -> bool:
        """Forgets the results that no longer stand, and says whether there were any."""
        old = [s for s in stages if self.store.find(s) and not s.stands(s.result(self.store))]
        for stage in old:
            self.store.forget(stage)
        return bool(old)

    def todo(self, stage: Stage) -> bool:
        return stage.key not in self._done and not self.failure(stage)

    def ended(self, stage: Stage) -> bool:
        return bool(self.store.find(stage) or self.failure(stage))

    def note(self, stage: Stage, failure: str | None) -> str | None:
        """Takes note of a stage that has ended, and returns why it is not done, if it is not."""
        if not failure and self.store.wait_for(stage):
            self._finished[stage.KIND] += stage.key not in self._done
            self._done.add(stage.key)
            return None
        self.failures[stage.key] = failure or f"its output is not in the store {self.store.uri}"
        return self.failures[stage.key]

    def failure(self, stage: Stage) -> str | None:
        """Why the stage, or one that it waits for, failed."""
        if stage.key in self.failures:
            return self.failures[stage.key]
        if stage.key in self._done or not self.failures:
            return None
        return next(filter(None, map(self.failure, stage.needs)), None)

    def unfinished(self) -> dict[str, str]:
        """Why each run that lacks a stage does, by its title."""
        shown = (stage for row in self.plan.rows for stage in row.stages)
        lacking = (stage for stage in shown if not self.store.find(stage))
        return {stage.title: self.failure(stage) or "it did not run" for stage in lacking}

    def cohort_size(self, stage: Stage) -> int:
        """It counts stages that are done too, so that a resumed run has the same threads."""
        return SEARCH_WIDTH if self._space else max(self._planned[stage.cohort], 1)

    def counts(self) -> dict[str, tuple[int, int]]:
        """Stages done and in all, by kind."""
        planned = self._planned
        return {kind: (self._finished[kind], planned[kind]) for kind in KINDS if planned[kind]}
