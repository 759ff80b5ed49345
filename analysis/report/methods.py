"""The methods section of a paper, from what was recorded."""

from collections import defaultdict
from collections.abc import Iterable

from analysis.decision.findings import ALPHA, Findings
from analysis.decision.names import pruned_share
from analysis.formats import cost, listed, percent, plural
from analysis.records import Run, Scalar
from analysis.report import sentences
from analysis.resolution import FOLDS, SEED_NOISE
from analysis.stats.bootstrap import RESAMPLES

TESTS = {
    "corrected resampled t-test": "the corrected resampled t-test (Nadeau and Bengio, 2003)",
    "bootstrap of repeats and images": (
        "a test that resamples both repeats and images (the closed-form variance of the two-way "
        "bootstrap, with Student's t for the repeats)"
    ),
    "McNemar's exact test": "McNemar's exact test, which compares the trained models themselves",
    "paired t-test over groups": "a paired t-test with a cluster-robust variance",
}
STARTS = ("weights", "pretrained", "teacher")  # told in words
SPLITS = {"train": "training", "val": "validation"}


def methods(f: Findings) -> list[str]:
    parts = (_experiment, _training, _choice, _statistics, _environment)
    return [text for part in parts if (text := " ".join(part(f)))]


def _experiment(f: Findings) -> Iterable[str]:
    data, runs = f.sweep.data, [r.run for c in f.candidates for r in c.results]
    sizes = listed(f"{n:,} {SPLITS.get(split, split)}" for split, n in data.splits.items() if n)
    yield (
        f"We used {data.source} ({sum(data.counts):,} images in {len(data.classes)} classes; "
        f"digest {data.digest[:12]}), split into {sizes} images."
    )
    yield f"We compared {listed(run.model for run in runs)} over {plural(f.repeats, 'repeat')}."
    if f.repeats > 1 and data.resplit:
        yield "Every repeat redrew the whole split."
    elif f.repeats > 1:
        redrawn = (
            "redrew the rest of the split" if data.val_redrawn else "the same validation images"
        )
        yield f"All repeats used the same test images, and {redrawn}."
    if f.evidence.images.groups is not None:
        yield "Images of one group stayed in one split, and the group was the unit of analysis."
    if search := f.sweep.search:
        yield f"They were the finalists of a search that compared {search.tried} candidates."


def _training(f: Findings) -> Iterable[str]:
    trained = [c for c in f.candidates if c.run.parent is None]
    settings = [{k: v for k, v in c.run.settings.items() if k not in STARTS} for c in trained]
    first = settings[0] if settings else {}
    common = {k: v for k, v in first.items() if all(each.get(k) == v for each in settings)}
    if shared := _pairs({name: value for name, value in common.items() if value}):
        yield f"The settings common to all models were: {shared}."
    for candidate, own in zip(trained, settings, strict=True):
        run = candidate.run
        start = "pretrained weights" if run.settings.get("pretrained") else "random weights"
        if weights := run.settings.get("weights"):
            start = f"the weights {weights}"
        taught = f", and was taught by {run.teacher}" if run.teacher else ""
        rest = _pairs({k: v for k, v in own.items() if k not in common and v is not None})
        yield f"{candidate.label} started from {start}{taught}{f' ({rest})' if rest else ''}."
    if any(c.run.settings.get("weights") or c.run.settings.get("pretrained") for c in trained):
        yield "What images other people's weights were trained on cannot be checked here."
    if any(not run.ranked for run in f.sweep.runs):
        yield "Of each model's training settings, the best on validation was kept."
    if pruned := [c.run for c in f.candidates if c.pruned]:
        amounts = [run.budget or pruned_share(run) for run in sorted(pruned, key=_amount)]
        epochs = sorted({run.finetune_epochs for run in pruned})
        tuning = f"{listed(epochs)} epochs of" if any(epochs) else "no"
        yield (
            f"Models were pruned by {listed(run.criterion for run in pruned)} at "
            f"{listed(amounts)}, scored on the calibration images, with {tuning} fine-tuning."
        )
        if any(epochs):
            yield "Fine-tuned models had more epochs than their parents, which may explain a gain."
    if any(c.run.int8 for c in f.candidates):
        yield "Int8 models were quantised after training, and scored and timed as quantised."


def _amount(run: Run) -> tuple[str, float]:
    return run.budget, run.ratio


def _pairs(settings: dict[str, Scalar]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def _choice(f: Findings) -> Iterable[str]:
    if not f.comparisons:
        return
    source = (
        f"each predicted by the one of {FOLDS} cross-validation folds that did not train on it"
        if f.evidence.folded
        else "which also chose the epoch to keep, each counted once"
    )
    yield f"Candidates were judged by {sentences.measure(f)} on {sentences.judged(f)}, {source}."
    if f.goal.budget is not None:
        yield f"We allowed {cost(f.goal.cost, f.goal.budget)} of {sentences.COST[f.goal.cost]}."
    yield (
        f"We sought the model with the least {sentences.COST[f.goal.cost]} that is non-inferior to "
        f"every other, with a margin of {sentences.margin(f)} (paired score tests, one-sided, "
        f"{ALPHA} for the whole field by Holm's step-down, allowing at least {percent(SEED_NOISE)} "
        "points of seed noise in each training), and failing that the most accurate. Models at "
        "chance, or that lost most of a class, were not accepted."
    )
    if f.sweep.data.resplit and f.repeats > 1:
        yield (
            "No prediction on a test image took part in any choice. One repeat's test images are "
            "among those that train and judge in the others, however, so the test scores are not "
            "independent of the recommendation."
        )
    else:
        yield "The test images took no part in any choice."


def _statistics(f: Findings) -> Iterable[str]:
    if f.tested.groups is None:
        yield (
            f"Intervals over images are 95% percentile bootstrap intervals ({RESAMPLES:,} "
            "resamples, seed 0), with every model on the same resamples."
        )
    else:
        yield "Intervals over images are 95% cluster-robust intervals (Korn and Graubard, 1998)."
    if f.repeats > 1:
        yield "Intervals over repeats scale the bootstrap standard error by Student's t."
    if not f.comparisons:
        return
    yield (
        f"Differences in test accuracy were judged by {TESTS[f.differences.test]}, at {ALPHA} "
        "with Holm's correction over all pairs."
    )
    if f.repeats > 1 and len(f.candidates) > 2:
        yield "A pair's variance over repeats was moderated by that of the others (Smyth, 2004)."
    if f.repeats > 1:
        tests = "Friedman and Nemenyi tests" if len(f.candidates) > 2 else "Wilcoxon tests"
        yield f"{tests} over repeats (Demšar, 2006) are given for reference."


def _environment(f: Findings) -> Iterable[str]:
    results = [result for candidate in f.candidates for result in candidate.results]
    yield f"Training ran on {listed(sorted(result.evaluated.hardware for result in results))}."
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
        used = (f"{library} {'/'.join(sorted(each))}" for library, each in versions.items())
        yield f"The software was {listed(used)}."
    seeds = [result.run.seed for result in results if result.run.parent is None]
    if 0 < len(set(seeds)) <= 10:
        yield f"The training seeds were {listed(seeds)}."
    else:
        yield "Each model and repeat had its own seed; results.csv lists them."
