"""Where things lie under `--home`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from sweeps import DEFAULT_HOME, environment
from sweeps.errors import SweepError

if TYPE_CHECKING:
    from analysis.tracking import Tracker
    from sweeps.store.store import Store

LOG = "ray.log"


@dataclass(frozen=True)
class Home:
    path: Path
    store_uri: str | None = None

    @classmethod
    def at(cls, path: Path, store_uri: str | None = None) -> Home:
        home = cls(path.expanduser().resolve(), store_uri)
        if home.path.is_file():
            raise SweepError(f"--home {path} is a file, not a folder")
        environment.for_home(home.cache)
        return home

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def database(self) -> Path | None:
        """None when MLflow lives elsewhere."""
        return None if os.environ.get("MLFLOW_TRACKING_URI") else self.path / "mlflow.db"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self.database}"

    @property
    def option(self) -> str:
        """What another command needs to find this home."""
        return "" if self.path == DEFAULT_HOME.resolve() else f"--home {quote(str(self.path))}"

    @property
    def origin(self) -> str:
        """What tells its sweeps from other homes' in a store that they share."""
        return str(self.path) if self.store_uri else ""

    def folder(self, sweep: str) -> Path:
        return self.path / sweep

    def log(self, sweep: str) -> Path:
        return self.folder(sweep) / LOG

    def lock(self, sweep: str) -> Path:
        return self.folder(sweep) / ".lock"

    def store(self) -> Store:
        from sweeps.store.store import Store

        return Store(self.store_uri or str(self.path / "store"))

    def tracker(self, sweep: str) -> Tracker:
        from analysis.tracking import Tracker

        served = self.tracking_uri.startswith(("http:", "https:", "databricks"))
        return Tracker(self.tracking_uri, sweep, None if served else self.path / "artifacts")

    def require_records(self) -> None:
        if self.database and not self.database.exists():
            raise SweepError(f"no sweep has run in {self.path}: run one, or give its --home")

    @contextmanager
    def alone(self, sweep: str, on_wait: Callable[[], None]) -> Iterator[None]:
        """A second run of one sweep waits for the first, and then finds its work in the store."""
        self.folder(sweep).mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.lock(sweep))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
