"""From the store to MLflow. The store is the truth, so MLflow may be away or start empty."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from analysis.errors import TrackingError
from analysis.measures import joined
from analysis.records import Epoch, Outcome, Sweep, Timing
from sweeps.errors import SweepError
from sweeps.execution.thumbnails import thumbnails
from sweeps.home import Home
from sweeps.planning.data import SweepData
from sweeps.planning.rows import ResultRow
from sweeps.stages.evaluate import EvaluateStage
from sweeps.store.store import Store

RETRY_SECONDS = 5
PATIENCE_SECONDS = 120


class Recorder:
    def __init__(self, home: Home, sweep: str, store: Store, data: SweepData) -> None:
        self.tracker = home.tracker(sweep)
        self.tracker.close_running()
        self._store, self._data = store, data
        self._away_until = 0.0

    def live(self, write: Callable[[], None]) -> None:
        """A write that may be lost, since `settle` makes up for it."""
        if time.monotonic() >= self._away_until:
            with self._surviving():
                write()

    def start(self, row: ResultRow, parent: ResultRow | None) -> None:
        if parent:  # it may have come from the store, and a run is nested under its parent
            self.live(lambda: self.result(parent, None))
        self.live(lambda: self.tracker.start(row.run))

    def epoch(self, row: ResultRow, epoch: Epoch) -> None:
        self.live(lambda: self.tracker.epoch(row.run, epoch))

    def result(self, row: ResultRow, failure: str | None) -> None:
        """`failure` is why its evaluation is missing. One whose timing failed keeps its scores."""
        if self._store.find(row.evaluate):
            folds = row.folds if all(map(self._store.find, row.folds)) else ()
            made = "+".join(self._store[stage].digest for stage in (row.evaluate, *folds))
            timing = self._timing(row)
            if not self.tracker.recorded(row.run, timing, made):
                self.tracker.finish(row.run, self._outcome(row, folds), timing, made)
        elif failure:
            self.tracker.fail(row.run, failure)

    def settle(self, write: Callable[[], Any], patient: bool, on_wait: Callable[[], None]) -> Any:
        """A write that must land. It waits a while for an MLflow that is away."""
        deadline = time.monotonic() + PATIENCE_SECONDS * patient
        while True:
            try:
                return write()
            except TrackingError as error:
                if time.monotonic() >= deadline:
                    raise SweepError(
                        f"{error}\nThe results are in the store: run again to record them."
                    ) from error
            on_wait()
            time.sleep(RETRY_SECONDS)

    def publish(self, sweep: Sweep, results: list[tuple[ResultRow, str | None]]) -> None:
        for row, failure in results:
            self.result(row, failure)
            if not (failure or self._store.find(row.evaluate)):
                self.tracker.withdraw(row.run)
        self.tracker.close_running()
        self.tracker.publish(sweep)

    def thumbnails(self, ids: list[int]) -> dict[int, bytes]:
        return thumbnails(self._data, self._store, ids)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except TrackingError:
            # Waiting on a dead server must not take more than a tenth of the driver's time.
            now = time.monotonic()
            self._away_until = now + max(RETRY_SECONDS, 10 * (now - began))

    def _timing(self, row: ResultRow) -> Timing | None:
        if not self._store.find(row.time):
            return None
        timed = row.time.result(self._store)
        speed = timed.model_dump(include={"latency_ms", "latency_iqr_ms", "throughput"})
        return Timing(**speed, hardware=row.time.hardware)

    def _outcome(self, row: ResultRow, folds: tuple[EvaluateStage, ...]) -> Outcome:
        made = self._store[row.evaluate.model]
        predictions = row.evaluate.predictions(self._store)
        return Outcome(
            val=predictions["val"],
            test=predictions["test"],
            held_out=joined([fold.predictions(self._store)["test"] for fold in folds]),
            train_images=self._data.count(row.train),
            hardware=made.hardware,
            versions=made.versions,
            **row.evaluate.model.columns(self._store),
        )
