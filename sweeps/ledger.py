"""Where a sweep stands: its plan, what the store has of it, and what has failed."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from sweeps import machine
from sweeps.errors import SweepError
from sweeps.execution.side_process import Aside
from sweeps.home import Home
from sweeps.planning.data import Data
from sweeps.planning.plan import Plan, draw, stages_of
from sweeps.planning.rows import Cell
from sweeps.planning.variants import entrants
from sweeps.spec.schema import Spec
from sweeps.stages import Inspect, Weights
from sweeps.store.keys import Stage
from sweeps.work import explain
from sweeps.work.context import Context

S = TypeVar("S", bound=Stage)
KINDS = ("weights", "shards", "features", "train", "score", "prune", "evaluate", "time")


class Ledger:
    def __init__(self, spec: Spec, home: Home, log: Path | None) -> None:
        for name, value in machine.ALLOCATOR.items():
            os.environ.setdefault(name, value)
        self.spec, self.store = spec, home.store()
        self.data = Data(spec, self.store, home.cache)
        self.entrants = entrants(spec, len(self.data.catalogue.classes))
        self.aside = Aside(log)
        self.plan = Plan()
        self.stages: list[Stage] = []
        self.failures: dict[str, str] = {}  # by the key of the stage that failed
        self._broken: dict[tuple[str, int], str] = {}  # by model and size
        self._done: set[str] = set()
        self._planned: Counter[str] = Counter()  # stages, by kind
        self._finished: Counter[str] = Counter()

    @property
    def inspections(self) -> list[Inspect]:
        return [each for entrant in self.entrants for each in entrant.inspections.values()]

    @property
    def weights(self) -> list[Weights]:
        return [entrant.weights for entrant in self.entrants if entrant.weights]

    def inspect(self) -> None:
        """Builds each model once. A fault in the spec is raised; a broken model fails its runs."""
        for stage in self.missing(self.inspections):
            error = self.aside.run(stage, Context(store=self.store))
            if isinstance(error, ValueError):
                raise error
            if error:
                self._broken[stage.title, stage.net.size] = explain(error)
        if len(self._broken) == len(self.inspections):
            causes = {f"{model}: {cause}" for (model, _), cause in self._broken.items()}
            raise SweepError("\n".join(sorted(causes)))

    def fetch_weights(self) -> None:
        for stage in self.missing(self.weights):
            if error := self.aside.run(stage, Context(store=self.store)):
                raise SweepError(f"{stage.title}: {explain(error)}")

    def replan(self, hardware: str) -> None:
        with self.store.snapshot():
            self.plan = draw(self.spec, self.data, self.entrants, self.store, hardware)
            self.stages = stages_of(self.plan.cells)
            self._done = {stage.key for stage in self.stages if self.store.find(stage)}
        self._planned = Counter(stage.kind for stage in self.stages)
        self._finished = Counter(stage.kind for stage in self.stages if stage.key in self._done)
        for cell in self.plan.cells:
            if cause := self._broken.get((cell.run.model, cell.evaluate.model.start.net.size)):
                self.failures[cell.evaluate.model.key] = cause

    def missing(self, stages: Iterable[S]) -> list[S]:
        return list({s.key: s for s in stages if not self.store.find(s)}.values())

    def todo(self, stage: Stage) -> bool:
        return stage.key not in self._done and not self.failure(stage)

    def note(self, stage: Stage) -> None:
        """Takes note of a stage that may just have been committed."""
        if stage.key not in self._done and self.store.find(stage):
            self._done.add(stage.key)
            self._finished[stage.kind] += 1

    def failure(self, stage: Stage) -> str | None:
        """Why the stage, or one that it waits for, failed."""
        if stage.key in self.failures:
            return self.failures[stage.key]
        if stage.key in self._done or not self.failures:
            return None
        return next(filter(None, map(self.failure, stage.needs)), None)

    def cause(self, cell: Cell) -> str | None:
        return self.failure(cell.evaluate) or self.failure(cell.time)

    def counts(self) -> dict[str, tuple[int, int]]:
        """Stages done and in all, by kind."""
        planned = self._planned
        return {kind: (self._finished[kind], planned[kind]) for kind in KINDS if planned[kind]}
