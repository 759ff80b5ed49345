"""What a survey keeps so that the next one is quick: file digests, and unpacked images.

A container without random access is copied once into a *spool*: its members back to back in one
file. No name from a container ever becomes a path on the disk, so none can lead outside the cache.
Writers hold a lock and publish by renaming, so a second process waits and a killed one leaves
nothing that will be read.
"""

import hashlib
import io
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from ace_ray.errors import InputError
from ace_ray.files import drafting
from ace_ray.images.io.files import File, read_many

MAX_EXPANSION = 100
EXPANSION_ALLOWANCE = 512 << 20
_MEMBER_COST = 4096  # As on a disk, so that a flood of empty members meets the limit too.
_VERSION = 2  # Raise it when what is cached changes.


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def locked(target: Path) -> FileLock:
    target.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(target.with_name(f"{target.name}.lock"))


class Spool:
    """Takes the members of one container, up to the limit on expansion."""

    def __init__(self, sink: IO[bytes], holder: Path, container: File) -> None:
        self._sink, self._holder, self._container = sink, str(holder), container
        self._room = EXPANSION_ALLOWANCE + MAX_EXPANSION * container.length

    def expect(self, size: int, members: int) -> None:
        """Refuses at once if what a container declares will not fit."""
        if size + members * _MEMBER_COST > self._room:
            raise InputError(
                f"{self._container.name} expands to more than {MAX_EXPANSION} times its size plus "
                f"{EXPANSION_ALLOWANCE >> 20} MiB, which is the limit. If you trust it, unpack it "
                "yourself and give the folder."
            )

    def charge(self, size: int) -> None:
        """Counts a member against the limit."""
        self.expect(size, 1)
        self._room -= size + _MEMBER_COST

    def add(self, path: str, content: IO[bytes] | bytes) -> File:
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        start, hasher = self._sink.tell(), hashlib.sha256()
        while chunk := stream.read(1 << 20):
            hasher.update(chunk)
            self._sink.write(chunk)
        length = self._sink.tell() - start
        stamp = self._container.stamp
        return File(path, "", self._holder, start, length, stamp, hasher.hexdigest()[:32])


def spooled(container: File, cache: Path, fill: Callable[[Spool], Iterable[File]]) -> list[File]:
    """The members that `fill` yields. It runs only if the container is new or has changed."""
    place = digest(f"{container.uri} {container.holder} {container.offset}".encode())
    state = digest(f"{_VERSION} {container.stamp} {cache}".encode())
    folder = cache / "unpacked" / place
    members, holder = folder / f"{state}.parquet", folder / f"{state}.bin"
    with locked(folder):
        if not (members.exists() and holder.exists()):
            shutil.rmtree(folder, ignore_errors=True)  # Outdated copies, and a killed run's draft.
            with drafting(holder) as draft, draft.open("wb") as sink:
                try:
                    files = list(fill(Spool(sink, holder, container)))
                except OSError as error:  # As likely the container's fault as the draft's.
                    raise InputError(f"{container.name} cannot be unpacked: {error}") from error
            _save(files, File._fields, members)
        return list(map(File, *_columns(members), strict=True))


def with_digests(files: Sequence[File], cache: Path, source: str) -> list[str]:
    """The digest of each file's bytes, reading only those that changed since the last time."""
    if all(file.digest for file in files):
        return [file.digest for file in files]
    memory = cache / "digests" / f"{_VERSION}-{digest(source.encode())}.parquet"
    with locked(memory):
        known = {}
        if memory.exists():
            places, stamps, digests = _columns(memory)
            known = dict(zip(places, zip(stamps, digests, strict=True), strict=True))
        places = [f"{file.holder} {file.offset}" for file in files]
        new = [
            row
            for row, (file, place) in enumerate(zip(files, places, strict=True))
            if not file.digest and (place not in known or known[place][0] != file.stamp)
        ]
        for position, data in read_many([files[row] for row in new]):
            known[places[new[position]]] = files[new[position]].stamp, digest(data)
        if new:
            rows = [(place, *state) for place, state in known.items()]
            _save(rows, ("place", "stamp", "digest"), memory)
    return [file.digest or known[place][1] for file, place in zip(files, places, strict=True)]


def _save(rows: Sequence[tuple[Any, ...]], fields: Sequence[str], target: Path) -> None:
    columns = {field: [row[i] for row in rows] for i, field in enumerate(fields)}
    with drafting(target) as draft:
        pq.write_table(pa.table(columns), draft)


def _columns(source: Path) -> list[list[Any]]:
    return [column.to_pylist() for column in pq.ParquetFile(source).read().columns]
