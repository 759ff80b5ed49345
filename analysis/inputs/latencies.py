"""Latencies that users measured on their own device, from a CSV.

A row has `latency_ms`, and names its run by `run_id` or by the columns of results.csv that
describe it. Latency follows from a model's shapes, so it also serves runs with the same shapes.
"""

import math
import re
from collections import defaultdict
from statistics import median

from analysis.errors import AnalysisError
from analysis.inputs.sheets import Cells, Row, Sheet, is_number, read_sheet
from analysis.records import UNPRUNED
from analysis.study import Result, Study, identity, label

NAMES = ("device_latency_ms", "latency_ms")


def read_latencies(table: Cells, study: Study) -> dict[str, float]:
    """Milliseconds by run key."""
    sheet = read_sheet(table)
    header, *rows = sheet.rows
    columns = [_column(cell) for cell in header.cells]
    column = next((name for name in NAMES if name in columns), None)
    if column is None or not {"model", "run_id"} & {*columns}:
        raise sheet.error(
            header,
            "the columns must include latency_ms, and model or run_id. "
            f"They are: {', '.join(header.cells)}.",
        )
    values = sheet.numbers(((row, row.cells[columns.index(column)]) for row in rows), unit="ms")
    results = [result for result in study.results if result.outcome]
    by_id = {result.run_id: result for result in results}
    by_model = defaultdict(list)
    for result in results:
        described = {_column(name): value for name, value in identity(result).items()}
        by_model[result.run.model.casefold()].append((result, described))
    known = {name for runs in by_model.values() for _, described in runs for name in described}

    own, by_shape = defaultdict(list), defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        if math.isnan(value):
            continue
        if value <= 0:
            raise sheet.error(row, f"a latency must be above 0, not {value:g}.")
        cells = {name: cell for name, cell in zip(columns, row.cells, strict=True) if cell}
        if run_id := cells.get("run_id", "").lower():
            if run_id not in by_id:
                raise sheet.error(row, f"no finished run of this sweep has the id {run_id!r}.")
            named = [by_id[run_id]]
        else:
            wanted = {name: cell for name, cell in cells.items() if name in known}
            named = _matching(sheet, row, wanted, by_model)
        for result in named:
            own[result.run.key].append(value)
        for shape in {_shape(result) for result in named}:
            by_shape[shape].append(value)
    if not own:
        raise AnalysisError(f"{sheet.path} has no latency in its {column} column.")
    # A candidate that the user timed is judged by that alone.
    timed = {_candidate(result) for result in results if result.run.key in own}
    return {key: median(values) for key, values in own.items()} | {
        result.run.key: median(by_shape[_shape(result)])
        for result in results
        if _candidate(result) not in timed and _shape(result) in by_shape
    }


def _matching(
    sheet: Sheet, row: Row, wanted: dict[str, str], by_model: dict[str, list[tuple[Result, dict]]]
) -> list[Result]:
    model = wanted.get("model", "")
    if model.casefold() not in by_model:
        models = ", ".join(runs[0][0].run.model for runs in by_model.values())
        raise sheet.error(row, f"this sweep has no model {model!r}. It has: {models}.")
    if not {"criterion", "ratio", "budget"} & wanted.keys():
        wanted = wanted | {"criterion": UNPRUNED}
    named = [
        result
        for result, described in by_model[model.casefold()]
        if all(_same(cell, described.get(name)) for name, cell in wanted.items())
        and ("int8" in wanted or not result.run.int8)
    ]
    if not named:
        asked = ", ".join(f"{name} {cell}" for name, cell in wanted.items())
        raise sheet.error(row, f"no finished run has {asked}.")
    first = {result.run.repeat: result for result in reversed(named)}
    for result in named:
        if _shape(result) != _shape(other := first[result.run.repeat]):
            raise sheet.error(
                row,
                f"this fits both {_candidate(other)} and {_candidate(result)}, which differ in "
                "size. Add the column of results.csv that tells them apart.",
            )
    return named


def _column(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def _candidate(result: Result) -> str:
    return label(result.run, result.run.axes)


def _shape(result: Result) -> tuple[str, int, int, bool]:
    return result.run.model, result.evaluated.params, result.evaluated.macs, result.run.int8


def _same(cell: str, value: object) -> bool:
    if isinstance(value, bool):
        return cell.casefold() in (("true", "yes", "1") if value else ("false", "no", "0"))
    if isinstance(value, int | float) and is_number(cell):
        number = float(re.sub(r"[% ]", "", cell).replace(",", "."))
        return math.isclose(number / 100 if "%" in cell else number, value, rel_tol=1e-6)
    return cell.casefold() == str(value).casefold()
