"""What CSV and Parquet sources share: the meaning of columns and cells."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File
from ace_ray.images.readers.folders import split_in, split_named
from ace_ray.wording import count, some

# In order of preference, as `plain` spells them.
IMAGE_COLUMNS = (
    *("image", "img", "path", "filepath", "imagepath", "filename", "file", "imagename"),
    *("imageid", "imgid", "id"),
)
LABEL_COLUMNS = ("label", "labels", "class", "classname", "finelabel", "target", "category", "y")
SPLIT_COLUMNS = ("split", "subset", "set", "partition")


def plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())


def first_named(columns: Iterable[str], names: Iterable[str]) -> str | None:
    spelled = {plain(column): column for column in columns}
    return next((spelled[name] for name in names if name in spelled), None)


@dataclass(frozen=True, kw_only=True)
class Columns:
    label: str
    split: str | None
    group: str | None


def choose_columns(
    table: File, others: Sequence[str], reading: Reading, categorical: Sequence[str] = ()
) -> Columns:
    """The roles of the columns other than the image's. `categorical` ones have declared classes."""
    listed = f"Its other columns are: {some(others, 20) or 'none'}."
    split = first_named(others, SPLIT_COLUMNS)
    group = None if reading.group is None else first_named(others, [plain(reading.group)])
    if reading.group is not None and group is None:
        raise InputError(f"{table.name} has no column {reading.group!r} for data.group. {listed}")
    rest = [column for column in others if column not in (split, group)]
    candidates = [column for column in rest if column in categorical] or rest
    if reading.label is not None:
        if not (candidates := [column for column in rest if plain(column) == plain(reading.label)]):
            raise InputError(
                f"{table.name} has no column {reading.label!r} for data.label. {listed}"
            )
        return Columns(label=candidates[0], split=split, group=group)
    label = first_named(candidates, LABEL_COLUMNS) or first_named(rest, LABEL_COLUMNS)
    if label is None and len(candidates) != 1:
        raise InputError(f"{table.name} needs a column named label. {listed}")
    label = label or candidates[0]
    if unused := [column for column in rest if column != label]:
        reading.notes.append(f"Labels were read from the column {label}; ignored: {some(unused)}.")
    return Columns(label=label, split=split, group=group)


def labelled(
    table: File, rows: Iterable[tuple[File, dict[str, str]]], columns: Columns, reading: Reading
) -> list[Sample]:
    """A sample for each image whose cells give it a label."""
    samples, unlabelled = [], []
    split = split_in(table.path)
    for file, cells in rows:
        if not cells[columns.label]:
            unlabelled.append(file.path)
            continue
        if columns.split and not (split := split_named(cells[columns.split])):
            raise InputError(
                f"{table.name} gives {file.path} the {columns.split} {cells[columns.split]!r}. "
                "Write train, val, test or calibration, or rename the column."
            )
        group = cells[columns.group] if columns.group else ""
        samples.append(Sample(file, cells[columns.label], split, group))
    if unlabelled:
        rows_ignored = count(len(unlabelled), "row")
        reading.notes.append(
            f"Ignored {rows_ignored} of {table.name} without a label: {some(unlabelled)}."
        )
    return samples


def check_tables(tables: Sequence[File], samples: Sequence[Sample], reading: Reading) -> None:
    splits = {sample.split for sample in samples}
    if "" in splits and len(splits) > 1:
        raise InputError(
            f"Only some of {some(sorted(table.path for table in tables))} name a split. "
            "Put train, val or test in each name, or give one file."
        )
    if missing := [sample.file.path for sample in samples if not sample.file.holder]:
        lost = f"{count(len(missing), 'file')} named in {reading.source} cannot be found"
        if len(missing) == len(samples):
            raise InputError(f"{lost}: {some(missing)}. Paths start from the table's folder.")
        reading.notes.append(f"{lost}: {some(missing)}.")
