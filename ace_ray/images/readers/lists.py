"""The label files that lie among a source's images: finding them, and what they add to folders."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File, read
from ace_ray.images.io.formats import has_image_suffix
from ace_ray.images.readers.choices import Choice, Undecided, outcome
from ace_ray.images.readers.columns import (
    first_named,
    named_label,
    plain,
    possible_labels,
)
from ace_ray.images.readers.label_files import is_label_file
from ace_ray.images.readers.names import SPLIT_WORDS, split_in, split_named
from ace_ray.images.readers.tables import ImageTable, row_splits
from ace_ray.images.spelling import bare
from ace_ray.wording import some

_HEAD_BYTES = 8192
_NO_LABELS = re.compile(r"submission|sample_?sub|predictions|readme|licen[sc]e", re.IGNORECASE)
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)


def may_label(file: File) -> bool:
    """Kaggle's sample_submission.csv looks like labels, but they are made up."""
    return is_label_file(file) and not _NO_LABELS.search(file.name)


def likely_lists(others: Sequence[File], images: Sequence[File]) -> Iterator[File]:
    """The files whose first lines mostly name images. One named as an image only describes it."""
    if not (files := sorted(filter(may_label, others))):
        return
    stems = {_stem(image.name) for image in images}
    for file in files:
        if file.suffix == "txt" and _stem(file.name) in stems:
            continue
        head = read(file._replace(length=min(file.length, _HEAD_BYTES))).decode(errors="replace")
        lines = [line for line in head.casefold().splitlines() if line.strip(" ,;\t")]
        cells = (
            re.split(r"[\s,;|\"/\\]", line) + re.split(r"[\t,;|\"/\\]", line) for line in lines
        )
        hits = sum(any(has_image_suffix(c) or c in stems for c in row) for row in cells)
        if 3 * hits >= len(lines) > 0:
            yield file


def families(tables: Sequence[ImageTable]) -> list[list[ImageTable]]:
    """The tables that belong together: one for each split, folder or batch.

    The family with the most splits comes first.
    """
    alike = defaultdict(list)
    for table in tables:
        alike[family_name(table.file)].append(table)
    found = [part for family in alike.values() for part in _apart(family)]
    batches = defaultdict(list)  # Such as may.csv and june.csv.
    for table in (family[0] for family in found if len(family) == 1):
        batches[split_in(table.file.path), *table.columns].append(table)
    found = [family for family in found if len(family) > 1]
    for batch in batches.values():
        is_disjoint = len(paths_in(batch)) == sum(len(paths_in([table])) for table in batch)
        found += [batch] if is_disjoint else [[table] for table in batch]
    lone = [f[0] for f in found if len(f) == 1 and split_in(f[0].file.path)]
    if len({split_in(table.file.path) for table in lone}) == len(lone) > 1:  # Named unalike.
        found = [f for f in found if not any(f[0] is table for table in lone)] + _apart(lone)
    return sorted(found, key=lambda family: -len({s for t in family for s in row_splits(t)[1]}))


def family_name(file: File) -> str:
    return _SPLIT_WORD.sub("*", file.path) if split_in(file.path) else file.name


def paths_in(tables: Sequence[ImageTable]) -> set[str]:
    return {image.path for table in tables for image in table.images if image.holder}


def as_layout(family: Sequence[ImageTable]) -> str:
    return ",".join(table.file.path for table in family)


def listed_splits(family: Sequence[ImageTable]) -> dict[str, str]:
    """The split of each image that the tables put in one. Of two, train wins."""
    found: dict[str, str] = {}
    for table in family:
        for image, written in zip(table.images, row_splits(table)[1], strict=True):
            if (split := split_named(written)) and found.get(image.path) != "train":
                found[image.path] = split
    return found


def joined_splits(table: ImageTable, others: Sequence[File]) -> tuple[File, dict[str, str]] | None:
    """CUB's way: images.txt numbers the images, and train_test_split.txt marks train with 1."""
    path = posixpath.join(posixpath.dirname(table.file.path), "train_test_split.txt")
    file = next((file for file in others if file.path == path), None)
    if file is None or table.file.name != "images.txt" or len(table.columns) != 1:
        return None
    marks = dict(re.findall(r"(\S+)[ \t]+([01])\s", read(file).decode(errors="replace") + "\n"))
    (keys,) = table.columns.values()
    rows = [(image, key) for image, key in zip(table.images, keys, strict=True) if key in marks]
    return file, {image.path: "train" if marks[key] == "1" else "test" for image, key in rows}


def label_flat_splits(
    samples: list[Sample], tables: Sequence[ImageTable], reading: Reading
) -> tuple[list[Sample], list[File]]:
    """Labels the splits without class folders from lists. Also returns the lists that did so."""
    known = {sample.file.path: sample.label for sample in samples if sample.label}
    lacking = {sample.file.path for sample in samples if sample.split and not sample.label}
    classes = {_key(label): label for label in sorted(set(known.values()))}
    found: dict[str, str] = {}
    used = []
    for table in tables:
        if not lacking & paths_in([table]):
            continue
        columns = possible_labels(table.columns) | table.columns
        options = {}
        for name, cells in columns.items():
            meanings = _learned(name, tables, known) or classes
            values = {_key(cell) for cell in cells if cell}
            strange = values - meanings.keys()
            # One strange number means that the list counts otherwise than the folders do.
            fits = not any(map(str.isdecimal, strange)) and 2 * len(strange) < len(values)
            if fits and len(values) > 1:
                options[name] = [meanings.get(_key(cell), cell) for cell in cells]
        if labels := _chosen(options, table, reading):
            pairs = zip((image.path for image in table.images), labels, strict=True)
            found = {path: label for path, label in pairs if path in lacking} | found
            used.append(table.file)
    if used:
        names = some(file.path for file in used)
        reading.notes.append(f"Images outside the class folders were labelled from {names}.")
    return [s._replace(label=s.label or found.get(s.file.path, "")) for s in samples], used


def _chosen(options: dict[str, list[str]], table: ImageTable, reading: Reading) -> list[str] | None:
    if reading.label is not None:
        wanted = [plain(reading.label), f"column{plain(reading.label)}"]
        return options.get(first_named(options, wanted) or "")
    if name := named_label(options) or first_named(options, ["classid", "labelid"]):
        return options[name]
    possible = possible_labels(table.columns).keys() | (
        table.columns if len(table.columns) < 2 else {}
    )
    options = {name: labels for name, labels in options.items() if name in possible}
    if len({tuple(labels) for labels in options.values()}) > 1:
        raise Undecided(
            f"Several columns of {table.file.path} could hold the labels.",
            [Choice(label=name, outcome=outcome(labels)) for name, labels in options.items()],
        )
    return next(iter(options.values()), None)


def _learned(column: str, tables: Sequence[ImageTable], known: dict[str, str]) -> dict[str, str]:
    """The class behind each number, where a list of the images in class folders shows it."""
    pairs = {
        (_key(cell), known[image.path])
        for table in tables
        if column in table.columns and len(table.columns) < 4
        for image, cell in zip(table.images, table.columns[column], strict=True)
        if image.path in known
    }
    return dict(pairs) if len(pairs) == len(dict(pairs)) == len(set(known.values())) else {}


def _apart(family: list[ImageTable]) -> list[list[ImageTable]]:
    """The family without a trainval that repeats two others; or one by one, if they overlap."""
    if len(family) > 2:
        sizes = sorted(family, key=lambda table: len(table.images))
        if paths_in(sizes[-1:]) <= paths_in(sizes[:-1]):
            family = [table for table in family if table is not sizes[-1]]
    rows = sum(len(paths_in([table])) for table in family)
    overlap = rows - len(paths_in(family))
    return [[table] for table in family] if overlap > rows / 4 else [family]


def _key(label: str) -> str:
    """The folder 00007 is the class 7."""
    return (label.lstrip("0") or "0") if label.isdecimal() else bare(label)


def _stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).casefold()
