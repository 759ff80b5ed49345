"""A CSV of image paths and labels, as people and spreadsheets save it."""

from collections import Counter
from collections.abc import Sequence

from ace_ray.delimited import Line, parse
from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample
from ace_ray.images.io.files import File, read
from ace_ray.images.io.formats import has_image_suffix, refuse_unreadable
from ace_ray.images.readers.neighbours import Neighbours
from ace_ray.images.readers.tables import (
    IMAGE_COLUMNS,
    choose_columns,
    first_named,
    labelled,
    plain,
)


def is_manifest(file: File) -> bool:
    return file.suffix in ("csv", "tsv")


def read_manifest(table: File, archive: Sequence[File] | None, reading: Reading) -> list[Sample]:
    lines = [line for line in parse(read(table), table.name).lines if line[1][0][:2] != "# "]
    header, lines = _header_and_body(table, lines)
    records = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {number} of {table.name} has more cells than its header. "
                "Put quotes around a path or label that contains the separator."
            )
        if cells != header:
            records.append(dict(zip(header, cells + [""] * len(header), strict=False)))
    named = [column for column in header if column]
    pictured = [c for c in named if any(has_image_suffix(record[c]) for record in records[:100])]
    path = pictured[0] if len(pictured) == 1 else first_named(pictured or named, IMAGE_COLUMNS)
    if path is None:
        raise InputError(f"{table.name} needs a column named path. It has: {', '.join(named)}.")
    columns = choose_columns(table, [column for column in named if column != path], reading)
    neighbours = Neighbours(table, archive)
    rows = [(neighbours.find(record[path]), record) for record in records if record[path]]
    if pathless := len(records) - len(rows):
        reading.notes.append(f"Ignored the rows of {table.name} without a path: {pathless:,}.")
    refuse_unreadable(file for file, _ in rows)
    return labelled(table, rows, columns, reading)


def _header_and_body(table: File, lines: list[Line]) -> tuple[list[str], list[Line]]:
    """The header is the last full row above the first path, below any title."""
    full = [row for row, (_, cells) in enumerate(lines) if sum(map(bool, cells)) > 1]
    first = next((row for row in full if any(map(has_image_suffix, lines[row][1]))), None)
    above = [row for row in full if first is None or row < first]
    known = [row for row in above if any(plain(cell) in IMAGE_COLUMNS for cell in lines[row][1])]
    if known or (above and first is not None):
        row = known[-1] if known else above[-1]
        header = lines[row][1]
        uses = Counter(filter(None, map(plain, header)))
        if repeated := [name for name in uses if uses[name] > 1]:
            raise InputError(f"{table.name} has two columns named {repeated[0]}.")
        return header, lines[row + 1 :]
    if first is None:
        raise InputError(f"{table.name} needs a column of image paths and a column of labels.")
    cells = lines[first][1]
    return [cell and f"column {i}" for i, cell in enumerate(cells, start=1)], lines[first:]
