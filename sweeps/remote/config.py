"""A cluster file: Ray's own, with our settings under `metadata`, which Ray passes over."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError, field_validator

from sweeps.errors import SweepError
from sweeps.spec.fields import Section
from sweeps.spec.schema import Resources

SECTION = "ace-ray"
PLACEHOLDER = "EDIT"


class Settings(Section):
    store: str
    home: str = "~/ace-ray/runs"
    resources: Resources = Resources()
    mlflow_port: int = 5000
    dashboard_port: int = 8265

    @field_validator("store")
    @classmethod
    def _shared(cls, store: str) -> str:
        store = store.removeprefix("file://")
        if PLACEHOLDER in store.split("/"):
            raise ValueError(f"replace {PLACEHOLDER} in {store} with your own bucket or folder")
        if not ("://" in store or store.startswith("/")):
            raise ValueError(f"{store} must be a URI, or an absolute path that every node mounts")
        return store


@dataclass(frozen=True, kw_only=True)
class ClusterFile:
    path: Path
    launcher: dict[str, Any]  # the whole file, as Ray reads it
    settings: Settings

    @classmethod
    def read(cls, path: Path, store: str | None = None) -> ClusterFile:
        if not path.is_file():
            raise SweepError(f"there is no cluster file {path}: give the one that `ray up` took")
        try:
            launcher = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise SweepError(f"{path} is not YAML: {error}") from None
        match launcher:
            case {"provider": {"type": _}, "auth": {"ssh_user": _}}:
                given = (launcher.get("metadata") or {}).get(SECTION) or {}
            case _:
                raise SweepError(f"{path} is no cluster file: it lacks provider or auth.ssh_user")
        try:
            settings = Settings.model_validate({**given, "store": store} if store else given)
        except ValidationError as error:
            problem = error.errors()[0]
            key = [*problem["loc"], *filter(None, [problem.get("ctx", {}).get("key")])]
            name = ".".join(map(str, ["metadata", SECTION, *key]))
            cause = problem["msg"].removeprefix("Value error, ")
            raise SweepError(f"{path}: {name}: {cause}") from None
        return cls(path=path, launcher=launcher, settings=settings)
