"""Boil the findings down to a `Summary`."""

import shlex
from collections import defaultdict
from pathlib import Path

from analysis import formats
from analysis.decision.candidates import Field
from analysis.decision.findings import ALPHA, Findings
from analysis.formats import percent, plural, points, span
from analysis.report import sentences
from analysis.report.summary import RECOMMENDED, Summary

MAX_ROWS, MAX_PROBLEMS = 30, 8
AS_GOOD, DIFFERS = "=", "*"
HEADINGS = {"latency": "Latency", "bytes": "Size", "params": "Params", "macs": "MACs"}


def summarise(field: Field, findings: Findings | None, report: Path, export_hint: str) -> Summary:
    if findings is None:
        headline = "There is nothing to recommend: no candidate has a finished run to rank."
        return Summary(headline=headline, problems=_problems(field), report=str(report))
    f, choice = findings, findings.recommendation.choice
    export = f"ace-ray export {shlex.quote(f.sweep.name)} --out model.onnx {export_hint}".strip()
    hopeful, alternative = f.recommendation.hopeful, ""
    if hopeful is not None and hopeful != choice:
        alternative = f"{export} --run {f.candidates[hopeful].typical.run_id}"
    rows = [_row(f, index) for index in f.shown(MAX_ROWS)]
    tests = [
        f"{measure.capitalize()} of {comparison.name}: "
        + sentences.rank_test(ranking, brief=measure != "accuracy")
        for comparison in f.comparisons
        for measure, ranking in comparison.rankings.items()
        if ranking.blocks > 1 and (measure == "accuracy" or comparison is f.comparisons[0])
    ]
    if f.comparisons and f.repeats == 1:
        tests = ["One repeat allows no Friedman or Nemenyi test."]
    return Summary(
        headline=sentences.headline(f),
        details=sentences.outcome(f),
        doubts=sentences.doubts(f),
        command="" if choice is None else export,
        alternative=alternative,
        run_id="" if choice is None else f.candidates[choice].typical.run_id,
        header=list(rows[0]),
        rows=[list(row.values()) for row in rows],
        legend=_legend(f, hidden=len(f.candidates) - len(rows)),
        tests=tests,
        cautions=sentences.cautions(f),
        problems=_problems(field),
        report=str(report),
    )


def mark(f: Findings, index: int) -> str:
    advice = f.recommendation
    return RECOMMENDED if index == advice.choice else AS_GOOD if advice.non_inferior[index] else ""


def versus_best(f: Findings, index: int) -> str:
    best = f.recommendation.best
    if index == best:
        return "best"
    return points(f.test[index] - f.test[best]) + (DIFFERS if f.differs_from_best[index] else "")


def _row(f: Findings, index: int) -> dict[str, str]:
    top1, versus = f.over_images[1], versus_best(f, index)
    row = {
        "": mark(f, index),
        "Model": f.candidates[index].label,
        "Val %": percent(f.val[index]),
        "Test %": percent(f.test[index]),
        "95% images": span(top1.low[index], top1.high[index]),
        "vs best": versus if versus.endswith(DIFFERS) else f"{versus} ",
    }
    for kind in dict.fromkeys([f.goal.cost, *HEADINGS]):
        row[HEADINGS[kind]] = formats.cost(kind, f.costs.of[kind][index])
    if f.over_repeats:
        row["95% repeats"] = span(f.over_repeats.low[index], f.over_repeats.high[index])
    if f.comparisons and f.repeats > 1:
        row["Rank"] = f"{f.everyone.rankings['accuracy'].mean_ranks[index]:.1f}"
    return row


def _legend(f: Findings, hidden: int) -> str:
    text = f"Top-1 over {plural(f.repeats, 'repeat')}, with bootstrap intervals."
    if f.comparisons:
        text += (
            f" {RECOMMENDED} recommended; {AS_GOOD} shown to be within {sentences.margin(f)} of "
            f"the best on validation; {DIFFERS} differs from it on test "
            f"({f.everyone.differences.test}, Holm, p < {ALPHA})."
        )
    if f.costs.hardware:
        text += f" Latency on {f.costs.hardware}."
    return text + (f" The report has {plural(hidden, 'more candidate')}." if hidden else "")


def _problems(field: Field) -> list[str]:
    """A line for each candidate and cause, with missing runs last."""
    repeats = defaultdict(list)
    for problem in sorted(field.problems, key=lambda problem: problem.status == "missing"):
        cause = problem.cause.strip().partition("\n")[0][:200]
        repeats[problem.status, problem.candidate, cause].append(str(problem.repeat))
    lines = [
        f"{status.capitalize()}: {name}, repeat {', '.join(numbers)}: {cause}"
        for (status, name, cause), numbers in repeats.items()
    ]
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = [f"The report lists all {len(field.problems)} such runs."]
    return lines
