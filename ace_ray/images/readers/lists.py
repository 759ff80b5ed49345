"""The label files that lie among a source's images: finding them, and which go together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ace_ray.images.io.files import File, read
from ace_ray.images.io.formats import has_image_suffix
from ace_ray.images.readers.label_files import is_label_file
from ace_ray.images.readers.names import SPLIT_WORDS, split_in
from ace_ray.images.readers.tables import ImageTable, row_splits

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


def _apart(family: list[ImageTable]) -> list[list[ImageTable]]:
    """The family without a trainval that repeats two others; or one by one, if they overlap."""
    if len(family) > 2:
        sizes = sorted(family, key=lambda table: len(table.images))
        if paths_in(sizes[-1:]) <= paths_in(sizes[:-1]):
            family = [table for table in family if table is not sizes[-1]]
    rows = sum(len(paths_in([table])) for table in family)
    overlap = rows - len(paths_in(family))
    return [[table] for table in family] if overlap > rows / 4 else [family]


def _stem(name: str) -> str:
    return (name.rpartition(".")[0] or name).casefold()
