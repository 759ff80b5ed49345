"""The report's tables: text for the page and LaTeX, and unrounded records for CSV."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from analysis import formats, stats
from analysis.decision.candidates import Candidate, Field
from analysis.decision.findings import MAX_SHOWN, Findings
from analysis.formats import UNKNOWN, percent, points, signed_span, span
from analysis.measures import confusion_matrix
from analysis.records import SearchStep, Sweep
from analysis.report.digest import HEADINGS, at_worst, held_heading, versus_best
from analysis.report.sentences import times


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str  # of its files
    header: list[str]
    rows: list[list[str]]
    records: Iterable[dict[str, object]]  # read once: there may be millions of pairs
    styles: dict[tuple[int, int], str] = field(default_factory=dict)  # CSS class by row and column


def from_cells(name: str, cells: list[dict[str, str]], records: list[dict]) -> Table:
    rows = [list(row.values()) for row in cells]
    return Table(name=name, header=list(cells[0]) if cells else [], rows=rows, records=records)


def candidates(f: Findings) -> Table:
    cells, records = [], []
    top1, repeats, gap = f.over_images[1], f.over_repeats, f.behind_best
    for i in f.order:
        candidate, compared = f.candidates[i], len(f.candidates) > 1
        row = {"Model": candidate.label, held_heading(f): percent(f.held[i])}
        if compared:
            row["At worst"] = at_worst(f, i)
        row |= {h: formats.cost(k, f.costs.of[k][i]) for k, h in list(HEADINGS.items())[:2]}
        row["Test"] = percent(f.test[i])
        row["95% over images"] = span(top1.low[i], top1.high[i])
        if repeats:
            row["95% over repeats"] = span(repeats.low[i], repeats.high[i])
        if compared:
            best = i == f.recommendation.best
            row["vs best"] = versus_best(f, i)
            row["95% paired over images"] = "" if best else signed_span(gap.low[i], gap.high[i])
        cells.append(row | {h: formats.cost(k, f.costs.of[k][i]) for k, h in HEADINGS.items()})
        records.append(
            {
                "candidate": candidate.code,
                "recommended": i == f.recommendation.choice,
                "non_inferior": f.recommendation.as_good[i],
                "val_top1": candidate.mean["val_top1"],
                "top1": f.test[i],
                **bounds("top1_images", top1, i),
                **(bounds("top1_repeats", repeats, i) if repeats else {}),
                "vs_best": gap.value[i],
                **bounds("vs_best_images", gap, i),
                "differs_from_best": f.differs_from_best[i],
                "latency_ms": f.costs.of["latency"][i],
                **{k: f.costs.of[k][i] for k in ("throughput", "bytes", "params", "macs")},
                "name": candidate.label,
                "judged_accuracy": f.held[i],
                "behind_at_worst": f.recommendation.behind[i],
                "at_chance": f.recommendation.at_chance[i],
                "classes_lost": f.recommendation.lost[i].sum(),
            }
        )
    return from_cells("candidates", cells, records)


def bounds(name: str, interval: stats.Interval, index: int | tuple[int, int]) -> dict[str, float]:
    return {f"{name}_low": interval.low[index], f"{name}_high": interval.high[index]}


def measures(f: Findings) -> Table:
    cells, records = [], []
    for i in f.order:
        candidate, throughput = f.candidates[i], f.costs.of["throughput"][i]
        row, record = {"Model": candidate.label}, dict[str, object](candidate=candidate.code)
        for k, top in f.over_images.items():
            row[f"Top-{k}"] = f"{percent(top.value[i])} ({span(top.low[i], top.high[i])})"
            record |= {f"top{k}": top.value[i], **bounds(f"top{k}_images", top, i)}
        balanced = candidate.mean["balanced_accuracy"]
        cells.append(row | {"Balanced": percent(balanced), "Images/s": formats.digits(throughput)})
        records.append(record | {"balanced_accuracy": balanced, "throughput": throughput})
    return from_cells("measures", cells, records)


def unranked(entrants: Field) -> Table:
    cells, records = [], []
    for c in entrants.unranked:
        val = c.mean.get("val_top1")
        shown = UNKNOWN if val is None else percent(val)
        cells.append({"Model": c.label, "Why it is not ranked": c.unranked, "Val": shown})
        records.append({"candidate": c.code, "reason": c.unranked, "val_top1": val})
    return from_cells("unranked", cells, records)


def problems(entrants: Field) -> Table:
    records = [vars(problem) for problem in entrants.problems]
    cells = [{name.capitalize(): str(value) for name, value in row.items()} for row in records]
    return from_cells("problems", cells, records)


def search(sweep: Sweep) -> Table:
    """What each step bought over the one that it came from."""
    steps = sweep.search.steps if sweep.search else []
    cells, earlier, kind = [], dict[str, SearchStep](), sweep.goal.cost
    for step in steps:
        origin, bought = earlier.get(step.origin), []
        if origin and step.accuracy is not None and origin.accuracy is not None:
            # Scores from two rounds may be on other images, and then their gap means nothing.
            bought += [f"{points(step.accuracy - origin.accuracy)} points"] * (
                step.images == origin.images
            )
        if origin and step.cost and origin.cost:
            bought.append(times(kind, origin.cost / step.cost))
        cells.append(
            {
                "Round": step.round,
                "Candidate": step.title,
                "From": step.origin,
                "What it bought": ", ".join(filter(None, bought)),
                "Accuracy": UNKNOWN if step.accuracy is None else percent(step.accuracy),
                "Images": f"{step.images:,}" if step.images else UNKNOWN,
                HEADINGS[kind]: UNKNOWN if step.cost is None else formats.cost(kind, step.cost),
                "Outcome": "kept" if step.kept else "dropped",
            }
        )
        earlier[step.title] = step
    return from_cells("search", cells, [vars(step) for step in steps])


def pooled_confusion(candidate: Candidate, classes: int) -> NDArray[np.int64]:
    return np.sum([confusion_matrix(r.evaluated.test, classes) for r in candidate.results], axis=0)


def confusions(f: Findings, first: int) -> Table:
    """The text has the commonest mistakes of `first`; the CSV, whole matrices of more models."""
    classes, records = f.sweep.data.classes, []
    for i in dict.fromkeys([first, *f.featured[:MAX_SHOWN]]):
        counts, name = pooled_confusion(f.candidates[i], len(classes)), f.candidates[i].code
        records += [
            {"candidate": name, "true": classes[a], "predicted": classes[b], "images": counts[a, b]}
            for a, b in np.argwhere(counts)
        ]
    counts = pooled_confusion(f.candidates[first], len(classes))
    mistakes = [(a, b) for a, b in np.argwhere(counts) if a != b]
    cells = [
        {
            "True class": classes[a],
            "Taken for": classes[b],
            "% of the class": percent(counts[a, b] / counts[a].sum()),
        }
        for a, b in sorted(mistakes, key=lambda cell: -counts[cell])[:10]
    ]
    return from_cells("confusion", cells, records)


def identifiability(f: Findings) -> Table:
    shares = defaultdict(list)
    for index, candidate in enumerate(f.candidates):
        if candidate.run.int8:
            continue
        parent = f.candidates[f.parents[index]] if index in f.parents else None
        inherited = parent.run.axes if parent else {}
        axes = [f"{k}={v}" for k, v in candidate.run.axes.items() if k not in inherited]
        name = " ".join([parent.label if parent else candidate.run.model, *axes])
        for result in candidate.results:
            for layer, share in result.evaluated.identifiable.items():
                shares[name, layer].append(share)
    means = [(name, layer, fmean(values)) for (name, layer), values in shares.items()]
    cells = [{"Model": m, "Layer": layer, "Identifiable %": percent(s)} for m, layer, s in means]
    records = [{"model": m, "layer": layer, "identifiable": s} for m, layer, s in means]
    return from_cells("identifiability", cells, records)
