"""Jobs as Tune trials. A job is a chain of stages, such as a training and its evaluation."""

import logging
import os
import pickle
import traceback
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.experiment import Trial

from sweeps.execution.ray.resources import Request
from sweeps.store.keys import Stage
from sweeps.work import explain, perform
from sweeps.work.context import Context

RETRIES = 3  # of a trial whose process or node died
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the store, not Tune, knows what is done
}


class Watcher(Protocol):
    def started(self, stage: Stage) -> None: ...
    def epoch(self, stage: Stage, epoch: dict[str, Any]) -> None: ...
    def ended(self, stage: Stage, failure: str | None) -> None: ...


def run_trials(
    jobs: Sequence[Sequence[Stage]],
    context: Context,
    request: Request,
    scratch: Path,
    watcher: Watcher,
) -> None:
    os.environ.update(TUNE_SETTINGS)
    # It would warn, for each trial, that the loggers that we turned off wrote nothing.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    # Pickled one by one, so that a trial unpacks its own job and not the whole grid.
    trainable = tune.with_parameters(_trial, jobs=[pickle.dumps(j) for j in jobs], context=context)
    relay, at_once = _Relay(jobs, watcher), None
    while relay.unfinished:
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": request.cpus, "gpu": request.gpus}),
            param_space={"job": tune.grid_search(sorted(relay.unfinished))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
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
            relay.running.clear()


def _trial(config: dict[str, int], jobs: list[bytes], context: Context) -> None:
    latest: dict[str, Any] = {}
    for step, stage in enumerate(pickle.loads(jobs[config["job"]])):

        def report(epoch: dict[str, Any], step: int = step) -> None:
            tune.report({"step": step, "epoch": epoch})

        try:
            perform(stage, replace(context, report=report, latest=latest))
        except (ray.exceptions.ObjectLostError, ConnectionError):
            raise  # no fault of the trial's, so Tune tries it again
        except Exception as error:
            traceback.print_exc()
            tune.report({"step": step, "failure": explain(error)})
            return
        tune.report({"step": step})


class _Relay(tune.Callback):
    """Tells the watcher, in the driver, what the trials report."""

    def __init__(self, jobs: Sequence[Sequence[Stage]], watcher: Watcher) -> None:
        self._jobs, self._watcher = jobs, watcher
        self._steps = [0] * len(jobs)
        self.unfinished = set(range(len(jobs)))
        self.running: set[int] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its settings, for a restore that we never use

    def end(self, job: int, failure: str | None) -> None:
        """The job's current stage has ended."""
        if job not in self.unfinished:
            return
        stage = self._jobs[job][self._steps[job]]
        self._steps[job] += 1
        if failure or self._steps[job] == len(self._jobs[job]):
            self.unfinished.remove(job)
            self.running.discard(job)
        self._watcher.ended(stage, failure)

    def on_trial_start(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        if (job := trial.config["job"]) in self.unfinished:
            self.running.add(job)
            self._watcher.started(self._jobs[job][self._steps[job]])

    def on_trial_result(
        self, iteration: int, trials: list, trial: Trial, result: dict, **info: Any
    ) -> None:
        job = trial.config["job"]
        if result.get("step") != self._steps[job]:  # a retried trial reports its steps again
            return
        if "epoch" in result:
            self._watcher.epoch(self._jobs[job][result["step"]], result["epoch"])
        else:
            self.end(job, result.get("failure"))

    def on_trial_error(self, iteration: int, trials: list, trial: Trial, **info: Any) -> None:
        error = trial.get_pickled_error()
        cause = f"its process died {RETRIES + 1} times; it crashes, or runs out of memory"
        if error and not isinstance(error, ray.exceptions.RayActorError):
            cause = explain(error)
        self.end(trial.config["job"], cause)
