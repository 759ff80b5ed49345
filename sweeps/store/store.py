"""The store: what has been computed, under its content key, at any pyarrow.fs location.

A stage writes into a fresh attempt folder and publishes its manifest last. So a reader sees a
whole output or none, whoever is killed when, and two writers of one key do no harm.
"""

import hashlib
import json
import logging
import platform
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from sweeps.errors import SweepError
from sweeps.store.files import Location
from sweeps.store.keys import Keyed, digest

FORMAT = 2
MANIFEST = "manifest.json"
CHECKPOINTS = ("checkpoint", "checkpoint-before")  # the second, in case the first is damaged
LIBRARIES = (
    "ace-ray",
    "torch",
    "torchvision",
    "torch-pruning",
    "ray",
    "numpy",
    "pillow",
    "onnxruntime",
)
SEAL_BYTES = 32

File = dict[str, Any]  # its size and sha256


class Damaged(OSError):
    pass


class Manifest(BaseModel, frozen=True):
    format: int
    settings: dict[str, Any]
    attempt: str  # the folder of its files, from the store's root
    files: dict[str, File]
    result: dict[str, Any]
    parents: dict[str, str]  # key: output digest
    versions: dict[str, str]
    hardware: str
    node: str

    @cached_property
    def digest(self) -> str:
        """Of its output and its ancestors': equal files may come from different models."""
        return digest(
            [self.files, self.parents] if self.format > 1 and self.parents else self.files
        )


class Store(Location):
    def __init__(self, location: str, handed_over: bool = False) -> None:
        super().__init__(location, handed_over)
        self._found: dict[str, Manifest] = {}
        self._absent: set[str] | None = None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within it a missing stage is looked for only once, since each look may be a request."""
        self._absent = set()
        try:
            yield
        finally:
            self._absent = None

    def find(self, stage: Keyed) -> Manifest | None:
        """The stage's manifest if it is done: whole, and made from ancestors that are done."""
        if self._absent and stage.key in self._absent:
            return None
        manifest = self._found.get(stage.key) or self._load(stage)
        if manifest is None:
            if self._absent is not None:
                self._absent.add(stage.key)
            return None
        self._found[stage.key] = manifest
        for parent in stage.parents:
            made = self.find(parent)
            if not made or made.digest != manifest.parents[parent.key]:
                del self._found[stage.key]
                return None
        return manifest

    def forget(self, stage: Keyed) -> None:
        """The stage, and all that was made from it, is no longer done."""
        self._found.pop(stage.key, None)
        self.delete(f"{stage.folder}/{MANIFEST}")

    def refresh(self) -> None:
        """For when another process has found a stage damaged."""
        self._found.clear()

    def wait_for(self, stage: Keyed) -> Manifest | None:
        """Like `find`, for a stage that another machine says is done. It may be slow to show."""
        if not self.find(stage) and all(map(self.wait_for, stage.parents)):
            with suppress(FileNotFoundError, ValueError):
                stored = json.loads(self.get_written(f"{stage.folder}/{MANIFEST}"))
                if not self.find(stage):
                    self._wait_for_files(Manifest(**stored))
        return self.find(stage)

    def _wait_for_files(self, manifest: Manifest) -> None:
        paths = [f"{manifest.attempt}/{name}" for name in manifest.files]
        for path, size in zip(paths, self.sizes(paths), strict=True):
            if size is None:
                self.get_written(path)

    def __getitem__(self, stage: Keyed) -> Manifest:
        manifest = self.find(stage) or (self.wait_for(stage) if self._handed_over else None)
        if manifest is None:
            raise Damaged(f"{stage.folder} is missing from the store {self.uri}")
        return manifest

    def read(self, stage: Keyed, name: str) -> bytes:
        return self.loader(stage, name)()

    def loader(self, stage: Keyed, name: str) -> Callable[[], bytes]:
        """Reads one file of a stage, in any process."""
        manifest = self[stage]
        path = f"{manifest.attempt}/{name}"
        return partial(self._verified, path, manifest.files[name]["sha256"], stage.folder)

    def _verified(self, path: str, sha256: str, folder: str) -> bytes:
        data = self.get_written(path) if self._handed_over else self.get(path)
        if hashlib.sha256(data).hexdigest() != sha256:
            self.publish(f"{folder}/{MANIFEST}", b"")  # others would wait for a missing one
            self.refresh()
            raise Damaged(f"{path} is damaged; running again remakes it")
        return data

    def uri_of(self, stage: Keyed, name: str = "") -> str:
        base, mark, query = self.uri.partition("?")
        return f"{base}/{self[stage].attempt}/{name}{mark}{query}"

    def attempt(self, stage: Keyed) -> Attempt:
        return Attempt(self, stage, f"{stage.folder}/{uuid.uuid4().hex[:12]}")

    def save_checkpoint(self, stage: Keyed, file: Path) -> None:
        """One that cannot be written is skipped, since the training can go on without it."""
        last, before = (f"{stage.folder}/{name}" for name in CHECKPOINTS)
        seal = self._seal(stage, file)
        with suppress(OSError):  # there may be none, and S3 moves no file of over 5 GB
            self.fs.move(f"{self.root}/{last}", f"{self.root}/{before}")
        try:
            with pa.memory_map(str(file)) as mapped:
                self._publish_once(last, seal, mapped.read_buffer())
        except OSError as error:
            logging.getLogger(__name__).warning("Skipped %s: %s", last, error)

    def fetch_checkpoint(self, stage: Keyed, file: Path) -> bool:
        """Copies the newest checkpoint that is whole and from today's parents, if there is one."""
        for path in (f"{stage.folder}/{name}" for name in CHECKPOINTS):
            with suppress(FileNotFoundError):
                if self.download(path, file, SEAL_BYTES) == self._seal(stage, file):
                    return True
                self.delete(path)  # or it would next take the place of a whole one
        return False

    def _seal(self, stage: Keyed, file: Path) -> bytes:
        with file.open("rb") as stream:
            seal = hashlib.file_digest(stream, "sha256")
        seal.update(digest([self[parent].digest for parent in stage.parents]).encode())
        return seal.digest()

    def _load(self, stage: Keyed) -> Manifest | None:
        try:
            stored = json.loads(self.get(f"{stage.folder}/{MANIFEST}"))
        except FileNotFoundError, ValueError:
            return None
        if stored["format"] > FORMAT:
            raise SweepError(f"{self.uri} was written by a newer ace-ray: upgrade this one")
        manifest = Manifest(**stored)
        sizes = self.sizes([f"{manifest.attempt}/{name}" for name in manifest.files])
        return manifest if sizes == [file["size"] for file in manifest.files.values()] else None


@dataclass
class Attempt:
    store: Store
    stage: Keyed
    folder: str
    files: dict[str, File] = field(default_factory=dict)

    def write(self, name: str, data: bytes | pa.Buffer) -> File:
        self.store.put(f"{self.folder}/{name}", data)
        self.files[name] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        return self.files[name]

    def commit(self, result: dict[str, Any], hardware: str = "") -> None:
        manifest = Manifest(
            format=FORMAT,
            settings=self.stage.settings,
            attempt=self.folder,
            files=self.files,
            result=result,
            parents={parent.key: self.store[parent].digest for parent in self.stage.parents},
            versions=_versions(),
            hardware=hardware,
            node=platform.node(),
        )
        text = manifest.model_dump_json(indent=1)
        self.store.publish(f"{self.stage.folder}/{MANIFEST}", text.encode())
        for name in CHECKPOINTS:
            self.store.delete(f"{self.stage.folder}/{name}")


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
