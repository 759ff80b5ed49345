"""Splits for labelled images that have none: from lists, or from the folders that they lie in."""

import posixpath
import re
from collections.abc import Sequence

from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File, read
from ace_ray.images.readers.folders import ignored
from ace_ray.images.readers.lists import families
from ace_ray.images.readers.names import split_named
from ace_ray.images.readers.tables import ImageTable, row_splits
from ace_ray.images.readers.tree import Branch, split_folders
from ace_ray.wording import some


def with_listed_splits(
    samples: list[Sample],
    tables: Sequence[ImageTable],
    others: Sequence[File],
    used: list[File],
    reading: Reading,
) -> list[Sample]:
    """Gives samples without splits those of the source's lists, and adds the lists to `used`."""
    if not tables or len({sample.split for sample in samples}) > 1:
        return samples
    paths = {sample.file.path for sample in samples if sample.label}
    offers = [([t.file for t in family], listed_splits(family)) for family in families(tables)]
    for table in tables:
        if joined := _joined_splits(table, others):
            offers.append(([table.file, joined[0]], joined[1]))
    offers = [(files, splits) for files, splits in offers if _divides(splits, paths)]
    if not offers:
        return samples
    files, splits = offers[0]
    if any(other != splits for _, other in offers):
        names = some((",".join(file.path for file in files) for files, _ in offers), 2)
        reading.notes.append(f"Ignored the lists of splits, since they disagree: {names}.")
        return samples
    used += files
    reading.notes.append(f"Splits were read from {some(file.path for file in files)}.")
    unlisted = "" if "train" in splits.values() else "train"
    if not unlisted:
        reading.notes.extend(ignored(list(paths - splits.keys()), "image", "in none of those"))
    return [
        sample._replace(split=split)
        for sample in samples
        if (split := splits.get(sample.file.path, unlisted))
    ]


def with_folder_splits(samples: list[Sample]) -> list[Sample]:
    """Where a table gives no splits but all its images lie in split folders, those count."""
    if any(sample.split for sample in samples):
        return samples
    folders = [tuple(sample.file.path.split("/")[:-1]) for sample in samples]
    splits = split_folders(Branch.of((folder, "", 1) for folder in set(folders)))
    of = {f: splits[f[:n]] for f in set(folders) for n in range(len(f) + 1) if f[:n] in splits}
    if len(of) < len(set(folders)) or "train" not in of.values():
        return samples
    return [s._replace(split=of[folder]) for s, folder in zip(samples, folders, strict=True)]


def listed_splits(family: Sequence[ImageTable]) -> dict[str, str]:
    """The split of each image that the tables put in one. Of two, train wins."""
    found: dict[str, str] = {}
    for table in family:
        for image, written in zip(table.images, row_splits(table)[1], strict=True):
            if (split := split_named(written)) and found.get(image.path) != "train":
                found[image.path] = split
    return found


def _joined_splits(table: ImageTable, others: Sequence[File]) -> tuple[File, dict[str, str]] | None:
    """CUB's way: images.txt numbers the images, and train_test_split.txt marks train with 1."""
    path = posixpath.join(posixpath.dirname(table.file.path), "train_test_split.txt")
    file = next((file for file in others if file.path == path), None)
    if file is None or table.file.name != "images.txt" or len(table.columns) != 1:
        return None
    marks = dict(re.findall(r"(\S+)[ \t]+([01])\s", read(file).decode(errors="replace") + "\n"))
    (keys,) = table.columns.values()
    rows = [(image, key) for image, key in zip(table.images, keys, strict=True) if key in marks]
    return file, {image.path: "train" if marks[key] == "1" else "test" for image, key in rows}


def _divides(splits: dict[str, str], paths: set[str]) -> bool:
    """Whether lists divide these images: with train and more, or by naming a test part alone."""
    kinds = {splits[path] for path in paths & splits.keys()}
    if "train" in kinds:
        return len(kinds) > 1
    return "test" in kinds and 2 * len(paths & splits.keys()) <= len(paths)
