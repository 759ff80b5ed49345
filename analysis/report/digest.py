"""Boil the findings down to a `Summary`."""

import math
import shlex
from collections import defaultdict
from pathlib import Path

from analysis import formats
from analysis.decision.candidates import Field
from analysis.decision.findings import Findings
from analysis.formats import percent, plural, points, span
from analysis.report import sentences
from analysis.report.summary import RECOMMENDED, Choice, Summary

MAX_ROWS, MAX_PROBLEMS = 15, 8
AS_GOOD, DIFFERS = "=", "*"
HEADINGS = {"latency": "Latency", "bytes": "Size", "params": "Params", "macs": "MACs"}


def summarise(field: Field, findings: Findings | None, report: Path, export_hint: str) -> Summary:
    if findings is None:
        headline = "There is nothing to recommend: no candidate has a finished run to rank."
        return Summary(headline=headline, problems=_problems(field), report=str(report))
    f, choice = findings, findings.recommendation.choice
    export = f"ace-ray export {shlex.quote(f.sweep.name)} --out model.onnx {export_hint}".strip()
    rows = [_row(f, index) for index in f.shown(MAX_ROWS)]
    return Summary(
        headline=sentences.headline(f),
        choices=[_choice(f, roles, index, export) for roles, index in f.choices],
        details=sentences.outcome(f),
        doubts=sentences.doubts(f),
        command="" if choice is None else export,
        run_id="" if choice is None else f.candidates[choice].typical.run_id,
        header=list(rows[0]),
        rows=[list(row.values()) for row in rows],
        legend=_legend(f, hidden=len(f.candidates) - len(rows)),
        cautions=sentences.cautions(f),
        problems=_problems(field),
        report=str(report),
    )


def _choice(f: Findings, roles: list[str], index: int, export: str) -> Choice:
    candidate, top1, of = f.candidates[index], f.over_images[1], f.costs.of
    cheapest = f"{sentences.CHEAPEST[f.goal.cost]} worth having"
    words = {"choice": "recommended", "best": "most accurate", "cheapest": cheapest}
    test = f"{percent(f.test[index])}% top-1 ({span(top1.low[index], top1.high[index])})"
    if f.evidence.balanced:
        test += f", {percent(candidate.mean['balanced_accuracy'])}% balanced"
    latency = f"{formats.cost('latency', of['latency'][index])} ({f.costs.runtime})"
    costs = {"Latency": "not measured" if math.isnan(of["latency"][index]) else latency}
    costs["Size"] = formats.cost("bytes", of["bytes"][index])
    if f.goal.cost == "macs":
        costs["Multiply-adds"] = formats.cost("macs", of["macs"][index])
    if size := candidate.run.settings.get("size"):
        costs["Input"] = f"{size} px"
    return Choice(
        role=" and ".join(word for role, word in words.items() if role in roles).capitalize(),
        name=candidate.label,
        recommended="choice" in roles,
        accuracy=f"{percent(f.held[index])}%",
        measure=f"{sentences.measure(f)} on {sentences.judged(f)}",
        behind=sentences.behind(f, index),
        test=test,
        costs=costs,
        warning=sentences.missed_classes(f, index),
        command=export if "choice" in roles else f"{export} --run {candidate.typical.run_id}",
    )


def held_heading(f: Findings) -> str:
    return "Held-out" if f.evidence.folded else "Val"


def at_worst(f: Findings, index: int) -> str:
    advice = f.recommendation
    return "chance" if advice.at_chance[index] else points(-advice.behind[index])


def mark(f: Findings, index: int) -> str:
    advice = f.recommendation
    return RECOMMENDED if index == advice.choice else AS_GOOD if advice.as_good[index] else ""


def versus_best(f: Findings, index: int) -> str:
    best = f.recommendation.best
    if index == best:
        return "best"
    return points(f.test[index] - f.test[best]) + (DIFFERS if f.differs_from_best[index] else "")


def _row(f: Findings, index: int) -> dict[str, str]:
    row = {
        "": mark(f, index),
        "Model": f.candidates[index].label,
        f"{held_heading(f)} %": percent(f.held[index]),
        "At worst": at_worst(f, index),
        "Test %": percent(f.test[index]),
    }
    for kind in dict.fromkeys([f.goal.cost, *HEADINGS]):
        row[HEADINGS[kind]] = formats.cost(kind, f.costs.of[kind][index])
    return row


def _legend(f: Findings, hidden: int) -> str:
    text = (
        f"{RECOMMENDED} recommended; {AS_GOOD} shown to be within {sentences.margin(f)} of the "
        f"best in {sentences.measure(f)}. At worst: how far behind it may be, in points."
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
