"""Assemble the page, and write each of its figures and tables as files too."""

from itertools import chain
from pathlib import Path

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from analysis import formats
from analysis.decision.candidates import Field
from analysis.decision.findings import ALPHA, Comparison, Findings
from analysis.records import Epoch, Sweep
from analysis.report import digest, pairs, sentences, tables
from analysis.report.figures import confusion, curves, ranks, style, tradeoff
from analysis.report.methods import methods
from analysis.report.summary import Summary
from analysis.report.writing import write_csv, write_latex

MAX_CURVES = 12
HEAVY_IMBALANCE = 3  # the largest class over the smallest


class Files:
    """Writes figures and tables beside the page, and remembers their paths."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: list[Path] = []

    def _path(self, name: str) -> Path:
        self.written.append(self.folder / name)
        self.written[-1].parent.mkdir(exist_ok=True)
        return self.written[-1]

    def figure(self, name: str, figure: Figure) -> Markup:
        """Its SVG, for the page. Matplotlib has escaped the text in it."""
        style.save(figure, self._path(f"figures/{name}.pdf"))
        style.save(figure, path := self._path(f"figures/{name}.svg"))
        svg = path.read_text(encoding="utf-8")
        return Markup(svg[svg.index("<svg") :])

    def table(self, table: tables.Table) -> tables.Table:
        if first := next(records := iter(table.records), None):
            write_csv(self._path(f"tables/{table.name}.csv"), chain([first], records), list(first))
        if table.rows:
            write_latex(self._path(f"tables/{table.name}.tex"), table.header, table.rows)
        return table


def write_page(
    path: Path, sweep: Sweep, field: Field, findings: Findings | None, summary: Summary
) -> list[Path]:
    """Returns every file written."""
    files = Files(path.parent)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(formats=formats, sentences=sentences, digest=digest, alpha=ALPHA)
    with style.house_style():
        results = _results(findings, files) if findings else {}
    counts = sweep.data.counts
    page = environment.get_template("report.html.j2").render(
        sweep=sweep,
        summary=summary,
        f=findings,
        unranked=files.table(tables.unranked(field)),
        problems=files.table(tables.problems(field)),
        imbalanced=max(counts) >= HEAVY_IMBALANCE * min(counts),
        **results,
    )
    path.write_text(page, encoding="utf-8")
    return [path, *files.written]


def _results(f: Findings, files: Files) -> dict[str, object]:
    advice, classes = f.recommendation, f.sweep.data.classes
    first = advice.best if advice.choice is None else advice.choice
    beside = [i for i in (f.reference, *f.order) if i is not None and i != first][:1]
    matrices = {
        f.candidates[i].label: tables.pooled_confusion(f.candidates[i], len(classes))
        for i in (first, *beside)
    }
    # Two repeats give an interval too wide to read.
    bands = f.over_repeats if f.over_repeats and f.repeats > 2 else f.over_images[1]
    learning = {"training": _curves(f, pruned=False), "fine-tuning": _curves(f, pruned=True)}
    files.table(pairs.rank_tests(f))
    return {
        "tradeoff": f.comparisons and files.figure("tradeoff", tradeoff.tradeoff(f)),
        "candidates": files.table(tables.candidates(f)),
        "measures": files.table(tables.measures(f)),
        "pruning": f.parents and files.figure("pruning", curves.pruning(f, bands)),
        "bands": "repeats" if bands is f.over_repeats else "test images",
        "comparisons": [_comparison(f, comparison, files) for comparison in f.comparisons],
        "learning": {
            name: files.figure(name, curves.learning(lines))
            for name, lines in learning.items()
            if lines
        },
        "confusion": files.figure("confusion", confusion.confusion(matrices, classes)),
        "mistakes": files.table(tables.confusions(f, first)),
        "annotated": len(classes) <= confusion.MAX_ANNOTATED,
        "identifiability": files.table(tables.identifiability(f)),
        "methods": methods(f),
    }


def _curves(f: Findings, *, pruned: bool) -> dict[str, list[Epoch]]:
    featured = [f.candidates[i] for i in f.featured]
    lines = {c.label: c.typical.evaluated.curve for c in featured if c.pruned == pruned}
    kept = [name for name, curve in lines.items() if curve][: 6 if pruned else MAX_CURVES]
    return {c.label: lines[c.label] for c in f.candidates if c.label in kept}


def _comparison(f: Findings, comparison: Comparison, files: Files) -> dict[str, object]:
    names = [f.candidates[i].label for i in comparison.members]
    tested = {m: ranking for m, ranking in comparison.rankings.items() if ranking.friedman}
    nemenyi = {measure: files.table(pairs.nemenyi(f, comparison, measure)) for measure in tested}
    diagrams, rows = {}, None
    if len(names) <= ranks.MAX_CLASSIC:
        for measure, ranking in tested.items():
            figure = ranks.critical_difference(names, ranking)
            diagrams[measure] = files.figure(f"ranks-{measure}-{comparison.slug}", figure)
    elif tested:
        figure = ranks.rank_rows(names, tested, pairs.shown_members(f, comparison))
        rows = files.figure(f"ranks-{comparison.slug}", figure)
    return {
        "name": comparison.name,
        "size": len(names),
        "rankings": comparison.rankings,
        "test": comparison.differences.test,
        "power": sentences.power(comparison.differences),
        "verdicts": files.table(pairs.verdicts(f, comparison)),
        "diagrams": diagrams,
        "rows": rows,
        "nemenyi": nemenyi,
    }
