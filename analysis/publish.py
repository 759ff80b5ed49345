"""From MLflow to the files of a report, and to the run that `export` ships.

The statistics and the figures are imported only when there is work for them: a finished sweep
that is run again gets its stored summary.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from analysis.decision.candidates import gather
from analysis.errors import AnalysisError
from analysis.inputs.sheets import Cells
from analysis.records import Goal, Outcome, Run, Sweep
from analysis.report.summary import Summary
from analysis.report.writing import write_results
from analysis.tracking import Tracker

STORED = ".summary.json"


def write_report(
    tracker: Tracker,
    folder: Path,
    *,
    latencies: Cells | None = None,
    goal: Goal | None = None,
    export_hint: str = "",
    thumbnails: Callable[[list[int]], Mapping[int, bytes]] | None = None,
) -> Summary:
    """Write results.csv, report.html, figures/ and tables/ into `folder`.

    `latencies` holds the user's own measurements, and `goal` replaces the sweep's.
    `export_hint` is appended to the export command that is shown. `thumbnails` gives a JPEG for
    each image id; they are kept in MLflow, for the reports that are written without it.
    """
    report = folder / "report.html"
    fingerprint = _fingerprint(tracker.state(), repr(goal), export_hint)
    last = tracker.conclusion()
    unchanged = latencies is None and last.get("fingerprint") == fingerprint
    if (
        unchanged
        and (last.get("pictured") or not thumbnails)
        and (stored := _stored(folder, fingerprint))
    ):
        return replace(stored, report=str(report))

    from analysis.decision.findings import Findings
    from analysis.inputs.latencies import read_latencies
    from analysis.report.digest import summarise
    from analysis.report.page import write_page

    study = tracker.read()
    device = read_latencies(latencies, study) if latencies else None
    if goal is None:
        goal = study.sweep.goal
        if device and goal.cost != "latency":
            goal = replace(goal, cost="latency", budget=None)
    field = gather(study)
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _listed(folder).get("files", {})
    write_results(folder / "results.csv", study, device)
    findings = Findings(study.sweep, field, goal, device) if field.ranked else None
    summary = summarise(field, findings, report, export_hint)

    def pictures(rows: list[int]) -> Mapping[int, bytes]:
        kept = tracker.thumbnails(study.sweep.data.digest)
        if thumbnails and (missing := [row for row in rows if row not in kept]):
            kept = {row: kept[row] for row in rows if row in kept} | dict(thumbnails(missing))
            tracker.keep_thumbnails(study.sweep.data.digest, kept)
        return kept

    page = write_page(report, study.sweep, field, findings, summary, pictures)
    files = [folder / "results.csv", *page]
    sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    for stale in [*folder.glob("*.*"), *folder.glob("*/*")]:
        if stale.relative_to(folder).as_posix() in earlier.keys() - sizes.keys():
            stale.unlink()

    fingerprint = "" if latencies else fingerprint
    listing = {"fingerprint": fingerprint, "files": sizes, "summary": asdict(summary)}
    (folder / STORED).write_text(json.dumps(listing))
    tracker.attach(report)
    tracker.attach(folder / "results.csv")
    conclusion = {"run_id": summary.run_id, "headline": summary.headline}
    conclusion |= {"fingerprint": fingerprint, "pictured": "yes" if thumbnails else ""}
    tracker.conclude(conclusion, " ".join([summary.headline, *summary.details]))
    return summary


def choose_run(tracker: Tracker, run_id: str | None) -> tuple[Run, Outcome, Sweep]:
    """The run with this MLflow id, or else the one that the last report recommended."""
    study = tracker.read(outcomes=False)
    if not run_id:
        run_id = _recommended(tracker, {result.run_id for result in study.results})
    run = next((result.run for result in study.results if result.run_id == run_id), None)
    if run is None:
        raise AnalysisError(
            f"{tracker.sweep!r} has no current run with the id {run_id!r}. "
            "The run_id column of results.csv lists them."
        )
    if (outcome := tracker.outcome(run)) is None:
        raise AnalysisError(f"Run {run_id} did not finish, so it has no model.")
    return run, outcome, study.sweep


def _recommended(tracker: Tracker, current: set[str]) -> str:
    concluded = tracker.conclusion()
    if concluded.get("run_id") in current - {""}:
        return concluded["run_id"]
    if concluded and not concluded["run_id"]:
        raise AnalysisError(f"{concluded['headline']} Choose a run with --run.")

    from analysis.decision.findings import Findings
    from analysis.report.digest import summarise

    study = tracker.read()
    field = gather(study)
    findings = Findings(study.sweep, field, study.sweep.goal) if field.ranked else None
    summary = summarise(field, findings, Path(), "")
    if not summary.run_id:
        raise AnalysisError(f"{summary.headline} Choose a run with --run.")
    return summary.run_id


def _fingerprint(*inputs: str) -> str:
    """Of all that a report depends on, this package's own code included."""
    fingerprint = hashlib.sha256(json.dumps(inputs).encode())
    for source in sorted(Path(__file__).parent.rglob("*")):
        if source.suffix in (".py", ".css", ".j2"):
            fingerprint.update(source.read_bytes())
    return fingerprint.hexdigest()


def _listed(folder: Path) -> dict:
    try:
        return json.loads((folder / STORED).read_text())
    except FileNotFoundError, json.JSONDecodeError:
        return {}


def _stored(folder: Path, fingerprint: str) -> Summary | None:
    listing = _listed(folder)
    if listing.get("fingerprint") != fingerprint:
        return None
    files = {folder / name: size for name, size in listing["files"].items()}
    intact = all(file.exists() and file.stat().st_size == size for file, size in files.items())
    return TypeAdapter(Summary).validate_python(listing["summary"]) if intact else None
