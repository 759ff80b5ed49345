"""Jobs as Tune trials. A job is a chain of stages, such as a training and its evaluation.

To Tune the plan is a searcher: it suggests each job once that is ready. So one experiment runs
through trainings, scores and prunings, and its workers import torch only once.
"""

import logging
import traceback
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import cloudpickle, tune
from ray.actor import ActorHandle
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from ace_ray.distributed.aggregator import Scattered
from analysis.records import Epoch
from sweeps.errors import explain
from sweeps.execution.ray.resources import Request
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, WorkerCache
from sweeps.store.store import Store

RETRIES = 3  # of a trial whose process or node died


class Watcher(Protocol):
    def ready(self) -> list[list[Stage]]: ...
    def started(self, stage: Stage) -> None: ...
    def epoch(self, stage: Stage, epoch: Epoch) -> None: ...
    def ended(self, stage: Stage, failure: str | None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Order:
    """All that a trial is told."""

    job: list[Stage]
    store: Store
    request: Request
    tables: dict[str, ray.ObjectRef]
    rows: dict[tuple[int, str], ray.ObjectRef]
    aggregator: ActorHandle | None


def run_trials(order: Callable[[list[Stage]], Order], scratch: Path, watcher: Watcher) -> None:
    # It would warn, for each trial, that the loggers that we turned off wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    cache, at_once = WorkerCache(), None  # each worker gets a cache of its own with the function

    def trial(config: dict[str, Any]) -> None:
        _perform(cloudpickle.loads(config["order"].data), cache)

    while True:
        relay = _Relay(watcher)
        tuner = tune.Tuner(
            tune.with_resources(trial, lambda config: config["resources"]),
            tune_config=tune.TuneConfig(
                search_alg=_PlanSearcher(order, relay, at_once),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex[:8],
                storage_path=str(scratch / "tune"),
                verbose=0,
                callbacks=[relay],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        )
        try:
            tuner.fit()
            return
        except RuntimeError as error:
            # Tune gives up altogether when Ray's memory monitor kills one of its trials.
            if not (isinstance(error.__cause__, ray.exceptions.OutOfMemoryError) and relay.running):
                raise
            if len(relay.running) > 1:
                at_once = len(relay.running) // 2
            else:
                relay.end(relay.running.pop(), explain(error.__cause__))


def cause_of(error: BaseException) -> BaseException:
    """What our own code raised inside a task."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    from_data = type(error).__name__ == "UserCodeException"
    return error.__cause__ if from_data and error.__cause__ else error


def _perform(order: Order, cache: WorkerCache) -> None:
    asked = order.request
    needs = {"CPU": asked.cpus, "GPU": asked.gpus}
    for step, stage in enumerate(order.job):

        def report(epoch: Epoch, step: int = step) -> None:
            tune.report({"step": step, "epoch": vars(epoch)})

        context = Context(
            store=order.store,
            threads=asked.threads,
            wants_gpu=asked.gpus > 0,
            cache=cache,
            tables={key: ray.get(table) for key, table in order.tables.items()},
            rows={name: ray.get(rows) for name, rows in order.rows.items()},
            report=report,
            scatter=Scattered(order.aggregator, needs) if order.aggregator else None,
        )
        try:
            stage.perform(context)
        except (ray.exceptions.ObjectLostError, ConnectionError):
            raise  # no fault of the trial's, so Tune tries it again
        except Exception as error:
            traceback.print_exc()
            tune.report({"step": step, "failure": explain(cause_of(error))})
            break
        tune.report({"step": step})
    cache.latest.clear()


@dataclass(frozen=True, repr=False)
class _Sealed:
    """An order as bytes, which Tune copies and prints without looking inside."""

    data: bytes


class _Relay(tune.Callback):
    """Tells the watcher, in the driver, what the trials report."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.jobs: dict[str, list[Stage]] = {}  # by trial, until it is complete
        self.running: set[str] = set()
        self._steps: dict[str, int] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its settings, for a restore that we never use

    def end(self, trial: str, failure: str | None) -> None:
        """The trial's current stage has ended."""
        job, step = self.jobs[trial], self._steps.get(trial, 0)
        self._steps[trial] = len(job) if failure else step + 1
        if step < len(job):
            self.watcher.ended(job[step], failure)
        self._begin(trial)

    def _begin(self, trial: str) -> None:
        self.running.discard(trial)
        for stage in self.jobs[trial][self._steps.get(trial, 0) :][:1]:
            self.running.add(trial)
            self.watcher.started(stage)

    def on_trial_start(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        self._begin(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: list, trial: Trial, result: dict, **info: Any
    ) -> None:
        if result.get("step") != self._steps.get(trial.trial_id, 0):
            return  # a retried trial reports its steps again
        if "epoch" in result:
            self.watcher.epoch(self.jobs[trial.trial_id][result["step"]], Epoch(**result["epoch"]))
        else:
            self.end(trial.trial_id, result.get("failure"))

    def on_trial_complete(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        del self.jobs[trial.trial_id]

    def on_trial_error(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        error = trial.get_pickled_error()
        cause = f"its process died {RETRIES + 1} times; it crashes, or runs out of memory"
        if error and not isinstance(error, ray.exceptions.RayActorError):
            cause = explain(cause_of(error))
        self.end(trial.trial_id, cause)
        del self.jobs[trial.trial_id]


class _PlanSearcher(Searcher):
    def __init__(
        self, order: Callable[[list[Stage]], Order], relay: _Relay, at_once: int | None
    ) -> None:
        super().__init__(metric="step", mode="max")
        self._order, self._relay, self._at_once = order, relay, at_once
        self._ready: deque[list[Stage]] = deque()
        self._suggested: set[str] = set()
        self._news = True  # whether a trial has ended since the plan was asked

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        live = self._relay.jobs
        if self._news and not self._ready:
            jobs = self._relay.watcher.ready()
            self._ready.extend(job for job in jobs if job[0].key not in self._suggested)
            self._news = False
        if not self._ready or (self._at_once and len(live) >= self._at_once):
            return None if live else Searcher.FINISHED
        job = live[trial_id] = self._ready.popleft()
        self._suggested.update(stage.key for stage in job)
        order = self._order(job)
        resources = {"cpu": order.request.cpus, "gpu": order.request.gpus}
        return {"order": _Sealed(cloudpickle.dumps(order)), "resources": resources}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._news = True

    def save(self, checkpoint_path: str) -> None:
        """The store knows what is done."""

    def get_state(self) -> dict:
        return {}
