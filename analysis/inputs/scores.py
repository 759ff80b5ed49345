"""A blocks x methods table of scores from a CSV, for `ace-ray compare`."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.errors import AnalysisError
from analysis.inputs.sheets import Cells, Row, Sheet, is_number, read_sheet

MAX_METHODS = 200
# A row that sums up the others is not a block.
SUMMARY = r"((average|avg\.?|mean|median)( (rank|score|accuracy)s?)?|(grand )?total|sum|std|sd):?"
BLOCK_HEADING = r"|.*(block|data ?set|repeat|seed|fold|split|run|task|trial|name|id).*"


@dataclass(frozen=True, kw_only=True)
class Scores:
    methods: list[str]
    values: NDArray[np.float64]  # (blocks, methods)
    notes: list[str]  # what was left out


def read_scores(table: Cells, *, drop_incomplete: bool = False) -> Scores:
    """The first column names the block, and each other one is a method."""
    sheet = read_sheet(table)
    header, *rows = sheet.rows
    corner, *methods = header.cells
    if not 2 <= len(methods) <= MAX_METHODS:
        raise sheet.error(
            header,
            f"there must be a column of block names and then 2 to {MAX_METHODS} methods, "
            f"not {len(methods)}.",
        )
    if all(map(is_number, methods)) and not re.fullmatch(BLOCK_HEADING, corner.casefold()):
        raise sheet.error(
            header,
            "this looks like scores, where the methods' names belong. "
            "If it is the header, name its first column 'block'.",
        )

    notes: list[str] = []
    while rows and _is_footer(rows[-1]):
        footer = rows.pop()
        notes.insert(0, f"Line {footer.line} ({footer.cells[0]}) is not a block and is left out.")
    if not rows:
        raise AnalysisError(f"{sheet.path} has no row of scores.")
    _check_names(sheet, rows)
    _check_percents(sheet, rows)
    cells = ((row, cell) for row in rows for cell in row.cells[1:])
    values = np.reshape(sheet.numbers(cells), (len(rows), len(methods)))

    incomplete = np.isnan(values).any(axis=1)
    for index in np.flatnonzero(incomplete):
        row, method = rows[index], methods[np.isnan(values[index]).argmax()]
        gap = f"{row.cells[0]!r} has no score for {method!r}"
        if not drop_incomplete:
            raise sheet.error(row, f"{gap}. Fill it in, or pass --drop-incomplete.")
        notes.append(f"Line {row.line} is left out: {gap}.")
    if incomplete.all():
        raise AnalysisError(f"{sheet.path} has no block with a score for every method.")
    for name, count in Counter(row.cells[0] for row in rows).items():
        if name and count > 1:
            notes.append(f"{count} blocks are named {name!r}. The tests take them as independent.")
    return Scores(methods=methods, values=values[~incomplete], notes=notes)


def _is_footer(row: Row) -> bool:
    return not any(row.cells[1:]) or bool(re.fullmatch(SUMMARY, row.cells[0].casefold()))


def _check_names(sheet: Sheet, rows: list[Row]) -> None:
    names = [row.cells[0] for row in rows]
    heading = sheet.rows[0].cells[0].casefold()
    fractions = all(map(is_number, names)) and any(re.search("[.,%]", name) for name in names)
    if fractions and not re.fullmatch(BLOCK_HEADING, heading):
        raise sheet.error(
            rows[0],
            f"the first column must name the block, but {names[0]!r} looks like a score. "
            "Add a column of names, or head this one 'block'.",
        )


def _check_percents(sheet: Sheet, rows: list[Row]) -> None:
    """Beside 80%, a bare 0.8 is clear, but a bare 80 may have lost its sign."""
    cells = [(row, cell) for row in rows for cell in row.cells[1:] if is_number(cell)]
    if any("%" in cell for _, cell in cells):
        for (row, cell), value in zip(cells, sheet.numbers(cells), strict=True):
            if "%" not in cell and abs(value) > 1:
                raise sheet.error(row, f"{cell!r} has no percent sign, while other cells have.")
