"""From the store to MLflow. The store is the truth, so MLflow may be away or start empty."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import safetensors.numpy

from analysis.errors import TrackingError
from analysis.records import Epoch, Outcome, Predictions, Sweep, Timing
from sweeps.errors import SweepError
from sweeps.home import Home
from sweeps.planning.rows import Cell
from sweeps.stages import MODEL_FILE, PREDICTIONS_FILE, Prune, Train
from sweeps.store.store import Store

RETRY_SECONDS = 5
PATIENCE_SECONDS = 120


class Recorder:
    def __init__(self, home: Home, sweep: str, store: Store, train_images: Callable) -> None:
        self.tracker = home.tracker(sweep)
        self.tracker.close_running()
        self._store, self._train_images = store, train_images
        self._away_until = 0.0

    def live(self, write: Callable[[], None]) -> None:
        """A write that may be lost, since `settle` makes up for it."""
        if time.monotonic() >= self._away_until:
            with self._surviving():
                write()

    def start(self, cell: Cell, parent: Cell | None) -> None:
        if parent:  # it may have come from the store, and a run is nested under its parent
            self.live(lambda: self.result(parent, None))
        self.live(lambda: self.tracker.start(cell.run))

    def epoch(self, cell: Cell, epoch: dict[str, Any]) -> None:
        self.live(lambda: self.tracker.epoch(cell.run, Epoch(**epoch)))

    def result(self, cell: Cell, failure: str | None) -> None:
        if failure:
            self.tracker.fail(cell.run, failure)
        elif self._store.find(cell.evaluate):
            timing = self._timing(cell)
            if not self.tracker.recorded(cell.run, timing):
                self.tracker.finish(cell.run, self._outcome(cell), timing)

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

    def publish(self, sweep: Sweep, results: list[tuple[Cell, str | None]]) -> None:
        for cell, failure in results:
            self.result(cell, failure)
        self.tracker.close_running()
        self.tracker.publish(sweep)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except TrackingError:
            # Waiting on a dead server must not take more than a tenth of the driver's time.
            now = time.monotonic()
            self._away_until = now + max(RETRY_SECONDS, 10 * (now - began))

    def _timing(self, cell: Cell) -> Timing | None:
        timed = self._store.find(cell.time)
        return Timing(**timed.result, hardware=cell.time.hardware) if timed else None

    def _outcome(self, cell: Cell) -> Outcome:
        stage = cell.evaluate.model
        made = self._store[stage]
        arrays = safetensors.numpy.load(self._store.read(cell.evaluate, PREDICTIONS_FILE))
        val, test = (
            Predictions(**{key: arrays[f"{split}.{key}"] for key in ("rows", "labels", "top")})
            for split in ("val", "test")
        )
        trained: Train = stage.score.model if isinstance(stage, Prune) else stage
        scored = self._store[stage.score].result if isinstance(stage, Prune) else {}
        copied = ("params", "macs", "bytes", "best_epoch", "seconds")
        return Outcome(
            val=val,
            test=test,
            train_images=self._train_images(trained.lesson.train),
            model_uri=self._store.uri_of(stage, MODEL_FILE),
            hardware=made.hardware,
            versions=made.versions,
            curve=[Epoch(**epoch) for epoch in made.result["curve"]],
            removed=made.result.get("removed", 0.0),
            identifiable=scored.get("identifiable", {}),
            **{name: made.result[name] for name in copied},
        )
