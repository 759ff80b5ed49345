"""A folder or archive of images, labelled by its folders, by its label files, or by both."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File
from ace_ray.images.readers import lists
from ace_ray.images.readers.choices import ReadingChoice, Undecided, working
from ace_ray.images.readers.columns import are_synonyms, named_label, possible_labels
from ace_ray.images.readers.flat_splits import label_flat_splits
from ace_ray.images.readers.folders import ImageFolders, NoClassFolders, ignored
from ace_ray.images.readers.label_files import (
    SUFFIXES,
    is_label_file,
    named_as_written,
    read_label_file,
)
from ace_ray.images.readers.names import ANNOTATION, CONTAINER, EXTRA, PART, are_batches, is_a
from ace_ray.images.readers.neighbours import Neighbours
from ace_ray.images.readers.split_lists import listed_splits, with_folder_splits, with_listed_splits
from ace_ray.images.readers.tables import ImageTable, read_tables, row_splits
from ace_ray.wording import some, suggestion

Family = list[ImageTable]


class ImageCollection:
    def __init__(self, files: Sequence[File], neighbours: Neighbours) -> None:
        self._folders, self._neighbours = ImageFolders(files), neighbours
        self._faults: dict[File, InputError] = {}

    def read(self, reading: Reading) -> list[Sample]:
        if reading.layout and reading.layout.rpartition(".")[2].lower() in SUFFIXES:
            return self._from_tables(self._named(reading.layout), reading)
        try:
            samples = self._folders.samples(reading)
        except Undecided as doubt:
            if reading.layout:
                raise
            return self._without_folders(doubt, reading)
        samples, used = label_flat_splits(samples, self._tables, reading)
        if reading.label is not None and not used:
            if reading.layout or not self._labelling:
                raise InputError(
                    f"data.label names a column, but the labels of {reading.source} come from "
                    "its folders. Leave it out."
                )
            return self._from_tables(self._best(), reading)
        if reading.layout:
            return self._folders.finish(samples, used, reading)
        if self._tables_overrule(samples):
            return self._from_tables(self._best(), reading)
        samples = with_listed_splits(samples, self._tables, self._folders.others, used, reading)
        self._note_unused(samples, reading)
        return self._folders.finish(samples, used, reading)

    @cached_property
    def _tables(self) -> list[ImageTable]:
        """The label files that name images of this source."""
        tables = []
        for file in lists.likely_lists(self._folders.others, self._folders.all):
            try:
                tables.append(read_label_file(file, self._neighbours))
            except InputError as fault:
                self._faults[file] = fault
        # A table of classes numbers them, and may hit on the names of a few images.
        return [
            table for table in tables if 2 * len(lists.paths_in([table])) >= len(table.written) > 0
        ]

    @cached_property
    def _labelling(self) -> list[Family]:
        """The families of tables that could label most of what any of them does."""
        found = [f for f in lists.families(self._tables) if any(map(_has_labels, f))]
        most = max((len(lists.paths_in(family)) for family in found), default=0)
        return [family for family in found if 2 * len(lists.paths_in(family)) > most]

    def _named(self, layout: str) -> Family:
        files = sorted(filter(is_label_file, self._folders.others))
        chosen = []
        for name in [layout] if any(f.path == layout for f in files) else layout.split(","):
            wanted = posixpath.normpath(name.strip())
            found = [file for file in files if file.path == wanted] or [
                file for file in files if fnmatchcase(f"/{file.path}", f"*/{wanted}")
            ]
            if not found:
                hint = suggestion(wanted, [file.path for file in files]) if files else ""
                raise InputError(
                    f"data.layout names {name}, which the source lacks. {hint}".strip()
                )
            chosen += found
        parsed = {table.file: table for table in self._tables}
        return [
            parsed.get(f) or read_label_file(f, self._neighbours) for f in dict.fromkeys(chosen)
        ]

    def _without_folders(self, doubt: Undecided, reading: Reading) -> list[Sample]:
        flat = isinstance(doubt, NoClassFolders)
        if self._labelling and (flat or reading.label or self._plain_labels()):
            if faults := [
                fault for file, fault in self._faults.items() if _is_sibling(file, self._best())
            ]:
                raise faults[0]
            return self._from_tables(self._best(), reading)
        if flat and self._faults:
            raise next(iter(self._faults.values()))
        sheets = [file for file in self._folders.others if file.suffix in ("csv", "tsv")]
        if (
            flat and len(sheets) == 1 and lists.may_label(sheets[0])
        ):  # Its fault is the likely cause.
            return self._from_tables([read_label_file(sheets[0], self._neighbours)], reading)
        raise Undecided(str(doubt), [*doubt.choices, *map(lists.as_layout, self._labelling)])

    def _best(self) -> Family:
        """The one family to take labels from. One with splits goes before one without."""
        first, *others = self._labelling
        rivals = [family for family in others if not _repeats(family, first)]
        if rivals:
            raise Undecided(
                "Several files could hold the labels.", map(lists.as_layout, [first, *rivals])
            )
        return first

    def _plain_labels(self) -> dict[str, str]:
        """Each image's label in the first family that has an unmistakable label column."""
        for family in self._labelling:
            found: dict[str, str] = {}
            for table in family:
                unheaded = len(table.columns) == 1 and min(table.columns).startswith("column ")
                if name := min(table.columns) if unheaded else named_label(table.columns):
                    found |= dict(
                        zip((i.path for i in table.images), table.columns[name], strict=True)
                    )
            if 4 * len(found) > len(self._folders.all):
                return found
        return {}

    def _tables_overrule(self, samples: list[Sample]) -> bool:
        """Whether the folders only store the images, and the labels are in a table."""
        labels = {sample.file.path: sample.label for sample in samples if sample.label}
        names = set(labels.values())
        in_train = [bool(sample.label) for sample in samples if sample.split == "train"]
        if in_train and not any(in_train):
            if self._labelling:
                return True
            raise Undecided(
                "The train split has neither class folders nor labels.", ["split/class"]
            )
        if not self._labelling:
            return False
        listed = {path: label for path, label in self._plain_labels().items() if label}
        both = sorted(listed.keys() & labels.keys())
        if both and are_synonyms([listed[path] for path in both], [labels[path] for path in both]):
            return False
        if all(is_a(name, CONTAINER, ANNOTATION, EXTRA, PART) for name in names):
            return True
        differs = 2 * len(both) > len(labels) and not _agrees(self._labelling[0], samples)
        if differs or are_batches(names):
            by_folders = ["split/class", "split/.../class"] if in_train else ["class", ".../class"]
            raise Undecided(
                f"The folders and {lists.as_layout(self._labelling[0])} give different labels.",
                [*by_folders, *map(lists.as_layout, self._labelling)],
            )
        return False

    def _from_tables(self, family: Family, reading: Reading) -> list[Sample]:
        used = [table.file for table in family]
        reading.notes.append(f"Labels were read from {some(file.path for file in used)}.")
        samples = read_tables(family, reading)
        if not reading.layout:
            samples = with_listed_splits(samples, self._tables, self._folders.others, used, reading)
        listed = lists.paths_in(family)
        unlisted = [file.path for file in self._folders.all if file.path not in listed]
        reading.notes.extend(ignored(unlisted, "image", "that no label file names"))
        unused = {*self._folders.others} - {*used}
        reading.notes.extend(ignored([file.path for file in unused], "other file", "in the source"))
        return named_as_written(with_folder_splits(samples), family)

    def _note_unused(self, samples: list[Sample], reading: Reading) -> None:
        unused = [family for family in self._labelling if not _agrees(family, samples)]
        choices = [ReadingChoice(layout=lists.as_layout(f)) for f in unused[:1] if len(f) < 5]
        if found := working(choices, self.read, replace(reading, group=None)):
            reading.notes.append(f"Labels were read from the folders. Instead, {found[0]}.")
        for file, fault in list(self._faults.items())[:3]:
            reading.notes.append(f"{file.path} was not used: {fault}")


def _has_labels(table: ImageTable) -> bool:
    columns = {name: c for name, c in table.columns.items() if name != row_splits(table)[0]}
    return bool(named_label(columns) or possible_labels(columns))


def _agrees(family: Family, samples: list[Sample]) -> bool:
    """Whether a column of the largest table sorts its images as their folders do."""
    labels = {sample.file.path: sample.label for sample in samples if sample.label}
    table = max(family, key=lambda table: len(table.images))
    rows = [row for row, image in enumerate(table.images) if image.path in labels]
    by_folder = [labels[table.images[row].path] for row in rows]
    columns = (possible_labels(table.columns) | table.columns).values()
    return any(are_synonyms([cells[row] for row in rows], by_folder) for cells in columns)


def _is_sibling(file: File, family: Family) -> bool:
    """Whether a file that could not be read is another split's list."""
    return any(lists.family_name(file) == lists.family_name(table.file) for table in family)


def _repeats(family: Family, first: Family) -> bool:
    """Whether a family only lists again what `first` does, with the same cells and no splits."""
    rows = [
        {
            (image.path, *cells)
            for t in tables
            for image, *cells in zip(t.images, *t.columns.values(), strict=True)
        }
        for tables in (family, first)
    ]
    splits = listed_splits(family)
    same_splits = len(set(splits.values())) < 2 or splits == listed_splits(first)
    return (
        same_splits
        and len(rows[0] - rows[1])
        <= len(lists.paths_in(family) - lists.paths_in(first))
        <= len(rows[0]) / 10
    )
