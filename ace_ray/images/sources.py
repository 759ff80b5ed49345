"""Finds out what kind of source a user gave, and hands it to its reader."""

from pathlib import Path

from ace_ray.images.archives import list_archive
from ace_ray.images.catalogue import Catalogue, Reading, assemble
from ace_ray.images.digits import list_digits
from ace_ray.images.files import list_folder, locate, look_up
from ace_ray.images.folders import read_class_folders


def survey(
    source: str, cache: Path, *, group: str | None = None, per_class: int | None = None
) -> Catalogue:
    reading = Reading(source=source, cache=cache.absolute(), group=group)
    uri, path = locate(source)
    if source == "digits":
        files = list_digits(reading.cache)
    elif file := look_up(uri, path, Path(path).name):
        files = list_archive(file, reading.cache)
    else:
        files = list_folder(uri, path, avoid=[cache, cache.parent])
    return assemble(read_class_folders(files, reading), reading, per_class)
