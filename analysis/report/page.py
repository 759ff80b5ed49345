"""Assemble the page, and write each of its figures and tables as files too."""

from collections.abc import Callable, Iterable, Mapping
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
from analysis.report.photos import Photos
from analysis.report.summary import Summary
from analysis.report.writing import write_csv, write_latex

MAX_CURVES = 12
WINNER = "winner.yaml"
PREDICTIONS = ("path", "label", "prediction", "confidence", "label_probability", "split", "id")
SUSPECTS = ("path", "label", "prediction", "confidence", "label_probability", "agree", "id")

Thumbnails = Callable[[list[int]], Mapping[int, bytes]]  # a JPEG for each of these images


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

    def csv(self, name: str, records: Iterable[dict], columns: tuple[str, ...]) -> None:
        write_csv(self._path(name), records, columns)

    def text(self, name: str, text: str) -> str:
        self._path(name).write_text(text, encoding="utf-8")
        return text

    def table(self, table: tables.Table) -> tables.Table:
        if first := next(records := iter(table.records), None):
            write_csv(self._path(f"tables/{table.name}.csv"), chain([first], records), list(first))
        if table.rows:
            write_latex(self._path(f"tables/{table.name}.tex"), table.header, table.rows)
        return table


def write_page(
    path: Path,
    sweep: Sweep,
    field: Field,
    findings: Findings | None,
    summary: Summary,
    thumbnails: Thumbnails = lambda _: {},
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
    names = [*sweep.data.classes, *(candidate.label for candidate in field.ranked)]
    with style.house_style(names):
        results = (
            _results(findings, files) | _photos(findings, files, thumbnails) if findings else {}
        )
    made_by = sweep.search.sweep_files if sweep.search else {}
    chosen = findings.candidates[findings.first].results if findings and summary.run_id else []
    winner = next((made_by[r.run.key] for r in chosen if r.run.key in made_by), "")
    page = environment.get_template("report.html.j2").render(
        sweep=sweep,
        summary=summary,
        f=findings,
        unranked=files.table(tables.unranked(field)),
        problems=files.table(tables.problems(field)),
        search=files.table(tables.search(sweep)),
        winner=winner and files.text(WINNER, winner),
        **results,
    )
    path.write_text(page, encoding="utf-8", errors="replace")
    return [path, *files.written]


def _results(f: Findings, files: Files) -> dict[str, object]:
    first, classes = f.first, f.sweep.data.classes
    numbered = not style.legible(classes)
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
        "confusion": files.figure(
            "confusion", confusion.confusion(matrices, classes, numbered=numbered)
        ),
        "numbered": numbered or len(classes) > confusion.MAX_NAMED,
        "power": f.comparisons and sentences.power(f.differences),
        "mistakes": files.table(tables.confusions(f, first)),
        "annotated": len(classes) <= confusion.MAX_ANNOTATED,
        "identifiability": files.table(tables.identifiability(f)),
        "methods": methods(f),
    }


def _photos(f: Findings, files: Files, thumbnails: Thumbnails) -> dict[str, object]:
    photos = Photos(f)
    pictures = thumbnails(photos.wanted)
    files.csv("predictions.csv", photos.records(photos.table), PREDICTIONS)
    files.csv("suspects.csv", photos.records(photos.suspects), SUSPECTS)
    return {
        "photos": photos,
        "classes": files.table(photos.by_class()),
        "worst": photos.gallery(photos.mistakes, pictures),
        "suspects": photos.gallery(photos.suspects, pictures),
    }


def _curves(f: Findings, *, pruned: bool) -> dict[str, list[Epoch]]:
    featured = [f.candidates[i] for i in f.featured if not f.candidates[i].run.int8]
    lines = {c.label: c.typical.evaluated.curve for c in featured if c.pruned == pruned}
    kept = [name for name, curve in lines.items() if curve][: 6 if pruned else MAX_CURVES]
    return {c.label: lines[c.label] for c in f.candidates if c.label in kept}


def _comparison(f: Findings, comparison: Comparison, files: Files) -> dict[str, object]:
    names = [f.candidates[i].label for i in comparison.members]
    tested = {m: ranking for m, ranking in comparison.rankings.items() if ranking.friedman}
    nemenyi = {measure: files.table(pairs.nemenyi(f, comparison, measure)) for measure in tested}
    diagrams, rows = {}, None
    if len(names) <= ranks.MAX_CLASSIC and comparison is f.comparisons[0]:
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
        "verdicts": files.table(pairs.verdicts(f, comparison)),
        "diagrams": diagrams,
        "rows": rows,
        "nemenyi": nemenyi,
    }
