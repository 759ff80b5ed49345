"""Runs a sweep: draws the plan, runs what is ready, and draws it again until nothing is left."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from analysis.records import Epoch, Goal, Sweep
from sweeps import machine
from sweeps.errors import explain
from sweeps.execution.preparing import preparations, prepare
from sweeps.execution.progress import Progress, displayed
from sweeps.execution.recording import Recorder
from sweeps.execution.side_process import SideProcess
from sweeps.home import Home
from sweeps.planning import overview
from sweeps.planning.rows import ResultRow
from sweeps.planning.state import Job, SweepState
from sweeps.spec.loading import to_yaml
from sweeps.spec.schema import Spec
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.store import references

if TYPE_CHECKING:
    from analysis.report.summary import Summary
    from sweeps.execution.ray.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Finished:
    summary: Summary
    failures: dict[str, str]  # run: cause
    performed: int  # stages that were not in the store


def run(spec: Spec, home: Home, address: str | None = None, retime: bool = False) -> Finished:
    waiting = f"Waiting for another run of {spec.name} in this home to end."
    log = home.log(spec.name)
    with home.alone(spec.name, lambda: print(waiting, flush=True)), displayed(log) as progress:
        state = SweepState(spec, home.store(), home.cache)
        return Runner(state, home, address, progress).run(retime)


class Runner:
    def __init__(
        self, state: SweepState, home: Home, address: str | None, progress: Progress
    ) -> None:
        self._state, self._home, self._address, self._progress = state, home, address, progress
        self._spec, self._store = state.spec, state.store
        self._side = SideProcess(home.log(state.spec.name))
        self._ray = ExitStack()
        self._rows: dict[str, ResultRow] = {}  # by the keys of their model and its evaluation
        self._performed = 0

    def run(self, retime: bool = False) -> Finished:
        state, lock = self._state, self._home.lock(self._spec.name)
        with closing(self._side), references.running(self._store, self._reference(), lock):
            self._prepare()
            try:
                with self._ray:
                    self._run_stages(retime)
            except BaseException:
                if state.data.split:
                    self._publish(patient=False)
                raise
            for shortfall in overview.shortfalls(state):
                self._progress.say(shortfall, "yellow")
            self._progress.step("Writing the report")
            self._publish(patient=True)
            summary = self._recorder.settle(self._report, True, self._on_wait)
            reference = references.with_attempts(self._reference(), state.stages, self._store)
            references.keep_only(self._store, reference)
        return Finished(summary=summary, failures=state.unfinished(), performed=self._performed)

    def _prepare(self) -> None:
        state = self._state
        if not self._timed_on_cluster:
            machine.timing_hardware(self._spec.timing)
        self._progress.step("Checking the models")
        state.renew(preparations(state))
        if not all(map(self._store.find, preparations(state))):
            self._side.start()  # before the thread, whose imports set environment variables
        # MLflow takes as long to open as torch does in the other process.
        with ThreadPoolExecutor(1) as thread:
            opening = thread.submit(Recorder, self._home, self._spec.name, self._store, state.data)
            prepare(state, self._side, download=True)
            self._recorder = opening.result()

    def _run_stages(self, retime: bool) -> None:
        state = self._state
        self._replan()
        for stage in (s for s in state.stages if retime and s.PLACE is Place.ALONE):
            self._store.forget(stage)
        if state.renew(state.stages) or retime:
            self._replan()
        described = bool(state.data.decoded)
        self._progress.say("\n".join([*overview.understood(state), *overview.ahead(state)]))
        overview.require_room(state)
        while jobs := next(filter(None, map(state.ready, Place)), None):
            stages = [job[0] for job in jobs]
            if stages[0].PLACE is Place.TRIAL:
                self._cluster.try_out(self)
            else:
                for stage in stages:
                    self.started(stage)
                    self.ended(stage, self._perform(stage, stages))
                if stages[0].PLACE is Place.ALONE and state.plan.awaited:
                    self._side.close()  # it would hold a gigabyte through the next round
            self._replan()
            if not described and state.data.decoded:
                described = True
                self._progress.say("\n".join(overview.understood(state)[1:]))

    def _perform(self, stage: Stage, ready: list[Stage]) -> str | None:
        if stage.PLACE is Place.DRIVER:
            self._cluster.perform(stage, ready)
            return None
        if stage.PLACE is Place.ALONE and self._timed_on_cluster:
            return self._cluster.time(stage)
        if stage is ready[0] and not (self._state.plan.awaited or self._state.needs_ray):
            self._side.start()
            with ThreadPoolExecutor(1) as thread:
                thread.submit(import_module, "analysis.report.page")  # while Ray is slow to end
                self._ray.close()  # which leaves the machine quiet
            vars(self).pop("_cluster", None)
        context = Context(store=self._store, wants_gpu=self._spec.timing.device == "cuda")
        error = self._side.run(stage, context)
        return explain(error) if error else None

    def ready(self) -> list[Job]:
        """For Tune, which asks whenever a trial has ended."""
        if self._state.outdated:
            self._replan()
        return self._state.ready(Place.TRIAL)

    def started(self, stage: Stage) -> None:
        if (row := self._rows.get(stage.key)) and not stage.FOLLOWS:
            self._recorder.start(row, self._rows.get(row.run.parent or ""))
        self._progress.step(stage.STEP)
        self._progress.advance(stage.key, f"{stage.KIND} {stage.title}", 0)

    def epoch(self, stage: Stage, epoch: Epoch) -> None:
        if row := self._rows.get(stage.key):
            self._recorder.epoch(row, epoch)
        reached = f"epoch {epoch.epoch}/{stage.epochs}, {epoch.val_top1:.1%}"
        text = f"{stage.KIND} {stage.title}: {reached}"
        self._progress.advance(stage.key, text, epoch.epoch / stage.epochs)

    def ended(self, stage: Stage, failure: str | None) -> None:
        state = self._state
        if failure := state.note(stage, failure):
            self._progress.say(f"Failed: {stage.KIND} {stage.title}: {failure}", "red")
        else:
            self._performed += 1
        if row := self._rows.get(stage.key):
            self._recorder.live(lambda: self._recorder.result(row, state.failure(row.evaluate)))
        self._progress.advance(stage.key, None, 1)
        self._progress.count(state.counts())

    def damaged(self) -> None:
        """A trial found its input damaged, so that and all that came of it are to be made again."""
        self._store.refresh()
        self._replan()

    @property
    def _timed_on_cluster(self) -> bool:
        return self._spec.timing.device == "cuda" and self._address is not None

    @cached_property
    def _hardware(self) -> str:
        if self._timed_on_cluster:
            return self._cluster.timing_hardware()
        return machine.timing_hardware(self._spec.timing)

    @cached_property
    def _cluster(self) -> Cluster:
        """Ray starts only when there is work for it."""
        from sweeps.execution.ray import connect

        return self._ray.enter_context(connect(self._address, self._state, self._progress.say))

    def _replan(self) -> None:
        state = self._state
        state.replan(self._hardware)
        references.keep(self._store, self._reference())
        self._rows = {s.key: r for r in state.plan.rows for s in (r.evaluate.model, r.evaluate)}
        self._progress.forecast.expect(filter(state.todo, state.stages), state.plan.unplanned)
        self._progress.count(state.counts())

    def _reference(self) -> references.Reference:
        spec, stages = self._spec, (*preparations(self._state), *self._state.stages)
        return references.reference_of(spec.name, self._home.origin, stages, spec.data.source)

    def _publish(self, patient: bool) -> None:
        state, spec = self._state, self._spec
        sweep = Sweep(
            name=spec.name,
            spec=to_yaml(spec, defaults=True),
            data=state.data.record(),
            goal=Goal(**spec.recommend.model_dump()),
            runs=[row.run for row in state.plan.rows],
            notes=[*state.plan.notes, *overview.shortfalls(state), *overview.busy_timings(state)],
            search=state.plan.search,
        )
        results = [(row, state.failure(row.evaluate)) for row in state.plan.rows]
        self._recorder.settle(
            lambda: self._recorder.publish(sweep, results), patient, self._on_wait
        )

    def _report(self) -> Summary:
        from analysis.publish import write_report

        folder = self._home.folder(self._spec.name)
        recorder, hint = self._recorder, self._home.option
        return write_report(
            recorder.tracker, folder, export_hint=hint, thumbnails=recorder.thumbnails
        )

    def _on_wait(self) -> None:
        self._progress.step("Waiting for MLflow")
