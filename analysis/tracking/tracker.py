"""A sweep's records in MLflow: one run for each model, and one named "report" for the sweep.

Every method states what should be there and writes only the difference. A file is written before
the tag that holds its digest, and the status last, so a call that was cut short is completed by
the next one.
"""

import functools
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Concatenate

from mlflow.entities import Dataset
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from analysis.errors import AnalysisError, TrackingError
from analysis.measures import measures
from analysis.records import Epoch, Outcome, Run, Sweep, Timing
from analysis.study import Result, Study
from analysis.tracking import encoding
from analysis.tracking.encoding import MAX_TEXT, decode, digest, encode
from analysis.tracking.experiment import Entry, Experiment

OVERVIEW = "report"
OUTCOME, SWEEP, THUMBNAILS = "outcome.npz", "sweep.json", "thumbnails.zip"
TIMING, CAUSE, NOTE = "ace.timing", "failure", "mlflow.note.content"
MADE, HOME = "ace.made", "ace.home"
SPEEDS = ("latency_ms", "latency_iqr_ms", "throughput")


def _guarded[**P, T](
    method: Callable[Concatenate[Tracker, P], T],
) -> Callable[Concatenate[Tracker, P], T]:
    """After a failure the mirror cannot be trusted: drop it, and try once with a fresh one."""

    @functools.wraps(method)
    def guarded(self: Tracker, /, *args: P.args, **kwargs: P.kwargs) -> T:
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

    def _entry(self, run: Run, *, bare: bool = False) -> Entry:
        """A `bare` one may lack its parameters, for a caller that has a batch to add them to."""
        experiment, tags = self._open(), encoding.description(run)
        if run.parent and (parent := experiment.get(run.parent)):
            tags["mlflow.parentRunId"] = parent.id
        entry = experiment.ensure(run.key, tags)
        experiment.update(entry, params={} if bare else encoding.parameters(run))
        return entry

    def _scored(self, run: Run) -> Entry | None:
        entry = self._open().entries.get(run.key)
        return entry if entry and "top1" in entry.metrics else None

    def _forget(self, run: Run) -> None:
        if self._scored(run):
            self._open().discard(run.key)

    def _overview(self) -> Entry:
        return self._open().ensure(OVERVIEW, {"mlflow.runName": OVERVIEW})

    def _holds(self, entry: Entry, name: str) -> bool:
        return f"ace.{name}" in entry.tags and not self._open().lost(entry, name)

    def _write(self, entry: Entry, name: str, content: bytes) -> dict[str, str]:
        """Returns the tag that is to vouch for the file."""
        if not self._holds(entry, name) or entry.tags[f"ace.{name}"] != digest(content):
            self._open().remove_tag(entry, f"ace.{name}")
            self._open().put(entry, name, content)
        return {f"ace.{name}": digest(content)}

    def _put(self, entry: Entry, name: str, content: bytes) -> None:
        self._open().update(entry, tags=self._write(entry, name, content))

    def _curve(self, entry: Entry, curve: list[Epoch]) -> None:
        points = {
            e.epoch: {"train_loss": e.train_loss, "val_loss": e.val_loss, "val_curve": e.val_top1}
            for e in curve
        }
        if points:
            self._open().extend_curve(entry, points)

    @_guarded
    def start(self, run: Run) -> None:
        self._forget(run)
        self._open().set_status(self._entry(run), "RUNNING")

    @_guarded
    def epoch(self, run: Run, epoch: Epoch) -> None:
        self._curve(self._entry(run), [epoch])

    @_guarded
    def finish(self, run: Run, outcome: Outcome, timing: Timing | None, made: str = "") -> None:
        """Record a result. `made` tells one making of the run from another.

        What follows a "+" in it stands for `held_out`, which can change while the scores stay.
        """
        experiment, metrics = self._open(), measures(outcome) | {"removed": outcome.removed}
        if old := self._scored(run):
            before, now = (each.partition("+")[0] for each in (old.tags.get(MADE, ""), made))
            remade = before and now and before != now
            if remade or any(old.metrics.get(name, v) != v for name, v in metrics.items()):
                self._forget(run)
        entry = self._entry(run, bare=True)
        self._curve(entry, outcome.curve)
        tags = {"model_uri": outcome.model_uri, "hardware": outcome.hardware, MADE: made}
        tags[NOTE] = encoding.markdown(f"The weights are in the store: {outcome.model_uri}")
        if experiment.home:
            tags[HOME] = experiment.home.as_uri()
        if timing:
            metrics |= {name: getattr(timing, name) for name in SPEEDS}
            tags |= {TIMING: encode(timing), "timed_on": timing.hardware}
        elif TIMING in entry.tags:
            experiment.update(entry, metrics=dict.fromkeys(SPEEDS, math.nan))
            experiment.remove_tag(entry, "timed_on")
            experiment.remove_tag(entry, TIMING)
        tags |= self._write(entry, OUTCOME, encoding.encode_outcome(outcome))
        experiment.update(entry, params=encoding.parameters(run), metrics=metrics, tags=tags)
        experiment.remove_tag(entry, CAUSE)
        experiment.set_status(entry, "FINISHED")

    @_guarded
    def fail(self, run: Run, cause: str) -> None:
        self._forget(run)
        entry = self._entry(run)
        self._open().update(entry, tags={CAUSE: cause.replace("\0", "")[:MAX_TEXT]})
        self._open().set_status(entry, "FAILED")

    @_guarded
    def withdraw(self, run: Run) -> None:
        """Take back the scores, if any, of a run whose stages are not done."""
        if self._scored(run):
            self._forget(run)
            self._open().set_status(self._entry(run), "KILLED")

    @_guarded
    def recorded(self, run: Run, timing: Timing | None, made: str = "") -> bool:
        """Whether `finish` with these would change nothing."""
        entry = self._open().get(run.key)
        if entry is None or entry.status != "FINISHED" or not self._holds(entry, OUTCOME):
            return False
        return made in ("", entry.tags.get(MADE)) and _timing(entry) == timing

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
        self._put(overview, SWEEP, encode(sweep).encode())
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
    def keep_thumbnails(self, data: str, jpegs: Mapping[int, bytes]) -> None:
        """`data` is the digest of the images that the ids refer to."""
        self._put(self._overview(), THUMBNAILS, encoding.encode_thumbnails(data, jpegs))

    @_guarded
    def thumbnails(self, data: str) -> dict[int, bytes]:
        if not self._holds(overview := self._published(), THUMBNAILS):
            return {}
        return encoding.decode_thumbnails(data, self._open().fetch(overview, THUMBNAILS))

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
        sweep = decode(Sweep, self._open().fetch(overview, SWEEP))
        return Study(sweep=sweep, results=[self._result(run, outcomes) for run in sweep.runs])

    @_guarded
    def outcome(self, run: Run) -> Outcome | None:
        return self._result(run, outcomes=True, wide=True).outcome

    def _result(self, run: Run, outcomes: bool, wide: bool = False) -> Result:
        entry = self._open(create=False).get(run.key)
        if entry is None:
            return Result(run=run)
        if entry.status == "FAILED":
            return Result(run=run, run_id=entry.id, failure=entry.tags.get(CAUSE, ""))
        if not (outcomes and entry.status == "FINISHED" and self._holds(entry, OUTCOME)):
            return Result(run=run, run_id=entry.id)
        outcome = encoding.decode_outcome(self._open().fetch(entry, OUTCOME), wide=wide)
        outcome = replace(outcome, model_uri=self._moved(outcome.model_uri, entry))
        return Result(run=run, run_id=entry.id, outcome=outcome, timing=_timing(entry))

    def _moved(self, uri: str, entry: Entry) -> str:
        """Where a file lies now, if it lay in the home when the run was recorded."""
        # A run's own files are in HOME/artifacts/SWEEP/ID/artifacts.
        first = entry.artifact_uri.removeprefix("file://").rsplit("/", 4)[0]
        now, then = self._open().home, entry.tags.get(HOME) or Path("/", first).as_uri()
        return now.as_uri() + uri.removeprefix(then) if now and uri.startswith(f"{then}/") else uri


def _timing(entry: Entry) -> Timing | None:
    return decode(Timing, entry.tags[TIMING]) if TIMING in entry.tags else None
