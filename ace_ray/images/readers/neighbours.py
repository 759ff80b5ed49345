"""Finds the image files that the cells of a table name."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ace_ray.errors import InputError
from ace_ray.images.io.files import File, list_folder, look_up
from ace_ray.images.io.formats import has_image_suffix
from ace_ray.images.readers.names import ANNOTATION, is_a, split_in
from ace_ray.wording import some


class Neighbours:
    """The files under one root, which is also where the paths of their tables start.

    `root` is a folder, or "" for an archive. Its `files` are listed when needed, if not given.
    """

    def __init__(self, uri: str, root: str, files: Sequence[File] | None = None) -> None:
        self._uri, self._root, self._files = uri, root and posixpath.normpath(root), files
        self.in_archive = not root

    def find(self, table: File, written: str) -> File:
        """A file with no holder if there is none, so that it is reported with the broken ones."""
        matches = self.matches(table, written)
        if len(matches) > 1:
            raise InputError(
                f"{written} in {table.name} may mean {some(sorted(m.path for m in matches))}."
                " Write its whole path."
            )
        return matches[0] if matches else File(normal(written))

    def matches(self, table: File, written: str) -> list[File]:
        path, folder = normal(written), posixpath.dirname(table.path)
        if found := self._at(folder, str(Path(path).expanduser()) if path[:2] == "~/" else path):
            return [found]
        for ending in _endings(path)[1:]:
            # Written before the folder moved, or from a folder further up.
            is_outer = f"{self._root}/{folder}".rstrip("/").endswith(f"/{path[: -len(ending) - 1]}")
            if (is_outer or PureWindowsPath(path).root) and (found := self._at(folder, ending)):
                return [found]
        matches = self._by_ending.get(_loosely(path.lstrip("/")), [])
        preferences: list[Callable[[str], bool]] = [
            lambda place: not any(is_a(name, ANNOTATION) for name in place.split("/")[:-1]),
            lambda place: place.startswith(f"{folder}/"),
            lambda place: split_in(posixpath.dirname(place)) == (split_in(table.path) or "train"),
        ]
        for prefers in preferences:
            if len(matches) > 1:
                matches = [file for file in matches if prefers(file.path)] or matches
        return matches

    def _at(self, folder: str, path: str) -> File | None:
        place = posixpath.normpath(posixpath.join(self._root, folder, path))
        inside = place.removeprefix(f"{self._root}/") if self._root else place
        # One listing of a bucket is quicker than a request for each image.
        known = self._listed.get(inside) if self._uri or self._files is not None else None
        return known or (
            look_up(self._uri, place, inside) if self._root and "\0" not in place else None
        )

    @cached_property
    def _listed(self) -> dict[str, File]:
        files = list_folder(self._uri, self._root) if self._files is None else self._files
        return {file.path: file for file in files}

    @cached_property
    def _by_ending(self) -> dict[str, list[File]]:
        """Tables often leave out the folder of images or the extension, or come from Windows."""
        files = defaultdict(list)
        for file in self._listed.values():
            if has_image_suffix(file.path):
                for ending in _endings(_loosely(file.path)):
                    files[ending].append(file)
                    files[ending.rpartition(".")[0]].append(file)
        return files


def normal(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/"))


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _loosely(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
