"""Finds out what kind of source a user gave, and hands it to its reader."""

from collections.abc import Callable, Sequence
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
from ace_ray.images.readers.folders import NoClassFolders, read_class_folders, split_in
from ace_ray.images.readers.label_files import is_manifest, read_manifest
from ace_ray.images.readers.parquet import is_parquet, read_parquet
from ace_ray.images.readers.tables import check_tables
from ace_ray.wording import some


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
            return read_class_folders(list_digits(reading.cache), reading)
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
    return _read_collection(files, None, reading)


def _read_file(file: File, reading: Reading) -> list[Sample]:
    if is_parquet(file):
        return _read_tables([file], read_parquet, None, reading)
    if is_manifest(file):
        return _read_tables([file], read_manifest, None, reading)
    if not is_archive(file):
        raise InputError(
            f"{file.holder} is no source. Give a folder of class folders, a zip or tar of one, "
            "Parquet, or a CSV of paths and labels."
        )
    members = list_archive(file, reading.cache)
    return _read_collection(members, members, reading)


def _read_collection(
    files: list[File], archive: Sequence[File] | None, reading: Reading
) -> list[Sample]:
    """A folder's files, or an archive's: CIFAR batches, Parquet, class folders or a CSV."""
    others = [file for file in files if not has_image_suffix(file.path)]
    if batches := list(filter(is_cifar_batch, others)):
        return read_class_folders(list_cifar(batches, reading.cache), reading)
    # An export may have a figure beside it, and class folders may have a small table.
    parquets = list(filter(is_parquet, others))
    if parquets and _size(parquets) > _size(files) - _size(others):
        return _read_tables(parquets, read_parquet, archive, reading)
    tables = sorted(filter(is_manifest, others))
    try:
        samples = read_class_folders(files, reading)
    except NoClassFolders:
        if len(tables) > 1:
            tables = [table for table in tables if split_in(table.path)]
        if not tables:
            raise
        reading.notes.append(f"Labels were read from {some(table.path for table in tables)}.")
        return _read_tables(tables, read_manifest, archive, reading)
    if tables:
        reading.notes.append(
            f"Labels were read from the folders. If {tables[0].path} holds them, give that file "
            "as the source."
        )
    return samples


def _size(files: list[File]) -> int:
    return sum(file.length for file in files)


def _read_tables(
    tables: list[File],
    reader: Callable[[File, Sequence[File] | None, Reading], list[Sample]],
    archive: Sequence[File] | None,
    reading: Reading,
) -> list[Sample]:
    samples = [sample for table in sorted(tables) for sample in reader(table, archive, reading)]
    check_tables(tables, samples, reading)
    return samples
