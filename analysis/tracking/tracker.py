"""A sweep's records in MLflow: one run for each model, and one named "report" for the sweep.

Every method states what should be there and writes only the difference. A file is written before
the tag that holds its digest, and the status last, so a call that was cut short is completed by
the next one.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from mlflow.entities import Dataset
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from analysis.errors import AnalysisError, TrackingError
from analysis.measures import measures
from analysis.records import Epoch, Outcome, Run, Sweep, Timing
from analysis.study import Result, Study
from analysis.tracking import encoding
from analysis.tracking.encoding import MAX_TEXT, digest, to_json
from analysis.tracking.experiment import Entry, Experiment

OVERVIEW = "report"
OUTCOME, SWEEP = "outcome.npz", "sweep.json"
TIMING, CAUSE, NOTE = "ace.timing", "failure", "mlflow.note.content"

P = ParamSpec("P")
T = TypeVar("T")


def _guarded(
    method: Callable[Concatenate["Tracker", P], T],
) -> Callable[Concatenate["Tracker", P], T]:
    """After a failure the mirror cannot be trusted: drop it, and try once with a fresh one."""

    @functools.wraps(method)
    def guarded(self: "Tracker", /, *args: P.args, **kwargs: P.kwargs) -> T:
        mirrored = self._mirror is not None
        try:
            return method(self, *args, **kwargs)
        except (MlflowException, SQLAlchemyError, OSError) as error:
            self._mirror = None
            if mirrored:
                return guarded(self, *args, **kwargs)
            reason = str(error).partition("\n")[0][:300]
            raise TrackingError(f"MLflow failed: {reason}") from error
        except KeyboardInterrupt:
            self._mirror = None
            raise

    return guarded


class Tracker:
    def __init__(self, uri: str, sweep: str, artifacts: Path | None) -> None:
        """Touches nothing. `artifacts` is the root for a local database, None for a server."""
        self.uri, self.sweep, self.artifacts = uri, sweep, artifacts
        self._mirror: Experiment | None = None

    def _open(self, *, create: bool = True) -> Experiment:
        if self._mirror is None:
            self._mirror = Experiment(self.uri, self.sweep, self.artifacts, create=create)
        return self._mirror

    def _entry(self, run: Run) -> Entry:
        experiment, tags = self._open(), encoding.description(run)
        if run.parent and (parent := experiment.get(run.parent)):
            tags["mlflow.parentRunId"] = parent.id
        entry = experiment.ensure(run.key, tags)
        experiment.update(entry, params=encoding.parameters(run))
        return entry

    def _overview(self) -> Entry:
        return self._open().ensure(OVERVIEW, {"mlflow.runName": OVERVIEW})

    def _holds(self, entry: Entry, name: str) -> bool:
        return f"ace.{name}" in entry.tags and not self._open().lost(entry, name)

    def _put(self, entry: Entry, name: str, content: bytes) -> None:
        if not self._holds(entry, name) or entry.tags[f"ace.{name}"] != digest(content):
            self._open().remove_tag(entry, f"ace.{name}")
            self._open().put(entry, name, content)
            self._open().update(entry, tags={f"ace.{name}": digest(content)})

    def _curve(self, entry: Entry, curve: list[Epoch]) -> None:
        points = {
            e.epoch: {"train_loss": e.train_loss, "val_loss": e.val_loss, "val_curve": e.val_top1}
            for e in curve
        }
        if points:
            self._open().extend_curve(entry, points)

    @_guarded
    def start(self, run: Run) -> None:
        self._open().set_status(self._entry(run), "RUNNING")

    @_guarded
    def epoch(self, run: Run, epoch: Epoch) -> None:
        self._curve(self._entry(run), [epoch])

    @_guarded
    def finish(self, run: Run, outcome: Outcome, timing: Timing | None) -> None:
        """Record a result. Without a timing, the one that the run already has is kept."""
        experiment, entry = self._open(), self._entry(run)
        self._curve(entry, outcome.curve)
        metrics = measures(outcome) | {"removed": outcome.removed}
        tags = {"model_uri": outcome.model_uri, "hardware": outcome.hardware}
        tags[NOTE] = encoding.markdown(f"The weights are in the store: {outcome.model_uri}")
        if timing:
            metrics |= {k: v for k, v in vars(timing).items() if k != "hardware"}
            tags |= {TIMING: to_json(timing), "timed_on": timing.hardware}
        self._put(entry, OUTCOME, encoding.encode_outcome(outcome))
        experiment.update(entry, metrics=metrics, tags=tags)
        experiment.remove_tag(entry, CAUSE)
        experiment.set_status(entry, "FINISHED")

    @_guarded
    def fail(self, run: Run, cause: str) -> None:
        entry = self._entry(run)
        self._open().update(entry, tags={CAUSE: cause.replace("\0", "")[:MAX_TEXT]})
        self._open().set_status(entry, "FAILED")

    @_guarded
    def recorded(self, run: Run, timing: Timing | None) -> bool:
        """Whether `finish` with this timing would have nothing to add."""
        entry = self._open().get(run.key)
        if entry is None or entry.status != "FINISHED" or not self._holds(entry, OUTCOME):
            return False
        return timing is None or entry.tags.get(TIMING) == to_json(timing)

    @_guarded
    def close_running(self) -> None:
        experiment = self._open()
        for entry in experiment.entries.values():
            if entry.status == "RUNNING" and not entry.deleted:
                experiment.set_status(entry, "KILLED")

    @_guarded
    def publish(self, sweep: Sweep) -> None:
        """Say which runs are current, and link each to the data."""
        experiment, overview, data = self._open(), self._overview(), sweep.data
        dataset = Dataset(
            name=data.source[-200:],
            digest=data.digest[:16],
            source_type="local",
            source=json.dumps({"uri": data.uri}),
            profile=json.dumps({"num_rows": sum(data.counts), "classes": len(data.classes)}),
        )
        self._put(overview, "sweep.yaml", sweep.spec.encode())
        self._put(overview, SWEEP, encoding.encode_sweep(sweep))
        experiment.link(overview, dataset)
        experiment.set_status(overview, "FINISHED")
        for run in sweep.runs:
            if experiment.get(run.key):
                experiment.link(self._entry(run), dataset)
        for key in experiment.entries.keys() - {run.key for run in sweep.runs} - {OVERVIEW}:
            if entry := experiment.get(key):
                experiment.update(entry, tags={"current": "false"})

    @_guarded
    def attach(self, path: Path) -> None:
        self._put(self._overview(), path.name, path.read_bytes())

    @_guarded
    def conclude(self, conclusion: dict[str, str], note: str) -> None:
        """Keep what the last report decided, and show `note` as the description of its run."""
        self._open().update(
            self._overview(),
            tags={"ace.conclusion": json.dumps(conclusion), NOTE: encoding.markdown(note)},
        )

    @_guarded
    def conclusion(self) -> dict[str, str]:
        return json.loads(self._published().tags.get("ace.conclusion", "{}"))

    def _published(self) -> Entry:
        overview = self._open(create=False).get(OVERVIEW)
        if overview is None or not self._holds(overview, SWEEP):
            raise AnalysisError(
                f"MLflow has no list of the runs of {self.sweep!r}: the sweep is still running, "
                "or the list was deleted. Running the sweep again restores it."
            )
        return overview

    @_guarded
    def state(self) -> str:
        """A digest that changes whenever `read` would give something else."""
        facts: list[object] = [self._published().tags[f"ace.{SWEEP}"]]
        for key, entry in sorted(self._open().entries.items()):
            if key != OVERVIEW and not entry.deleted:
                tags = [entry.tags.get(name) for name in (f"ace.{OUTCOME}", TIMING, CAUSE)]
                facts.append([entry.id, entry.status, self._holds(entry, OUTCOME), tags])
        return digest(json.dumps(facts).encode())

    @_guarded
    def read(self, *, outcomes: bool = True) -> Study:
        """The current runs. Without `outcomes` they have their ids alone, which is quick."""
        overview = self._published()
        sweep = encoding.decode_sweep(self._open().fetch(overview, SWEEP))
        return Study(sweep=sweep, results=[self._result(run, outcomes) for run in sweep.runs])

    @_guarded
    def outcome(self, run: Run) -> Outcome | None:
        outcome = self._result(run, outcomes=True).outcome
        return outcome and encoding.widened(outcome)

    def _result(self, run: Run, outcomes: bool) -> Result:
        entry = self._open(create=False).get(run.key)
        if entry is None:
            return Result(run=run)
        if entry.status == "FAILED":
            return Result(run=run, run_id=entry.id, failure=entry.tags.get(CAUSE, ""))
        if not (outcomes and entry.status == "FINISHED" and self._holds(entry, OUTCOME)):
            return Result(run=run, run_id=entry.id)
        return Result(
            run=run,
            run_id=entry.id,
            outcome=encoding.decode_outcome(self._open().fetch(entry, OUTCOME)),
            timing=Timing(**json.loads(entry.tags[TIMING])) if TIMING in entry.tags else None,
        )
