"""Tables as CSV and LaTeX, in which users' text stays text."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from analysis.formats import FORMULA_STARTS
from analysis.measures import accuracy, balanced_accuracy
from analysis.study import IDENTITY, Study, identity

Rows = Iterable[Mapping[str, object]]

LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, a bracket or a star would be read as its option
    "*": "{*}",
    "\n": " ",
    "\N{EN DASH}": "--",
}
MEASURED = (
    *("top1", "top2", "top3", "top4", "top5", "balanced_accuracy", "val_top1"),
    *("params", "macs", "bytes", "latency_ms", "latency_iqr_ms", "throughput"),
    *("best_epoch", "seconds", "status", "ranked", "seed", "timed_on", "run_id"),
)
ADDED = ("size", "int8", "teacher", "held_out_top1", "held_out_balanced_accuracy")


def write_csv(path: Path, rows: Rows, columns: Sequence[str]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, columns))
        writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)


def _inert(cell: object) -> object:
    """Unknown is empty, and an apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, float) and math.isnan(cell):
        return ""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def write_latex(path: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A `tabular` for the booktabs package."""
    escapes = str.maketrans(LATEX)
    head, *body = (
        " & ".join(c.translate(escapes) for c in row) + r" \\" for row in (header, *rows)
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    lines = [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
    path.write_text("\n".join(lines), encoding="utf-8")


def write_results(path: Path, study: Study, device: Mapping[str, float] | None) -> None:
    """One row for each evaluated model, in an order that does not depend on when it finished."""
    axes = dict.fromkeys(axis for run in study.sweep.runs for axis in run.axes)
    columns = [*IDENTITY, *axes, *MEASURED, *(["device_latency_ms"] if device else []), *ADDED]
    rows = []
    for result in study.results:
        if result.outcome:
            timing = vars(result.timing) if result.timing else {}
            rest = {
                "status": result.status,
                "ranked": result.run.ranked,
                "seed": result.run.seed,
                "timed_on": timing.get("hardware"),
                "run_id": result.run_id,
                "device_latency_ms": (device or {}).get(result.run.key),
            }
            if folded := result.outcome.held_out:
                rest["held_out_top1"] = accuracy(folded)
                rest["held_out_balanced_accuracy"] = balanced_accuracy(folded)
            rows.append({**identity(result), **result.measures, **timing, **rest})
    write_csv(path, rows, list(dict.fromkeys(columns)))
