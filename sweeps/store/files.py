"""Files at any pyarrow.fs location. Each request sits out an outage."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from sweeps.errors import SweepError
from sweeps.store.outages import Outages, once_visible


class Location:
    """Paths are from the location's root."""

    def __init__(self, location: str, handed_over: bool = False) -> None:
        """`handed_over` is for the copy that a driver sends to another process."""
        self.uri = location.rstrip("/") if "://" in location else _local_uri(location)
        self.local = self.uri.startswith("file://")
        self._handed_over = handed_over
        self._outages = Outages(self.uri, has_answered=handed_over)
        try:
            # It may ask for a bucket's region, but need not: so it does not count as an answer.
            opening = Outages(self.uri, has_answered=handed_over)
            self.fs, self.root = opening.outlast(fs.FileSystem.from_uri, self.uri)
        except (pa.ArrowException, OSError) as error:
            raise SweepError(f"cannot open the store {location}: {error}") from error

    def __reduce__(self) -> tuple[type, tuple[str, bool]]:
        return type(self), (self.uri, True)

    def get(self, path: str) -> bytes:
        def read() -> bytes:
            with self._open(path) as stream:
                return stream.read()

        return self._outages.outlast(read)

    def get_written(self, path: str) -> bytes:
        """A file that another machine may have written only just now."""

        def look() -> bytes:
            try:
                return self.get(path)
            except FileNotFoundError:
                self._look_again(path)
                raise

        return once_visible(look)

    def download(self, path: str, file: Path, header_bytes: int) -> bytes:
        """Copies all but the header, which it returns."""

        def copy() -> bytes:
            with self._open(path) as stream, file.open("wb") as target:
                header = stream.read(header_bytes)
                shutil.copyfileobj(stream, target, 1 << 24)
            return header

        return self._outages.outlast(copy)

    def sizes(self, paths: list[str]) -> list[int | None]:
        infos = self._outages.outlast(self.fs.get_file_info, [f"{self.root}/{p}" for p in paths])
        return [info.size for info in infos]

    def put(self, path: str, *parts: bytes | pa.Buffer) -> None:
        self._outages.outlast(self._put_once, path, *parts)

    def publish(self, path: str, *parts: bytes | pa.Buffer) -> None:
        """Write so that no reader sees a part. An object store's writes already work so."""
        self._outages.outlast(self._publish_once, path, *parts)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._outages.outlast(self.fs.delete_file, f"{self.root}/{path}")

    def _open(self, path: str) -> pa.NativeFile:
        return self.fs.open_input_stream(f"{self.root}/{path}", compression=None)

    def _put_once(self, path: str, *parts: bytes | pa.Buffer) -> None:
        if self.local:
            self.fs.create_dir(f"{self.root}/{path}".rpartition("/")[0])
        with self.fs.open_output_stream(f"{self.root}/{path}", compression=None) as stream:
            for part in parts:
                stream.write(part)

    def _publish_once(self, path: str, *parts: bytes | pa.Buffer) -> None:
        if not self.local:
            return self._put_once(path, *parts)
        draft = f"{path}.{uuid.uuid4().hex[:12]}"
        try:
            self._put_once(draft, *parts)
            self.fs.move(f"{self.root}/{draft}", f"{self.root}/{path}")
        finally:
            with suppress(OSError):
                self.fs.delete_file(f"{self.root}/{draft}")

    def _look_again(self, path: str) -> None:
        """Opening a folder makes an NFS client ask whether it has changed."""
        for folder in reversed(Path(path).parents) if self.local else ():
            with suppress(OSError):
                os.scandir(self.root / folder).close()


def _local_uri(path: str) -> str:
    return Path(path).expanduser().resolve().as_uri()
