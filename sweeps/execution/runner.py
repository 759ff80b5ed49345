"""Runs a sweep, phase by phase. The store says what is missing, and Ray where and when it runs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from analysis.records import Goal, Sweep
from sweeps import machine
from sweeps.execution.progress import Progress, displayed
from sweeps.execution.recording import Recorder
from sweeps.home import Home
from sweeps.ledger import Ledger
from sweeps.planning.plan import stages_of
from sweeps.planning.rows import Cell
from sweeps.spec.loading import to_yaml
from sweeps.spec.schema import Spec
from sweeps.stages import Features, Prune, Score, Shards, Time, Train
from sweeps.store import references
from sweeps.store.keys import Stage
from sweeps.work import explain
from sweeps.work.context import Context

if TYPE_CHECKING:
    from analysis.report.summary import Summary
    from sweeps.execution.ray.cluster import Cluster

LOG = "ray.log"
STAGE_WORK = 2e10  # the fixed cost of a stage, in multiply-adds that take as long


@dataclass(frozen=True, kw_only=True)
class Finished:
    summary: "Summary"
    failures: dict[str, str]  # run: cause
    performed: int  # stages that were not in the store


def run(spec: Spec, home: Home, address: str | None = None) -> Finished:
    waiting = f"Waiting for another run of {spec.name} in this home to end."
    log = home.folder(spec.name) / LOG
    with home.alone(spec.name, lambda: print(waiting, flush=True)), displayed(log) as progress:
        ledger = Ledger(spec, home, log)
        with closing(ledger.aside), references.running(home, ledger):
            return Runner(ledger, home, address, progress).run()


class Runner:
    def __init__(self, ledger: Ledger, home: Home, address: str | None, progress: Progress) -> None:
        self._ledger, self._home, self._address, self._progress = ledger, home, address, progress
        self._spec = ledger.spec
        self._ray = ExitStack()
        self._cells: dict[str, Cell] = {}  # by the key of their model
        self._performed = 0

    def run(self) -> Finished:
        self._prepare()
        try:
            with self._ray:
                self._replan()
                self._on_cluster()
                if self._timed_on_cluster:
                    self._time()
            self._time()
        except BaseException:
            if self._ledger.data.split:
                self._publish(patient=False)
            raise
        self._progress.step("Writing the report")
        self._publish(patient=True)
        causes = {c.evaluate.title: self._ledger.cause(c) for c in self._ledger.plan.cells}
        return Finished(
            summary=self._recorder.settle(self._report, True, self._on_wait),
            failures={title: cause for title, cause in causes.items() if cause},
            performed=self._performed,
        )

    def _prepare(self) -> None:
        ledger = self._ledger
        if not self._timed_on_cluster:
            machine.timing_hardware(self._spec.timing)
        self._progress.step("Checking the models")
        if ledger.missing([*ledger.inspections, *ledger.weights]):
            ledger.aside.start()  # before the thread, whose imports set environment variables
        # MLflow takes as long to open as torch does in the other process.
        with ThreadPoolExecutor(1) as thread:
            opening = thread.submit(
                Recorder, self._home, self._spec.name, ledger.store, ledger.data.count
            )
            ledger.inspect()
            ledger.fetch_weights()
            self._recorder = opening.result()

    def _on_cluster(self) -> None:
        if tables := self._todo(Shards):
            self._progress.step("Decoding the images")
            for table in tables:
                self._cluster.decode(table)
                self.ended(table, None)
            self._replan()
        for step, kind in (("Training", Train), ("Pruning", Prune)):
            cells = [c for c in self._ledger.plan.cells if isinstance(c.evaluate.model, kind)]
            wanted = {stage.key for stage in stages_of(cells)}
            if features := [[stage] for stage in self._todo(Features) if stage.key in wanted]:
                self._progress.step("Running the frozen convolutions")
                self._cluster.try_out(features, len(features), self)
            if scores := [stage for stage in self._todo(Score) if stage.key in wanted]:
                self._progress.step("Scoring units")
                self._cluster.score(scores, self)
            cells.sort(key=lambda cell: -cell.work)
            chains = ([cell.evaluate.model, cell.evaluate] for cell in cells)
            if jobs := [chain for chain in chains if any(map(self._ledger.todo, chain))]:
                self._progress.step(step)
                self._cluster.try_out(jobs, len(cells), self)
            self._replan()

    def _time(self) -> None:
        if stages := self._todo(Time):
            self._progress.step("Timing")
        for stage in stages:
            if self._timed_on_cluster:
                error = self._cluster.time(stage)
            else:
                on_gpu = stage.device == "cuda"
                context = Context(store=self._ledger.store, wants_gpu=on_gpu)
                error = self._ledger.aside.run(stage, context)
            self.ended(stage, explain(error) if error else None)

    def started(self, stage: Stage) -> None:
        if cell := self._cells.get(stage.key):
            self._recorder.start(cell, self._cells.get(cell.run.parent or ""))
        self._progress.advance(stage.key, f"{stage.kind} {stage.title}", 0)

    def epoch(self, stage: Stage, epoch: dict[str, Any]) -> None:
        assert isinstance(stage, Train | Prune) and stage.lesson
        self._recorder.epoch(self._cells[stage.key], epoch)
        number, total = epoch["epoch"], stage.lesson.recipe.epochs
        text = f"{stage.kind} {stage.title}: epoch {number}/{total}, {epoch['val_top1']:.1%}"
        self._progress.advance(stage.key, text, number / total)

    def ended(self, stage: Stage, failure: str | None) -> None:
        ledger = self._ledger
        ledger.note(stage)
        if failure:
            ledger.failures[stage.key] = failure
            self._progress.say(f"Failed: {stage.kind} {stage.title}: {failure}", "red")
        else:
            self._performed += 1
        if cell := self._cells.get(stage.key):
            self._recorder.live(lambda: self._recorder.result(cell, ledger.cause(cell)))
        self._progress.advance(stage.key, None, 1)
        self._progress.count(ledger.counts())

    @property
    def _timed_on_cluster(self) -> bool:
        return self._spec.timing.device == "cuda" and self._address is not None

    @cached_property
    def _hardware(self) -> str:
        if self._timed_on_cluster:
            return self._cluster.timing_hardware()
        return machine.timing_hardware(self._spec.timing)

    @cached_property
    def _cluster(self) -> "Cluster":
        """Ray starts only when there is work for it."""
        from sweeps.execution.ray import connect

        return self._ray.enter_context(connect(self._address, self._ledger, self._progress.say))

    def _todo(self, kind: type) -> list[Any]:
        return [s for s in self._ledger.stages if isinstance(s, kind) and self._ledger.todo(s)]

    def _replan(self) -> None:
        ledger = self._ledger
        ledger.replan(self._hardware)
        references.keep(self._home, ledger)
        cells = ledger.plan.cells
        self._cells = {s.key: cell for cell in cells for s in (cell.evaluate.model, cell.evaluate)}
        work = {cell.evaluate.model.key: cell.work for cell in cells}
        work |= {stage.key: stage.work for stage in self._todo(Features)}
        remaining = filter(ledger.todo, ledger.stages)
        self._progress.expect({s.key: STAGE_WORK + work.get(s.key, 0) for s in remaining})
        self._progress.count(ledger.counts())

    def _publish(self, patient: bool) -> None:
        ledger, spec = self._ledger, self._spec
        sweep = Sweep(
            name=spec.name,
            spec=to_yaml(spec, defaults=True),
            data=ledger.data.record(),
            goal=Goal(**spec.recommend.model_dump()),
            runs=[cell.run for cell in ledger.plan.cells],
            notes=ledger.plan.notes,
        )
        results = [(cell, ledger.cause(cell)) for cell in ledger.plan.cells]
        self._recorder.settle(
            lambda: self._recorder.publish(sweep, results), patient, self._on_wait
        )

    def _report(self) -> "Summary":
        from analysis.publish import write_report

        folder = self._home.folder(self._spec.name)
        return write_report(self._recorder.tracker, folder, export_hint=self._home.option)

    def _on_wait(self) -> None:
        self._progress.step("Waiting for MLflow")
