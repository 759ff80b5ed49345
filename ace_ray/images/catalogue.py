"""The one form that every source takes, whatever its container."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ace_ray.errors import InputError
from ace_ray.images.draws import shuffled
from ace_ray.images.io.cache import digest, with_digests
from ace_ray.images.io.files import File, read_many
from ace_ray.images.spelling import as_known, class_names
from ace_ray.wording import count, some

MAX_FILE_BYTES = 1 << 30
_LOCATOR = ["uri", "holder", "offset", "length"]


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    """The labelled images of a source, not yet decoded.

    `entries` has a row per image: `name`, `label` (a position in `classes`), `split`, `group`,
    then `file_digest` and the columns that locate its bytes.
    """

    classes: list[str]
    entries: pd.DataFrame
    notes: list[str]

    @cached_property
    def digest(self) -> str:
        """Of the content in its order; names and places are left out."""
        columns = ["label", "split", "group", "file_digest"]
        return digest(repr([self.classes, *(self.entries[c].tolist() for c in columns)]).encode())

    @property
    def local(self) -> bool:
        """Whether only this machine can decode the entries."""
        return bool(((self.entries["uri"] == "") & (self.entries["length"] > 0)).any())


class Sample(NamedTuple):
    """An image as a reader found it. Its name is `file.path`."""

    file: File
    label: str
    split: str = ""
    group: str = ""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the readers of one survey share."""

    source: str
    cache: Path
    group: str | None
    label: str | None = None
    layout: str | None = None
    known_classes: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)


def files_of(entries: pd.DataFrame) -> list[File]:
    columns = [entries[column].tolist() for column in ["name", *_LOCATOR, "file_digest"]]
    return [File._make((*where, "", digest)) for *where, digest in zip(*columns, strict=True)]


def read_surveyed(files: list[File]) -> Iterator[tuple[int, bytes]]:
    """As `read_many`, making sure that the bytes are those that the catalogue's digest covers."""
    try:
        for row, data in read_many(files):
            if digest(data) != files[row].digest:
                raise InputError(f"{files[row].path} has changed since it was listed. Run again.")
            yield row, data
    except OSError as error:
        raise InputError(f"An image that was listed cannot be read now: {error}") from error


def assemble(samples: list[Sample], reading: Reading, per_class: int | None) -> Catalogue:
    spelling = class_names(Counter((s.label, s.split) for s in samples), reading.notes)
    spelling = as_known(spelling, reading.known_classes)
    classes = sorted(set(spelling.values()))
    if len(classes) < (1 if reading.known_classes else 2):
        found = f"only one class, {classes[0]}" if classes else "no labelled images"
        raise InputError(f"{reading.source} holds {found}. A classifier needs two classes or more.")
    positions = {name: position for position, name in enumerate(classes)}
    labels = {written: positions[name] for written, name in spelling.items()}
    samples = sorted(_distinct(samples), key=lambda s: (labels[s.label], canonical_key(s)))
    if per_class is not None:
        samples = _thin(samples, labels, per_class)
    files = [sample.file for sample in samples]
    if huge := [file.path for file in files if file.length > MAX_FILE_BYTES]:
        raise InputError(f"An image file may take {MAX_FILE_BYTES >> 30} GiB at most: {some(huge)}")
    has_splits = len({sample.split for sample in samples}) > 1
    entries = pd.DataFrame(
        {
            "name": [file.path for file in files],
            "label": np.array([labels[sample.label] for sample in samples], dtype=np.int64),
            "split": [sample.split for sample in samples] if has_splits else "",
            "group": [sample.group for sample in samples],
            "file_digest": with_digests(files, reading.cache, reading.source),
            **{column: [getattr(file, column) for file in files] for column in _LOCATOR},
        }
    )
    if set(entries["split"].unique()) - {"calibration"} == {"train", "val"}:
        reading.notes.append(
            "The source has no test split. Unless data.split is set, its val images serve as the "
            "test set, and validation is drawn from train."
        )
    return Catalogue(classes=classes, entries=entries, notes=list(dict.fromkeys(reading.notes)))


def canonical_key(sample: Sample) -> tuple[str, ...]:
    """Orders a class by bare file name: what survives a change of format, nesting or container."""
    folder, _, name = unicodedata.normalize("NFC", sample.file.path).rpartition("/")
    stem = name.rpartition(".")[0] or name
    return stem.casefold(), sample.split, folder, stem, name


def grouped_by_path(samples: list[Sample], pattern: str | None) -> list[Sample]:
    """The samples, each in the group that `pattern` finds in its path."""
    if pattern is None:
        return samples
    try:
        expression = re.compile(unicodedata.normalize("NFC", pattern))
    except re.error as error:
        raise InputError(f"data.group {pattern!r} is no regular expression: {error}.") from error
    grouped, unmatched = [], []
    for sample in samples:
        if match := expression.search(unicodedata.normalize("NFC", sample.file.path)):
            group = "/".join(filter(None, match.groups())) if expression.groups else match[0]
            grouped.append(sample._replace(group=group))
        else:
            unmatched.append(sample.file.path)
    if unmatched:
        raise InputError(
            f"data.group {pattern!r} does not match the path of {count(len(unmatched), 'image')}: "
            f"{some(sorted(unmatched))}. If those belong to no group, end the pattern with |$."
        )
    return grouped


def _thin(samples: list[Sample], labels: dict[str, int], per_class: int) -> list[Sample]:
    if per_class < 1:
        raise InputError(f"per_class must be at least 1, not {per_class}.")
    rows: defaultdict[int, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, sample in enumerate(samples):
        rows[labels[sample.label]][sample.split].append(row)
    kept = []
    for label, by_split in rows.items():
        quota, left = per_class, sum(map(len, by_split.values()))
        for members in sorted(by_split.values(), key=len):  # The largest split takes the rounding.
            take = min(quota, max(1, round(quota * len(members) / left)))
            kept += [members[i] for i in shuffled(len(members), label)[:take]]
            quota, left = quota - take, left - len(members)
    return [samples[row] for row in sorted(kept)]


def _distinct(samples: list[Sample]) -> Iterator[Sample]:
    """Numbers a name that comes again, as it may in a table."""
    seen: dict[str, int] = {}
    for sample in samples:
        path = sample.file.path
        uses = seen[path] = seen.get(path, 0) + 1
        if uses > 1:
            sample = sample._replace(file=sample.file._replace(path=f"{path} ({uses})"))
        yield sample
