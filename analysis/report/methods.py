"""The methods section of a paper, from what was recorded."""

from collections import defaultdict
from collections.abc import Iterable

from analysis.decision.findings import ALPHA, Findings
from analysis.formats import cost, plural
from analysis.records import Run
from analysis.report import sentences
from analysis.stats.bootstrap import RESAMPLES

TESTS = {
    "corrected resampled t-test": "the corrected resampled t-test (Nadeau and Bengio, 2003)",
    "bootstrap of repeats and images": (
        "a test that resamples both repeats and images (the closed-form variance of the two-way "
        "bootstrap, with Student's t for the repeats)"
    ),
    "McNemar's exact test": "McNemar's exact test, which compares the trained models themselves",
}
SPLITS = {"train": "training", "val": "validation"}
MAX_LISTED = 30


def methods(f: Findings) -> list[str]:
    return [" ".join(_experiment(f)), " ".join(_statistics(f)), " ".join(_environment(f))]


def _listed(items: Iterable[object]) -> str:
    *rest, last = map(str, dict.fromkeys(items))
    if len(rest) >= MAX_LISTED:
        rest, last = rest[:MAX_LISTED], f"{len(rest) + 1 - MAX_LISTED} more"
    return f"{', '.join(rest)} and {last}" if rest else last


def _experiment(f: Findings) -> Iterable[str]:
    data, runs = f.sweep.data, [r.run for c in f.candidates for r in c.results]
    sizes = _listed(f"{n:,} {SPLITS.get(split, split)}" for split, n in data.splits.items() if n)
    yield (
        f"We used {data.source} ({sum(data.counts):,} images in {len(data.classes)} classes; "
        f"digest {data.digest[:12]}), split into {sizes} images."
    )
    yield f"We compared {_listed(run.model for run in runs)} over {plural(f.repeats, 'repeat')}."
    if f.repeats > 1 and data.resplit:
        yield "Every repeat redrew the whole split."
    elif f.repeats > 1:
        redrawn = (
            "redrew the rest of the split" if data.val_redrawn else "the same validation images"
        )
        yield f"All repeats used the same test images, and {redrawn}."
    if settings := _shared_settings([run for run in runs if run.parent is None]):
        yield f"The settings common to all models were: {settings}."
    if any(not run.ranked for run in f.sweep.runs):
        yield "Of each model's training settings, the best on validation was kept."
    if pruned := [c.run for c in f.candidates if c.pruned]:
        amounts = [run.budget or f"{run.ratio * 100:g}%" for run in sorted(pruned, key=_amount)]
        epochs = sorted({run.finetune_epochs for run in pruned})
        tuning = f"{_listed(epochs)} epochs of" if any(epochs) else "no"
        yield (
            f"Models were pruned by {_listed(run.criterion for run in pruned)} at "
            f"{_listed(amounts)}, scored on the calibration images, with {tuning} fine-tuning."
        )


def _amount(run: Run) -> tuple[str, float]:
    return run.budget, run.ratio


def _shared_settings(runs: list[Run]) -> str:
    return ", ".join(
        f"{name} {value}"
        for name, value in (runs[0].settings if runs else {}).items()
        if value and all(run.settings.get(name) == value for run in runs)
    )


def _statistics(f: Findings) -> Iterable[str]:
    yield (
        f"Intervals over images are 95% percentile bootstrap intervals ({RESAMPLES:,} resamples, "
        "seed 0), with every model on the same resamples."
    )
    if f.repeats > 1:
        yield "Intervals over repeats scale the bootstrap standard error by Student's t."
    if not f.comparisons:
        return
    yield (
        f"Differences in test accuracy were judged by {TESTS[f.everyone.differences.test]}, at "
        f"{ALPHA} with Holm's correction."
    )
    if f.repeats > 1:
        tests = "Friedman and Nemenyi tests" if len(f.candidates) > 2 else "Wilcoxon tests"
        yield f"{tests} over repeats (Demšar, 2006) are given for reference."
    if f.goal.budget is not None:
        yield f"We allowed {cost(f.goal.cost, f.goal.budget)} of {sentences.COST[f.goal.cost]}."
    yield (
        f"We sought the model with the least {sentences.COST[f.goal.cost]} whose "
        f"validation accuracy is non-inferior to the best's, with a margin of "
        f"{sentences.margin(f)} (one-sided, {ALPHA} for each candidate; {f.val_differences.test}). "
        "The test images took no part in any choice."
    )


def _environment(f: Findings) -> Iterable[str]:
    results = [result for candidate in f.candidates for result in candidate.results]
    yield f"Training ran on {_listed(sorted(result.evaluated.hardware for result in results))}."
    if f.costs.from_user:
        yield "Latencies were measured separately, on the target device."
    elif f.costs.hardware:
        yield (
            "Latency (the median for one image) and throughput (at batch 64) were measured on "
            f"{f.costs.hardware}."
        )
    versions = defaultdict(set)
    for result in results:
        for library, version in result.evaluated.versions.items():
            versions[library].add(version)
    if versions:
        listed = (f"{library} {'/'.join(sorted(used))}" for library, used in versions.items())
        yield f"The software was {_listed(listed)}."
    seeds = [result.run.seed for result in results if result.run.parent is None]
    if 0 < len(set(seeds)) <= 10:
        yield f"The training seeds were {_listed(seeds)}."
    else:
        yield "Each model and repeat had its own seed; results.csv lists them."
