"""Make sense of a table as people save it: titles, empty columns and decimal commas."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from analysis.errors import AnalysisError
from analysis.formats import FORMULA_STARTS

MISSING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null"}
DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"

# A CSV that the caller has cut up: its name, its separator, and each row's line number and cells.
Cells = tuple[str, str, list[tuple[int, list[str]]]]


@dataclass(frozen=True, kw_only=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True, kw_only=True)
class Sheet:
    path: str
    separator: str
    rows: list[Row]  # all as wide as each other; the first is the header

    def error(self, row: Row, problem: str) -> AnalysisError:
        return AnalysisError(f"{self.path}, line {row.line}: {problem}")

    def numbers(self, cells: Iterable[tuple[Row, str]], unit: str = "") -> list[float]:
        """The cells as numbers, NaN where missing. They share one decimal mark; 50% is 0.5."""
        found = [(row, cell, _bare(cell, unit)) for row, cell in cells]
        readings = {mark: [_number(bare, mark) for _, _, bare in found] for mark in ".,"}
        fits = {
            mark: [value for value in values if value is not None]
            for mark, values in readings.items()
        }
        mark = max(fits, key=lambda mark: len(fits[mark]))
        for (row, cell, bare), point, comma in zip(found, *readings.values(), strict=True):
            if point is None and comma is None:
                raise self.error(row, f"{cell!r} is not a number.")
            if (point if mark == "." else comma) is None:
                raise self.error(row, f"{cell!r} has another decimal mark than the other cells.")
            # "1.234" between commas is plainly a decimal; "1,234" alone could be either.
            doubtful = "," in bare or self.separator == ";"
            if len(fits["."]) == len(fits[","]) and doubtful and repr(point) != repr(comma):
                raise self.error(
                    row,
                    f"{cell!r} could mean {point:g} or {comma:g}. Write the numbers without "
                    "thousands separators, with commas between cells and a decimal point.",
                )
        return fits[mark]


def read_sheet(cut: Cells) -> Sheet:
    path, separator, lines = cut
    rows = _without_titles([Row(line=n, cells=list(map(_clean, cells))) for n, cells in lines])
    if len(rows) < 2:
        raise AnalysisError(f"{path} needs a header and at least one row, of two or more columns.")
    width = max(len(row.cells) for row in rows)
    padded = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    used = [column for column in range(width) if any(cells[column] for cells in padded)]
    kept = [
        Row(line=row.line, cells=[cells[column] for column in used])
        for row, cells in zip(rows, padded, strict=True)
    ]
    header = kept[0]
    sheet = Sheet(
        path=path,
        separator=separator,
        rows=[header, *(row for row in kept[1:] if row.cells != header.cells)],
    )
    for row in sheet.rows:
        if any(
            cell and not name for name, cell in zip(header.cells[1:], row.cells[1:], strict=True)
        ):
            raise sheet.error(row, f"a cell has no heading on line {header.line}.")
    for name, count in Counter(header.cells).items():
        if count > 1:
            raise sheet.error(header, f"two columns are named {name!r}.")
    return sheet


def _clean(cell: str) -> str:
    cell = " ".join(cell.split())
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def _without_titles(rows: list[Row]) -> list[Row]:
    """Drop what stands above the header: rows with fewer cells than the table's."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    usual = Counter(count for count in filled if count > 1).most_common(1)
    if not usual:
        return []
    # A header may leave its first cell empty.
    spans = [count + (not row.cells[0]) for row, count in zip(rows, filled, strict=True)]
    return rows[next(i for i, span in enumerate(spans) if span >= usual[0][0]) :]


def _bare(cell: str, unit: str) -> str:
    cell = cell.lower().replace("\N{MINUS SIGN}", "-").removesuffix(unit).strip()
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))| (?=%)", "", cell)


def is_number(cell: str) -> bool:
    bare = _bare(cell, "")
    return bare not in MISSING and any(_number(bare, mark) is not None for mark in ".,")


def _number(text: str, mark: str) -> float | None:
    if text in MISSING:
        return math.nan
    digits = text.removesuffix("%")
    if mark == ",":
        digits = digits.translate(str.maketrans(",.", ".,"))
    if not re.fullmatch(f"{DECIMAL}|{THOUSANDS}", digits):
        return None
    value = float(digits.replace(",", ""))
    if math.isinf(value):
        return None
    return float(f"{value / 100:.15g}") if text.endswith("%") else value
