import csv
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from ace_ray import delimited
from analysis.decision.candidates import gather
from analysis.decision.findings import Findings
from analysis.errors import AnalysisError
from analysis.publish import choose_run, write_report
from analysis.records import Goal, SearchRecord, SearchStep
from analysis.report.digest import summarise
from analysis.report.figures import style
from analysis.report.page import write_page
from analysis.study import Result, Study
from analysis.tracking import Tracker
from benchmarks.report_speed import MODELS, REPORT, record, simulated_study

NAMES = ["<b>", "a_b$", "=1+1", "_$x^$\\&%#", "</svg><script>window.hit=1</script>"]
CLIPPED_TEXT = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const a = text.getBoundingClientRect(), b = text.closest('svg').getBoundingClientRect();
    return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1
        || a.bottom > b.bottom + 1;
}).map(text => text.textContent)"""


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def render(study, folder, goal=None):
    field = gather(study)
    findings = Findings(study.sweep, field, goal or Goal()) if field.ranked else None
    path = folder / "report.html"
    write_page(path, study.sweep, field, findings, summarise(field, findings, path, ""))
    return path


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def visit(browser, path):
    """The page with everything unfolded, once it has loaded nothing else and logged nothing."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert events == [path.as_uri()]
    assert page.evaluate(CLIPPED_TEXT) == []
    return page


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    study = simulated_study(NAMES, variants=3, pruned_models=1, classes=5)
    data = replace(study.sweep.data, classes=NAMES, notes=NAMES, skipped={NAMES[4]: NAMES[0]})
    results = [*study.results[:-1], Result(run=study.results[-1].run, failure=NAMES[4])]
    study = Study(sweep=replace(study.sweep, data=data, spec=NAMES[4]), results=results)
    return render(study, tmp_path_factory.mktemp("hostile"))


def test_names_stay_text_in_the_page(browser, hostile):
    page = visit(browser, hostile)
    assert page.locator("script").count() == 0
    assert page.inner_text("h1 em") in NAMES and "<b>" in page.inner_text(".choices")
    assert set(NAMES[:4]) <= set(page.locator("#ranking td").all_inner_texts())
    assert NAMES[4] in page.locator("#unranked").inner_text()


def test_names_stay_text_in_the_files(hostile):
    folder = hostile.parent
    for name in ("tradeoff", "training", "confusion"):
        texts = set(ElementTree.parse(folder / f"figures/{name}.svg").getroot().itertext())
        assert set(NAMES[:4]) <= texts
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert "'=1+1" in {row["candidate"] for row in rows(folder / "tables/candidates.csv")}
    for path in folder.glob("tables/*.csv"):
        assert not any(cell.startswith("=") for row in rows(path) for cell in row.values())
    latex = (folder / "tables/candidates.tex").read_text()
    assert r"\textless{}b\textgreater{} &" in latex and r"a\_b\$ &" in latex
    assert r"\_\$x\textasciicircum{}\$\textbackslash{}\&\%\# &" in latex


@pytest.mark.slow
def test_eleven_models_and_forty_variants(browser, tmp_path):
    study = simulated_study(MODELS, variants=40, pruned_models=1, repeats=5, images=200)
    page = visit(browser, render(study, tmp_path))
    command = page.locator(".recommended .command").bounding_box()
    assert command["y"] + command["height"] < 720
    assert page.locator("#ranking tbody tr").count() == 51
    assert page.locator("#ranking .chosen .text").inner_text() == page.inner_text("h1 em")
    figures = {"tradeoff": 1, "pruning": 1, "ranks": 4, "learning": 2, "confusion": 1}
    assert {name: page.locator(f"#{name} svg").count() for name in figures} == figures
    assert "62.0" in page.inner_text("#identifiability")
    methods = page.inner_text("#methods")
    assert all(x in methods for x in ("torch 2.16", "simulated proc", "seeds"))
    assert len(rows(tmp_path / "tables/verdicts-all.csv")) == 51 * 50 // 2
    verdicts = {(r["a"], r["b"]): r for r in rows(tmp_path / "tables/verdicts-all.csv")}
    unpruned = rows(tmp_path / "tables/verdicts-unpruned.csv")
    assert len(unpruned) == 55 and all(verdicts[r["a"], r["b"]] == r for r in unpruned)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"models": ["net"], "repeats": 1, "classes": 2}, "only model to choose from"),
        ({"models": MODELS[:2], "repeats": 2, "resplit": True, "classes": 200}, "Wilcoxon"),
        ({"models": ["x" * 150, "y"], "repeats": 1, "variants": 2}, "McNemar"),
    ],
)
def test_small_sweeps_end_in_a_sentence(browser, tmp_path, options, says):
    text = visit(browser, render(simulated_study(**options), tmp_path)).inner_text("body")
    assert says in text and " nan" not in text


def test_photos_a_search_and_chinese_names(browser, tmp_path):
    study, classes = simulated_study(MODELS[:2], repeats=1, classes=3, folded=True), list("猫狗鸟")
    # Every model is sure that image 500 is of the next class.
    for result in study.results:
        held, at = result.outcome.held_out, 500 - 400
        held.top[at], held.confidence[at], held.own[at] = (held.labels[at] + 1) % 3, 0.9999, 1e-6
    steps = [
        SearchStep(round="Models", title="a", accuracy=0.9, images=300, cost=2.0, kept=True),
        SearchStep(round="Sizes", title="b", origin="a", accuracy=0.88, images=300, cost=0.5),
    ]
    search = SearchRecord(
        tried=2, steps=steps, sweep_files={f"{m}-0": f"name: {m}\n" for m in MODELS}
    )
    sweep = replace(study.sweep, data=replace(study.sweep.data, classes=classes), search=search)
    page = visit(browser, render(replace(study, sweep=sweep), tmp_path, Goal(margin=0.001)))
    assert "-2.0 points, 4.0\N{MULTIPLICATION SIGN} faster" in page.inner_text("#search")
    assert (tmp_path / "winner.yaml").read_text() == "name: vgg_mini\n"
    path = sweep.data.names[500]
    assert page.locator("#suspects li code").first.inner_text() == path
    assert page.locator("#mistakes li code").first.inner_text() == path
    assert rows(tmp_path / "suspects.csv")[0]["path"] == path
    every = rows(tmp_path / "predictions.csv")
    assert [row["path"] for row in every] == sweep.data.names
    truth, named = ([row[column] for row in every] for column in ("label", "prediction"))
    scores = metrics.classification_report(truth, named, output_dict=True)
    for row in rows(tmp_path / "tables/classes.csv"):
        for name in ("precision", "recall"):
            assert float(row[name]) == pytest.approx(scores[row["class"]][name])
    drawn = "猫" in page.inner_html("#confusion svg")
    assert drawn == style.legible(classes) == (not page.locator("#key").count())
    assert style.legible(["жук", "café"]) and not style.legible(["\U00018b00"])


def test_no_timing_no_fit_and_no_finished_run(tmp_path):
    study = simulated_study()
    untimed = replace(study, results=[replace(r, timing=None) for r in study.results])
    assert "multiply-adds decide" in render(untimed, tmp_path).read_text()
    assert "No model fits" in render(study, tmp_path, Goal(budget=1e-3)).read_text()
    failed = replace(study, results=[Result(run=r.run, failure="why") for r in study.results])
    assert "nothing to recommend" in render(failed, tmp_path).read_text()


@pytest.mark.slow
def test_from_mlflow_to_the_report_and_the_exported_run(tmp_path):
    study = simulated_study(MODELS[:2], variants=1, pruned_models=1, repeats=3, images=1000)
    for index in (3, 4, 5):
        result = study.results[index]
        study.sweep.runs[index] = replace(result.run, ratio=0, budget="macs=0.5")
        study.results[index] = replace(result, run=study.sweep.runs[index])
    tracker, folder = record(study, tmp_path), tmp_path / "report"

    def exported():
        return choose_run(Tracker(tracker.uri, tracker.sweep, tracker.artifacts), None)[0]

    unreported = exported()
    write_report(tracker, folder)
    assert "<img" not in (folder / "report.html").read_text()
    summary = write_report(tracker, folder, thumbnails=lambda ids: dict.fromkeys(ids, b"jpeg"))
    table = rows(folder / "results.csv")
    assert [float(row["top1"]) for row in table] == [r.measures["top1"] for r in study.results]
    assert (table[3]["budget"], table[3]["ratio"]) == ("macs=0.5", "0.5")
    run, outcome, _ = choose_run(tracker, summary.run_id)
    assert run == exported() == unreported and outcome.test.top.dtype == np.int64
    assert next(tmp_path.glob("files/**/report.html")).read_text().count("<img") == 48

    heavy = "assert not {'matplotlib', 'scipy.stats', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", REPORT + heavy, tmp_path], check=True)
    assert write_report(tracker, folder) == summary
    (folder / "figures/pruning.pdf").unlink()
    write_report(tracker, folder)
    assert (folder / "figures/pruning.pdf").exists()
    assert (folder / "report.html").read_text().count("<img") == 48  # from MLflow alone

    (tmp_path / "phone.csv").write_text("model,latency_ms\nvgg_mini,9\nfibernet,1\n")
    write_report(
        tracker, folder, latencies=delimited.read(tmp_path / "phone.csv"), goal=Goal(margin=0.2)
    )
    assert exported().model == "fibernet"
    assert not (folder / "figures/ranks-latency-all.svg").exists()
    write_report(tracker, folder, goal=Goal(budget=1e-3))
    with pytest.raises(AnalysisError, match="No model fits"):
        exported()
    assert write_report(tracker, folder) == summary and exported() == run
    with pytest.raises(AnalysisError, match="no current run"):
        choose_run(tracker, "abc")

    tracker.fail(run, "lost")
    assert "lost" in write_report(tracker, folder).problems[0]
