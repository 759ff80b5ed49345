"""What label files and Parquet share: rows of images and cells, turned into samples."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample, grouped_by_path
from ace_ray.images.io.files import File
from ace_ray.images.readers.columns import (
    choose_label,
    first_named,
    named_label,
    plain,
    split_column,
)
from ace_ray.images.readers.names import CONTAINER, is_a, split_in, split_named
from ace_ray.images.readers.unlabelled import false_labels
from ace_ray.images.spelling import bare
from ace_ray.wording import count, some

_DUMMY_ROWS = 10  # So many test rows that all say 0 are a form to fill in.


@dataclass(frozen=True, kw_only=True)
class ImageTable:
    """A row for each image. `columns` has the cells of every column but the image's own."""

    file: File
    images: list[File]
    columns: dict[str, Sequence[str]]
    written: dict[str, str] = field(default_factory=dict)  # How it spells each image's path.
    declared: Sequence[str] = ()  # The columns that the format itself marks as classes.
    notes: Sequence[str] = ()


def read_tables(tables: Sequence[ImageTable], reading: Reading) -> list[Sample]:
    """A sample for each row that has a label. The tables are the parts of one data set."""
    if not any(image.holder for table in tables for image in table.images):
        _report_missing([image for table in tables for image in table.images], reading)
    splits = [row_splits(table) for table in tables]
    groups = [_group_column(table, reading) for table in tables]
    candidates = [
        {name: cells for name, cells in table.columns.items() if name not in (split[0], group)}
        for table, split, group in zip(tables, splits, groups, strict=True)
    ]
    samples: list[Sample] = []
    for table, labels, (_, in_splits), group in zip(
        tables, _labels(tables, candidates, reading), splits, groups, strict=True
    ):
        in_groups = table.columns[group] if group else [""] * len(labels)
        rows = list(map(Sample, table.images, labels, in_splits, in_groups, strict=True))
        is_form = len(rows) >= _DUMMY_ROWS and set(labels) == {"0"} and set(in_splits) == {"test"}
        if is_form and table.written and len(tables) > 1:
            rows = [row._replace(label="") for row in rows]
        reading.notes.extend(table.notes)
        samples += _with_labels(rows, table.file, reading)
    if false := false_labels({(sample.label, sample.split) for sample in samples}):
        names = [s.file.path for s in samples if (s.label, s.split) in false]
        reading.notes.append(
            f"Set aside {count(len(names), 'image')} whose label "
            f"({some(sorted({label for label, _ in false}))}) is no class of train: {some(names)}."
        )
        samples = [sample for sample in samples if (sample.label, sample.split) not in false]
    if len(present := {sample.split for sample in samples}) > 1 and "" in present:
        raise InputError(
            f"Only some of {some(table.file.path for table in tables)} name a split. "
            "Put train, val or test in each name, or give one file."
        )
    _report_missing([sample.file for sample in samples], reading)
    return samples if any(groups) else grouped_by_path(samples, reading.group)


def row_splits(table: ImageTable) -> tuple[str | None, Sequence[str]]:
    """The split column, if any, and each row's split as it is written there or in the name."""
    return split_column(table.columns) or (None, [split_in(table.file.path)] * len(table.images))


def _group_column(table: ImageTable, reading: Reading) -> str | None:
    """None also if `data.group` is no column but a regular expression for the paths."""
    if reading.group is None:
        return None
    group = first_named(table.columns, [plain(reading.group)])
    if group is None and not re.search(r"[\\(\[*+^$]", reading.group):
        raise InputError(
            f"{table.file.name} has no column {reading.group!r} for data.group. "
            f"Its other columns are: {some(table.columns, 20) or 'none'}."
        )
    return group


def _labels(
    tables: Sequence[ImageTable], candidates: list[dict[str, Sequence[str]]], reading: Reading
) -> list[Sequence[str]]:
    """Each table's labels. Where no heading settles it, all the tables choose a column together."""
    named = [
        named_label(table.declared)
        or named_label(columns)
        or _only(table.declared)
        or _with_known_classes(columns, reading)
        for table, columns in zip(tables, candidates, strict=True)
    ]
    names = list(dict.fromkeys(name for columns in candidates for name in columns))
    if not any(named) and len(names) > 1 and all(len(columns) == 1 for columns in candidates):
        named = [min(columns) for columns in candidates]  # One column, under several headings.
    if reading.label is None and any(named):
        chosen = sorted(set(filter(None, named)))
        named = [
            n or _lone_other(c, candidates, named) for n, c in zip(named, candidates, strict=True)
        ]
        labels = [
            columns[name] if name else [""] * len(table.images)
            for table, columns, name in zip(tables, candidates, named, strict=True)
        ]
    elif reading.label is None and not names and any(table.written for table in tables):
        return [list(map(_parent, table.images)) for table in tables]
    else:
        joined: dict[str, list[str]] = {name: [] for name in names}
        for table, columns in zip(tables, candidates, strict=True):
            for name in names:
                joined[name] += columns.get(name, [""] * len(table.images))
        source = some(table.file.path for table in tables)
        name, cells = choose_label(joined, source, reading.label)
        chosen, remaining = [name] if name in names else name.split(","), iter(cells)
        labels = [[next(remaining) for _ in table.images] for table in tables]
    if unused := [name for name in names if name not in chosen and name not in named]:
        reading.notes.append(
            f"Labels were read from {some(chosen)}. Other columns were ignored: {some(unused)}."
        )
    return labels


def _with_known_classes(columns: dict[str, Sequence[str]], reading: Reading) -> str | None:
    """The one column that holds nothing but classes of the model to be scored."""
    if not (known := set(map(bare, reading.known_classes))):
        return None
    values = {name: set(map(bare, set(cells))) - {""} for name, cells in columns.items()}
    fitting = [name for name in columns if values[name] and values[name] <= known]
    return _only(fitting) if not known <= {"0", "1"} else None  # Any one-hot column fits those.


def _only(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _lone_other(
    columns: dict[str, Sequence[str]],
    everyone: list[dict[str, Sequence[str]]],
    named: list[str | None],
) -> str | None:
    """A table's only column holds its labels, unless the labelled tables have it as an extra."""
    extras = {name for other, label in zip(everyone, named, strict=True) if label for name in other}
    return _only(list(columns)) if not columns.keys() & extras else None


def _parent(image: File) -> str:
    """The label in a list of paths alone: the image's folder."""
    names = reversed(posixpath.dirname(image.path).split("/"))
    return next((name for name in names if not (is_a(name, CONTAINER) or split_named(name))), "")


def _with_labels(rows: list[Sample], table: File, reading: Reading) -> list[Sample]:
    if unlabelled := [row.file.path for row in rows if not row.label]:
        ignored = count(len(unlabelled), "row")
        reading.notes.append(
            f"Ignored {ignored} of {table.name} without a label: {some(unlabelled)}."
        )
    labelled = [row for row in rows if row.label]
    splits = {written: split_named(written) for written in {row.split for row in labelled}}
    for row in labelled:
        if not splits[row.split] and (row.split or len(splits) > 1):
            raise InputError(
                f"{table.name} gives {row.file.path} the split {row.split!r}. "
                "Write train, val, test or calibration, or rename the column."
            )
    return [Sample(file, label, splits[split], group) for file, label, split, group in labelled]


def _report_missing(images: list[File], reading: Reading) -> None:
    if missing := [image.path for image in images if not image.holder]:
        lost = f"{count(len(missing), 'file')} named in {reading.source} cannot be found"
        if len(missing) == len(images):
            raise InputError(f"{lost}: {some(missing)}. Paths start from the table's folder.")
        reading.notes.append(f"{lost}: {some(missing)}.")
