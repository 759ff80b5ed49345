"""Finds out what kind of source a user gave, and hands it to its reader."""

import posixpath
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Catalogue, Reading, Sample, assemble
from ace_ray.images.datasets.cifar import download_cifar, is_cifar_batch, list_cifar
from ace_ray.images.datasets.digits import list_digits
from ace_ray.images.datasets.imagenet import read_imagenet50
from ace_ray.images.io.archives import is_archive, list_archive
from ace_ray.images.io.files import File, list_folder, locate, look_up
from ace_ray.images.io.formats import has_image_suffix, is_image, refuse_unreadable
from ace_ray.images.packing import INDEX, read_pack
from ace_ray.images.readers.choices import deciding
from ace_ray.images.readers.collection import ImageCollection
from ace_ray.images.readers.label_files import is_label_file, named_as_written, read_label_file
from ace_ray.images.readers.names import ANNOTATION, LISTS, is_a
from ace_ray.images.readers.neighbours import Neighbours
from ace_ray.images.readers.parquet import is_parquet, read_parquet
from ace_ray.images.readers.split_lists import with_folder_splits
from ace_ray.images.readers.tables import read_tables


def survey(
    source: str,
    cache: Path,
    *,
    group: str | None = None,
    per_class: int | None = None,
    label: str | None = None,
    layout: str | None = None,
    known_classes: Sequence[str] = (),
) -> Catalogue:
    """Lists a source's images and labels. It decodes nothing, and writes only under `cache`.

    `source` is a path, a pyarrow.fs URI, digits, cifar10 or imagenet50:PATH. `group` is a column
    of a table, or else a regular expression on an image's path. `per_class` keeps a fixed subset
    of at most that many images in each class. `label` names a table's column of labels, and
    `layout` says what each level of folders means. `known_classes` are those of a model that is to
    be scored on the source, which may then hold a single class.
    """
    reading = Reading(
        source=source,
        cache=cache.absolute(),
        group=group,
        label=label,
        layout=layout,
        known_classes=known_classes,
    )
    try:
        return assemble(_read(source, reading), reading, per_class)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error}") from error


def image_files(folder: str | Path) -> list[Path]:
    """The images at any depth of a local folder, sorted, without the files that a survey skips."""
    files = list_folder("", str(folder))
    found = list(filter(is_image, files))
    refuse_unreadable(files, found)
    return sorted(Path(folder, file.path) for file in found)


def _read(source: str, reading: Reading) -> list[Sample]:
    match source.partition(":"):
        case ("digits", "", ""):
            return _read_collection(list_digits(reading.cache), "", "", reading)
        case ("cifar10", "", ""):
            source = str(download_cifar(reading.cache))
        case ("imagenet50", _, root):
            return read_imagenet50(root, reading)
    uri, path = locate(source)
    if file := look_up(uri, path, Path(path).name):
        return _read_file(file, reading)
    if index := look_up(uri, f"{path}/{INDEX}", INDEX):
        return read_pack(index, reading)
    # The home, with its figures, may lie inside the source.
    files = list_folder(uri, path, avoid=[reading.cache, reading.cache.parent])
    return _read_collection(files, uri, path, reading)


def _read_file(file: File, reading: Reading) -> list[Sample]:
    if is_archive(file):
        return _read_collection(list_archive(file, reading.cache), "", "", reading)
    if not (is_parquet(file) or is_label_file(file)):
        raise InputError(
            f"{file.holder} is no source. Give a folder of class folders, a zip or tar of one, "
            "Parquet, or a CSV or text file of paths and labels."
        )
    _refuse_layout(file, reading)
    root = posixpath.dirname(file.holder)
    if is_parquet(file):
        return deciding(partial(read_parquet, [file], Neighbours(file.uri, root)), reading)
    above, folder = posixpath.split(root)
    if is_a(folder, ANNOTATION, LISTS):  # The images of meta/train.txt lie beside meta.
        root, file = above, file._replace(path=f"{folder}/{file.name}")
    tables = [read_label_file(file, Neighbours(file.uri, root))]
    samples = deciding(partial(read_tables, tables), reading)
    return named_as_written(with_folder_splits(samples), tables)


def _read_collection(files: list[File], uri: str, root: str, reading: Reading) -> list[Sample]:
    """The files of the folder `root`, or else an archive's: CIFAR batches, Parquet or images."""
    others = [file for file in files if not has_image_suffix(file.path)]
    if batches := list(filter(is_cifar_batch, others)):
        return _read_collection(list_cifar(batches, reading.cache), "", "", reading)
    neighbours = Neighbours(uri, root, files)
    # An export may have a figure beside it, and class folders may have a small table.
    parquets = list(filter(is_parquet, others))
    if parquets and _size(parquets) > _size(files) - _size(others):
        _refuse_layout(parquets[0], reading)
        return deciding(partial(read_parquet, parquets, neighbours), reading)
    return deciding(ImageCollection(files, neighbours).read, reading)


def _refuse_layout(table: File, reading: Reading) -> None:
    if reading.layout:
        raise InputError(f"data.layout is for folders, but {table.name} is a table. Leave it out.")


def _size(files: list[File]) -> int:
    return sum(file.length for file in files)
