"""One MLflow experiment, mirrored in memory so that a write which changes nothing is free."""

import gc
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from analysis.errors import AnalysisError, TrackingError

KEY = "ace.key"
KIND = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on the table of runs
RUNS_PAGE = "/#/experiments/{}/runs?workflowType=machine_learning"
PAGE = 500


@dataclass(kw_only=True)
class Entry:
    """What MLflow holds for one run."""

    id: str
    status: str
    deleted: bool
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float]
    datasets: set[str]
    artifact_uri: str
    epochs: set[int] | None = None  # fetched when first needed


class Experiment:
    def __init__(self, uri: str, name: str, artifacts: Path | None, *, create: bool) -> None:
        """Open it. Unless `create` is set, an absent one is an error and nothing is written."""
        self.uri = uri
        self.folder = artifacts.resolve() / name if artifacts else None
        database = make_url(uri).database if uri.startswith("sqlite:") else None
        if database and not Path(database).exists():
            if not create:
                raise AnalysisError(f"No sweep is named {name!r}: {database} does not exist.")
            _create_database(Path(database), artifacts or Path(database).parent)
            SqlAlchemyStore(uri, "").engine.dispose()  # it may still hold a deleted file open
        self.client = MlflowClient(uri)
        # A database that lies beside the files moves with them.
        root = artifacts.resolve().parent if artifacts else None
        self.home = root if database and Path(database).resolve().parent == root else None
        self.id = self._find(name, create)
        if create:
            _require_client(self.client.get_experiment(self.id).artifact_location)
        self.entries: dict[str, Entry] = {}
        token = None
        while True:
            with _collector_paused():
                page = self.client.search_runs([self.id], "", ViewType.ALL, PAGE, page_token=token)
            for run in page:  # the newest first
                if KEY in run.data.tags and run.data.tags[KEY] not in self.entries:
                    self._mirror(run)
                elif KEY in run.data.tags and create and run.info.lifecycle_stage == "active":
                    self.client.delete_run(run.info.run_id)  # discarded, and since restored
            if not (token := page.token):
                break

    def _find(self, name: str, create: bool) -> str:
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if not create:
            known = [e.name for e in self.client.search_experiments() if e.experiment_id != "0"]
            listed = ", ".join(sorted(known)) or "none"
            raise AnalysisError(f"No sweep is named {name!r}. Known sweeps: {listed}.")
        if found:
            self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        return self.client.create_experiment(name, str(self.folder) if self.folder else None, KIND)

    def _mirror(self, run: Run) -> Entry:
        entry = self.entries[run.data.tags[KEY]] = Entry(
            id=run.info.run_id,
            status=run.info.status,
            deleted=run.info.lifecycle_stage != "active",
            params=run.data.params,
            tags=run.data.tags,
            metrics=run.data.metrics,
            datasets={i.dataset.digest for i in run.inputs.dataset_inputs} if run.inputs else set(),
            artifact_uri=run.info.artifact_uri,
        )
        return entry

    def get(self, key: str) -> Entry | None:
        entry = self.entries.get(key)
        return None if entry is None or entry.deleted else entry

    def ensure(self, key: str, tags: dict[str, str]) -> Entry:
        """The run with this key, created or restored if need be."""
        entry = self.entries.get(key)
        if entry is None:
            entry = self._mirror(self.client.create_run(self.id, tags={KEY: key, **tags}))
            entry.epochs = set()
        elif entry.deleted:
            self.client.restore_run(entry.id)
            entry.deleted = False
        self.update(entry, tags=tags)
        return entry

    def discard(self, key: str) -> None:
        """MLflow cannot take a metric back, so a run with outdated ones goes to its bin."""
        if not self.entries[key].deleted:
            self.client.delete_run(self.entries[key].id)
        del self.entries[key]

    def update(
        self,
        entry: Entry,
        *,
        params: Mapping[str, str] = {},
        metrics: Mapping[str, float] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        """Write what differs. MLflow stores the tags last, so one can vouch for the rest."""
        params = {k: v for k, v in params.items() if k not in entry.params}
        metrics = {k: v for k, v in metrics.items() if entry.metrics.get(k) != v}
        tags = {k: v for k, v in tags.items() if entry.tags.get(k) != v}
        if params or metrics or tags:
            self.client.log_batch(
                entry.id,
                [Metric(k, float(v), _now(), 0) for k, v in metrics.items()],
                [Param(k, v) for k, v in params.items()],
                [RunTag(k, v) for k, v in tags.items()],
            )
            entry.params.update(params)
            entry.metrics.update(metrics)
            entry.tags.update(tags)

    def extend_curve(self, entry: Entry, points: Mapping[int, Mapping[str, float]]) -> None:
        """Log the epochs that the run lacks. Every point has a `train_loss`."""
        if entry.epochs is None:
            entry.epochs = {m.step for m in self.client.get_metric_history(entry.id, "train_loss")}
        new = sorted(points.keys() - entry.epochs)
        for start in range(0, len(new), 200):  # whole epochs in each request
            batch = [
                Metric(name, float(value), _now(), epoch)
                for epoch in new[start : start + 200]
                for name, value in points[epoch].items()
            ]
            self.client.log_batch(entry.id, batch)
        entry.epochs.update(new)

    def set_status(self, entry: Entry, status: str) -> None:
        if entry.status == status:
            return
        if status == "RUNNING":
            self.client.update_run(entry.id, status)
        else:
            self.client.set_terminated(entry.id, status)
        entry.status = status

    def remove_tag(self, entry: Entry, name: str) -> None:
        if name in entry.tags:
            self.client.delete_tag(entry.id, name)
            del entry.tags[name]

    def link(self, entry: Entry, dataset: Dataset) -> None:
        if dataset.digest not in entry.datasets:
            self.client.log_inputs(entry.id, [DatasetInput(dataset)])
            entry.datasets.add(dataset.digest)

    def _files(self, entry: Entry) -> Path | ArtifactRepository:
        """The run's folder if it is on this disk."""
        # The database has absolute paths, which are wrong once a home is moved or copied.
        if self.folder and (self.home or self.folder.exists()):
            return self.folder / entry.id / "artifacts"
        files = get_artifact_repository(entry.artifact_uri, tracking_uri=self.uri)
        return Path(files.artifact_dir) if isinstance(files, LocalArtifactRepository) else files

    def put(self, entry: Entry, name: str, content: bytes) -> None:
        if isinstance(files := self._files(entry), Path):
            files.mkdir(parents=True, exist_ok=True)
            (files / name).write_bytes(content)
            return
        with _transfer(entry) as folder:
            Path(folder, name).write_bytes(content)
            files.log_artifact(str(Path(folder, name)))

    def fetch(self, entry: Entry, name: str) -> bytes:
        if isinstance(files := self._files(entry), Path):
            return (files / name).read_bytes()
        with _transfer(entry) as folder:
            return Path(files.download_artifacts(name, folder)).read_bytes()

    def lost(self, entry: Entry, name: str) -> bool:
        """Whether a local file was deleted. A server's files are taken on trust."""
        return isinstance(files := self._files(entry), Path) and not (files / name).exists()


def run_pages(uri: str) -> dict[str, str]:
    """By sweep, the newest first: the path in MLflow's UI of its table of runs."""
    try:
        found = MlflowClient(uri).search_experiments(order_by=["creation_time DESC"])
    except (MlflowException, SQLAlchemyError) as error:
        raise TrackingError(f"MLflow failed: {error}".partition("\n")[0][:300]) from error
    sweeps = (each for each in found if KIND.items() <= each.tags.items())
    return {each.name: RUNS_PAGE.format(each.experiment_id) for each in sweeps}


def _require_client(location: str) -> None:
    """MLflow reaches a bucket through a package that it does not install."""
    if location.startswith("s3:") and not find_spec("boto3"):
        raise AnalysisError(
            f"MLflow keeps this sweep's files in {location}, for which it needs boto3. Run "
            "`pip install boto3`, or start the server with `--artifacts-destination`."
        )


@contextmanager
def _transfer(entry: Entry) -> Iterator[str]:
    """A scratch folder for a file on its way. Each cloud's client has errors of its own."""
    _require_client(entry.artifact_uri)
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield folder
        except ImportError as error:
            raise AnalysisError(f"MLflow cannot reach {entry.artifact_uri}: {error}.") from error
        except Exception as error:
            raise OSError(f"{entry.artifact_uri}: {error}") from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A search builds an object for every tag and metric, which the collector would rescan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _create_database(path: Path, artifacts: Path) -> None:
    """Build it aside: MLflow can open neither a half-built database nor one that two build."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mlflow-") as folder:
        draft = Path(folder, path.name)
        url = make_url("sqlite://").set(database=str(draft)).render_as_string()
        SqlAlchemyStore(url, str(artifacts.resolve())).engine.dispose()
        if not path.exists():
            draft.rename(path)


def _now() -> int:
    return int(time.time() * 1000)
