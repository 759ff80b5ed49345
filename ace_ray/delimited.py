"""CSV as people and spreadsheets save it, cut into rows of cells."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ace_ray import files
from ace_ray.errors import InputError

MAX_BYTES = 20_000_000
SEPARATORS = "\t;|,"  # a comma comes last, since it may be a decimal mark

Line = tuple[int, list[str]]  # A row's line number, and its cells.


class Delimited(NamedTuple):
    name: str
    separator: str
    lines: list[Line]  # Those that hold anything.


def read(path: Path) -> Delimited:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    return parse(files.read(path), str(path))


def parse(data: bytes, name: str) -> Delimited:
    """Cuts at the separator that gives the most rows one width."""
    try:
        text = data.decode("utf-8-sig")
        return max((Delimited(name, mark, _cut(text, mark)) for mark in SEPARATORS), key=_even)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{name} is not CSV in UTF-8 ({error}). Save it as that.") from error


def _cut(text: str, separator: str) -> list[Line]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    stripped = ((rows.line_num, [cell.strip() for cell in row]) for row in rows)
    return [(number, cells) for number, cells in stripped if any(cells)]


def _even(table: Delimited) -> int:
    widths = Counter(len(cells) for _, cells in table.lines if sum(map(bool, cells)) > 1)
    return max(widths.values(), default=0)
