"""Jobs as Tune trials. A job is a chain of stages, such as a training and its evaluation.

To Tune the plan is a searcher: it suggests each job once that is ready. So one experiment runs
through trainings, scores and prunings, and its workers import torch only once. A job that is cut
short through no fault of its own goes back to the plan, and comes again as a new trial.
"""

import logging
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from analysis.records import Epoch
from sweeps.errors import UnusableCard, explain
from sweeps.execution.ray.crashes import CRASHED, Crashes
from sweeps.execution.ray.worker import Blame, Order, perform
from sweeps.planning.state import Job
from sweeps.stages.base import Stage
from sweeps.stages.context import WorkerCache
from sweeps.store.store import Damaged


class Watcher(Protocol):
    def ready(self) -> list[Job]: ...
    def started(self, stage: Stage) -> None: ...
    def epoch(self, stage: Stage, epoch: Epoch) -> None: ...
    def ended(self, stage: Stage, failure: str | None) -> None: ...
    def damaged(self) -> None: ...


class Dispatcher(Protocol):
    crashes: Crashes

    def order(self, job: Job) -> Order: ...
    def enlarge(self, stage: Stage, share: float) -> bool: ...


def run_trials(dispatcher: Dispatcher, scratch: Path, watcher: Watcher) -> None:
    # It would warn, for each trial, that the loggers that we turned off wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    cache, at_once = WorkerCache(), None  # each worker gets a cache of its own with the function

    def trial(config: dict[str, Any]) -> None:
        perform(cloudpickle.loads(config["order"].data), cache, tune.report)

    while True:
        relay = _Relay(dispatcher, watcher, at_once)
        tuner = tune.Tuner(
            tune.with_resources(trial, lambda config: config["resources"]),
            tune_config=tune.TuneConfig(
                search_alg=_PlanSearcher(relay),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:8],
                storage_path=str(scratch / "tune"),
                verbose=0,
                callbacks=[relay],
            ),
        )
        try:
            tuner.fit()
            return
        except Exception as error:
            if relay.error:
                raise relay.error from None
            # Tune gives up altogether when Ray's memory monitor kills one of its trials.
            if not isinstance(error.__cause__, ray.exceptions.OutOfMemoryError):
                raise
            at_once = relay.after_memory_ran_out(explain(error.__cause__))


@dataclass(frozen=True, repr=False)
class _Sealed:
    """An order as bytes, which Tune copies and prints without looking inside."""

    data: bytes


@dataclass
class _Underway:
    order: Order
    left: Job  # the stages that have not ended; none once one has failed
    running: bool = False


class _Relay(tune.Callback):
    """Stands between Tune and the plan, in the driver."""

    def __init__(self, dispatcher: Dispatcher, watcher: Watcher, at_once: int | None) -> None:
        self.error: Exception | None = None
        self._dispatcher, self._watcher, self._at_once = dispatcher, watcher, at_once
        self._ready: deque[Job] = deque()
        self._live: dict[str, _Underway] = {}  # by trial
        self._trials: list[Trial] = []  # Tune's side of those
        self._trials_seen = 0
        self._news = True  # whether a trial has ended since the plan was asked

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its settings, for a restore that we never use

    def suggest(self, trial: str) -> Any:
        if self._news and not self._ready:
            taken = {stage.key for each in self._live.values() for stage in each.order.job}
            self._ready.extend(job for job in self._watcher.ready() if job[0].key not in taken)
            self._news = False
        if not self._ready or (self._at_once and len(self._live) >= self._at_once):
            return None if self._live else Searcher.FINISHED
        job = self._ready.popleft()
        try:
            order = self._dispatcher.order(job)
        except Damaged:
            if not self._dispatcher.crashes.forgive(job[0].key):
                raise
            self._on_damage()
            return self.suggest(trial)
        self._live[trial] = _Underway(order, left=list(order.job))
        resources = {"cpu": order.request.cpus, "gpu": order.request.gpus}
        return {"order": _Sealed(cloudpickle.dumps(order)), "resources": resources}

    def after_memory_ran_out(self, cause: str) -> int | None:
        """How many trials are to run at once from now on."""
        running = [each for each in self._live.values() if each.running and each.left]
        if len(running) > 1:
            return len(running) // 2
        if running:
            self._end(running[0], cause)
            return None  # the one that took the memory has gone
        for each in [each for each in self._live.values() if each.left][:1]:
            self._retry(each, cause)
        return 1

    def on_trial_start(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        underway = self._live[trial.trial_id]
        underway.running = True
        with self._keeping_error():
            self._watcher.started(underway.left[0])

    def on_trial_result(
        self, iteration: int, trials: list, trial: Trial, result: dict, **info: Any
    ) -> None:
        underway = self._live[trial.trial_id]
        with self._keeping_error():
            if "epoch" in result:
                self._watcher.epoch(underway.left[0], Epoch(**result["epoch"]))
            elif "failure" in result:
                self._failed(underway, result["failure"], Blame(result["blame"]))
            else:
                self._end(underway, None)

    def on_step_end(self, iteration: int, trials: list, **info: Any) -> None:
        """Tune calls nobody for some errors, such as a worker that it could not reuse."""
        self._trials += trials[self._trials_seen :]
        self._trials_seen = len(trials)
        for trial in [trial for trial in self._trials if trial.is_finished()]:
            self._trials.remove(trial)
            self._news = True
            if (underway := self._live.pop(trial.trial_id)).left:
                self._retry(underway, CRASHED)

    def _failed(self, underway: _Underway, cause: str, blame: Blame) -> None:
        share = underway.order.request.gpus
        if blame is Blame.UNUSABLE_CARD:
            raise UnusableCard(cause)
        if blame is Blame.DAMAGED_INPUT:
            self._on_damage()
        if blame in (Blame.CLUSTER, Blame.DAMAGED_INPUT):
            self._retry(underway, cause)
        elif blame is Blame.FULL_CARD and self._dispatcher.enlarge(underway.left[0], share):
            underway.left = []
        else:
            self._end(underway, cause)

    def _on_damage(self) -> None:
        self._watcher.damaged()
        self._ready.clear()
        self._news = True

    def _retry(self, underway: _Underway, cause: str) -> None:
        if self._dispatcher.crashes.forgive(underway.left[0].key):
            underway.left = []
        else:
            self._end(underway, cause)

    def _end(self, underway: _Underway, failure: str | None) -> None:
        stage, *rest = underway.left
        underway.left = [] if failure else rest
        self._watcher.ended(stage, failure)
        if underway.left:
            self._watcher.started(underway.left[0])

    @contextmanager
    def _keeping_error(self) -> Iterator[None]:
        """Tune would turn it into the text of a traceback."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error
            raise


class _PlanSearcher(Searcher):
    def __init__(self, relay: _Relay) -> None:
        super().__init__(metric="step", mode="max")
        self._relay = relay

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        return self._relay.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The relay sees it."""

    def save(self, checkpoint_path: str) -> None:
        """The store knows what is done."""

    def get_state(self) -> dict:
        return {}
