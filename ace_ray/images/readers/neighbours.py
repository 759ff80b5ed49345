"""Finds the image files that the cells of a table name."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ace_ray.errors import InputError
from ace_ray.images.io.files import File, list_folder, look_up
from ace_ray.images.io.formats import has_image_suffix
from ace_ray.wording import some


class Neighbours:
    """The files around a table: from its own folder, or within the archive that holds it."""

    def __init__(self, table: File, archive: Sequence[File] | None) -> None:
        self._table, self._archive = table, archive
        self._folder = posixpath.dirname(table.holder if archive is None else table.path)

    def find(self, written: str) -> File:
        """A file with no holder if there is none, so that it is reported with the broken ones."""
        path = posixpath.normpath(written.replace("\\", "/"))
        found = self._at(str(Path(path).expanduser()) if path.startswith("~/") else path)
        if not found and PureWindowsPath(path).root:  # Written before the folder moved.
            found = next(filter(None, map(self._at, _endings(path)[1:])), None)
        matches = [found] if found else self._by_ending.get(_loosely(path), [])
        if len(matches) > 1:
            raise InputError(
                f"{written} in {self._table.name} may mean {some(sorted(m.path for m in matches))}."
                " Write its whole path."
            )
        return matches[0]._replace(path=path) if matches else File(path)

    def _at(self, path: str) -> File | None:
        place = posixpath.normpath(posixpath.join(self._folder, path))
        if self._archive is not None:
            return self._listed.get(place)
        # One listing of a bucket is quicker than a request for each image.
        known = self._listed.get(place) if self._table.uri else None
        return known or look_up(self._table.uri, place, path)

    @cached_property
    def _listed(self) -> dict[str, File]:
        if self._archive is not None:
            return {file.path: file for file in self._archive}
        return {file.holder: file for file in list_folder(self._table.uri, self._folder)}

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


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _loosely(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
