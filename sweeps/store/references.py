"""What each sweep refers to and which are running, kept in the store so the rest can be dropped."""

import json
import platform
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from sweeps.home import Home
from sweeps.store.keys import digest
from sweeps.store.store import Manifest, Store

if TYPE_CHECKING:
    from sweeps.ledger import Ledger

SWEEPS, RUNNING, UPLOADS, FETCHED = "sweeps", "running", "uploads", "fetched"


@dataclass(frozen=True, kw_only=True)
class Reference:
    name: str
    origin: str = ""  # several homes may share a store, each with its own sweep of one name
    stages: list[str]  # their folders
    attempts: list[str] = field(default_factory=list)  # that its records name, even if redone since

    @property
    def path(self) -> str:
        return f"{SWEEPS}/{digest([self.name, self.origin])}.json"


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A run that has begun and not ended, unless it was killed."""

    reference: str
    host: str
    lock: str  # the file that it holds for as long as it lives


@contextmanager
def running(home: Home, ledger: "Ledger") -> Iterator[None]:
    """Only a run that ends lets go of what an earlier edit of its sweep referred to."""
    lock = str(home.lock(ledger.spec.name))
    mark = Mark(reference=_reference(home, ledger).path, host=platform.node(), lock=lock)
    path = f"{RUNNING}/{digest([mark.reference, mark.host])}.json"
    _write(ledger.store, path, mark)
    try:
        yield
        reference = _reference(home, ledger, filter(None, map(ledger.store.find, ledger.stages)))
        _write(ledger.store, reference.path, reference)
    finally:
        with suppress(OSError):  # it must not hide why the run ended
            ledger.store.delete(path)


def keep(home: Home, ledger: "Ledger") -> None:
    """Adds the plan as it stands. Keys that wait for a result may yet turn out to be old ones."""
    reference = _reference(home, ledger)
    with suppress(FileNotFoundError, ValueError):
        earlier = Reference(**json.loads(ledger.store.get(reference.path)))
        stages = sorted({*earlier.stages, *reference.stages})
        reference = replace(earlier, stages=stages)
    _write(ledger.store, reference.path, reference)


def keep_fetched(home: Home, name: str, folders: Iterable[str]) -> None:
    reference = Reference(name=name, origin=FETCHED, stages=sorted(folders))
    _write(home.store(), reference.path, reference)


def _reference(home: Home, ledger: "Ledger", made: Iterable[Manifest] = ()) -> Reference:
    folders = {stage.folder for stage in (*ledger.inspections, *ledger.stages)}
    folders.update(re.findall(rf"{UPLOADS}/images-\w+", ledger.spec.data.source))
    return Reference(
        name=ledger.spec.name,
        origin=str(home.path) if home.store_uri else "",
        stages=sorted(folders),
        attempts=sorted(manifest.attempt for manifest in made),
    )


def _write(store: Store, path: str, record: Reference | Mark) -> None:
    store.publish(path, json.dumps(asdict(record), indent=1).encode())
