"""What each sweep refers to and which are running, kept in the store so the rest can be dropped."""

import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from sweeps.store.keys import Keyed, digest
from sweeps.store.store import Store

SWEEPS, RUNNING, UPLOADS, FETCHED = "sweeps", "running", "uploads", "fetched"


class Reference(BaseModel, frozen=True):
    name: str
    origin: str = ""  # several homes may share a store, each with its own sweep of one name
    stages: list[str]  # their folders
    attempts: list[str] = []  # that its records name, even if redone since

    @property
    def path(self) -> str:
        return f"{SWEEPS}/{digest([self.name, self.origin])}.json"


class Mark(BaseModel, frozen=True):
    """A run that has begun and not ended, unless it was killed."""

    reference: str
    host: str
    lock: str  # the file that it holds for as long as it lives


def reference_of(name: str, origin: str, stages: Iterable[Keyed], source: str) -> Reference:
    folders = {stage.folder for stage in stages} | set(re.findall(rf"{UPLOADS}/images-\w+", source))
    return Reference(name=name, origin=origin, stages=sorted(folders))


def with_attempts(reference: Reference, stages: Iterable[Keyed], store: Store) -> Reference:
    made = filter(None, map(store.find, stages))
    return reference.model_copy(update={"attempts": sorted(each.attempt for each in made)})


@contextmanager
def running(store: Store, reference: Reference, lock: Path) -> Iterator[None]:
    mark = Mark(reference=reference.path, host=platform.node(), lock=str(lock))
    path = f"{RUNNING}/{digest([mark.reference, mark.host])}.json"
    store.publish(path, mark.model_dump_json(indent=1).encode())
    try:
        yield
    finally:
        with suppress(OSError):  # it must not hide why the run ended
            store.delete(path)


def keep(store: Store, reference: Reference) -> None:
    """Adds a plan as it stands. Keys that wait for a result may yet turn out to be old ones."""
    with suppress(FileNotFoundError, ValueError):
        earlier = Reference.model_validate_json(store.get(reference.path))
        stages = sorted({*earlier.stages, *reference.stages})
        reference = earlier.model_copy(update={"stages": stages})
    keep_only(store, reference)


def keep_only(store: Store, reference: Reference) -> None:
    """Lets go of what an earlier edit of the sweep referred to. For a run that has ended."""
    store.publish(reference.path, reference.model_dump_json(indent=1).encode())
