"""Listing and reading bytes, on a local disk or under a pyarrow.fs URI.

Every image, whatever holds it, is addressed as a range of bytes in one file. So any worker
reads any image directly, and nothing after the survey knows about containers.
"""

import functools
import os
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs

from ace_ray.errors import InputError
from ace_ray.wording import closest

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}
_REMOTE_READERS = 16
_REMOTE_GAP = 64 << 10  # Reading over a gap this small costs less than another request.
_REMOTE_SPAN = 4 << 20


class File(NamedTuple):
    """A file as its owner sees it (`path`, relative to the source), and where its bytes lie.

    A path that ends in "/" is a folder. No `holder` means that the file does not exist.
    """

    path: str
    uri: str = ""  # Any URI on the holder's filesystem; empty for the local disk.
    holder: str = ""
    offset: int = 0
    length: int = 0
    stamp: str = ""  # Changes when the holder is rewritten.
    digest: str = ""  # Empty until someone has read the bytes.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        _, dot, suffix = self.name.rpartition(".")
        return suffix.lower() if dot else ""


def is_clutter(name: str) -> bool:
    """Whether an operating system or a tool, not the user, left this file or folder."""
    return name.startswith(".") or name.lower() in _CLUTTER


@functools.cache
def connect(uri: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """The filesystem of a URI, and the URI's path on it."""
    return pyarrow.fs.FileSystem.from_uri(uri) if uri else (pyarrow.fs.LocalFileSystem(), "")


def locate(source: str) -> tuple[str, str]:
    """The URI (empty for the local disk) and the path of a path or a URI."""
    if "://" not in source:
        return "", str(Path(source).expanduser().absolute())
    try:
        filesystem, path = connect(source)
    except (pa.ArrowException, ValueError, ImportError) as error:
        raise InputError(f"{source} cannot be opened: {error}") from error
    return "" if filesystem.type_name == "local" else source, path.rstrip("/")


def look_up(uri: str, holder: str, path: str) -> File | None:
    """The plain file at `holder`, known as `path`, if there is one."""
    if uri:
        info = connect(uri)[0].get_file_info(holder)
        return _remote_file(uri, info, path) if info.is_file else None
    try:
        status = os.stat(holder)  # noqa: PTH116 (a Path for each image would triple a survey)
    except FileNotFoundError, NotADirectoryError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    # The change time also catches two files swapped by renaming, which keeps the other two.
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return File(path, "", holder, 0, status.st_size, stamp)


def list_folder(
    uri: str,
    root: str,
    *,
    avoid: Collection[Path] = (),
    skip: Callable[[str], bool] = is_clutter,
) -> list[File]:
    """Everything below `root`, through links, but the folders to `avoid` and names to `skip`."""
    if not uri:
        if not Path(root).is_dir():
            raise InputError(f"{root} does not exist.{_suggestion(Path(root))}")
        closed = frozenset(folder.resolve() for folder in (*avoid, Path(root)))
        return list(_walk(root, "", closed, skip))
    found = []
    for info in connect(uri)[0].get_file_info(pyarrow.fs.FileSelector(root, recursive=True)):
        path = info.path.removeprefix(root).lstrip("/")
        if info.is_file and not any(map(skip, path.split("/"))):
            found.append(_remote_file(uri, info, path))
    return found


def open_holder(file: File) -> pa.NativeFile:
    return connect(file.uri)[0].open_input_file(file.holder)


def read(file: File) -> bytes:
    if not file.length:
        return b""
    with open_holder(file) as stream:
        return stream.read_at(file.length, file.offset)


def read_many(files: Sequence[File]) -> Iterator[tuple[int, bytes]]:
    """Each file's position in `files` and its bytes, in the order that is quickest to read."""
    order = sorted(range(len(files)), key=lambda row: (files[row].holder, files[row].offset))
    if not any(file.uri for file in files):
        yield from ((row, read(files[row])) for row in order)
        return
    spans = _merge_neighbours(files, order)
    with ThreadPoolExecutor(_REMOTE_READERS) as pool:
        for start in range(0, len(spans), _REMOTE_READERS):  # In waves, to bound the memory.
            wave = spans[start : start + _REMOTE_READERS]
            fetched = pool.map(read, [span for span, _ in wave])
            for (span, rows), data in zip(wave, fetched, strict=True):
                for row in rows:
                    begin = files[row].offset - span.offset
                    yield row, data[begin : begin + files[row].length]


def _merge_neighbours(files: Sequence[File], order: list[int]) -> list[tuple[File, list[int]]]:
    spans: list[tuple[File, list[int]]] = []
    for row in order:
        file = files[row]
        if spans:
            span, rows = spans[-1]
            start = file.offset - span.offset
            if span.holder == file.holder and start <= min(span.length + _REMOTE_GAP, _REMOTE_SPAN):
                rows.append(row)
                spans[-1] = span._replace(length=max(span.length, start + file.length)), rows
                continue
        spans.append((file, [row]))
    return spans


def _remote_file(uri: str, info: pyarrow.fs.FileInfo, path: str) -> File:
    return File(path, uri, info.path, 0, info.size, f"{info.size} {info.mtime_ns}")


def _walk(
    folder: str, prefix: str, closed: frozenset[Path], skip: Callable[[str], bool]
) -> Iterator[File]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not skip(entry.name)]
    for entry in visible:
        path = prefix + entry.name
        if not path.isprintable() and path != path.encode(errors="replace").decode():
            raise InputError(f"The name of {entry.path!r} is not valid UTF-8. Rename it.")
        if not entry.is_dir():
            yield look_up("", entry.path, path) or File(path)
        elif (real := Path(entry.path).resolve()) not in closed:  # A link may lead back up.
            yield File(f"{path}/")
            yield from _walk(entry.path, f"{path}/", closed | {real}, skip)


def _suggestion(missing: Path) -> str:
    parent = next(folder for folder in missing.parents if folder.is_dir())
    wanted, *rest = missing.relative_to(parent).parts
    names = {child.name: str(child.joinpath(*rest)) for child in parent.iterdir()}
    names |= {"digits": "digits", "cifar10": "cifar10", "imagenet50": "imagenet50:PATH"}
    close = closest(wanted, names)
    return f" Did you mean {names[close]}?" if close and names[close] != str(missing) else ""
