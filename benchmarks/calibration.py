"""Do the intervals and the verdict keep their promises? A seeded simulation with known truth.

    python benchmarks/calibration.py [--trials 1000]

Each trial draws 1,000 two-class Gaussian "images" and really trains four linear classifiers on
splits of them, so overlapping splits correlate the repeats as they do in a sweep. Each classifier
sees four shared features and four of its own, which makes them equally good by symmetry. Noise on
the weights plays the part of the training seed.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from analysis import stats
from analysis.decision.recommend import recommend

IMAGES, TRAIN, TEST = 1000, 700, 150
METHODS, FEATURES, SIGNAL = 4, 4, 0.3
SEED_NOISE = {"small": 0.05, "large": 0.25}
DRAWN = 300  # repeats; their mean is the truth for an interval over repeats
RESAMPLES = 1000
GAP = 0.1


@dataclass(frozen=True, kw_only=True)
class Trial:
    hits: np.ndarray  # (repeats, methods, test images)
    rows: np.ndarray  # (repeats, test images)
    accuracy: np.ndarray  # (repeats, methods): of each trained model, on unlimited images


def simulate(rng: np.random.Generator, resplit: bool, seed_noise: float, repeats: int) -> Trial:
    # Each image is multiplied by its label of +1 or -1, so a positive score is a hit.
    blocks = SIGNAL + rng.normal(size=(METHODS + 1, IMAGES, FEATURES))
    seen = np.stack([np.hstack([blocks[0], own]) for own in blocks[1:]])
    order = np.tile(np.arange(IMAGES), (repeats, 1))
    fixed = 0 if resplit else TEST
    order[:, fixed:] = rng.permuted(order[:, fixed:], axis=1)
    training = np.zeros((repeats, IMAGES))
    np.put_along_axis(training, order[:, TEST : TEST + TRAIN], 1 / TRAIN, axis=1)
    weights = training @ seen + seed_noise * rng.normal(size=(METHODS, repeats, 2 * FEATURES))
    scores = np.take_along_axis(weights @ seen.mT, order[None, :, :TEST], axis=2)
    accuracy = ndtr(SIGNAL * weights.sum(axis=2) / np.linalg.norm(weights, axis=2))
    return Trial(hits=scores.swapaxes(0, 1) > 0, rows=order[:, :TEST], accuracy=accuracy.T)


def covers(interval: stats.Interval, truth: np.ndarray | float) -> np.ndarray:
    return (interval.low <= truth) & (truth <= interval.high)


def coverage(trial: Trial, repeats: int) -> dict[str, float]:
    hits, truth = trial.hits[:repeats], trial.accuracy[:repeats].mean(axis=0)
    right = np.zeros((METHODS, IMAGES))
    for repeat, rows in zip(hits, trial.rows, strict=False):
        right[:, rows] += repeat
    tested = np.bincount(trial.rows[:repeats].ravel(), minlength=IMAGES)
    right, options = right[:, tested > 0], {"tested": tested[tested > 0], "resamples": RESAMPLES}
    paired = stats.paired_over_images(right[::2], right[1::2], **options)
    found = {
        "over images": covers(stats.over_images(right, **options), truth).mean(),
        "paired": covers(paired, truth[::2] - truth[1::2]).mean(),
    }
    if repeats > 1:
        interval = stats.over_repeats(hits.mean(axis=2), step=1 / TEST, resamples=RESAMPLES)
        found["over repeats"] = covers(interval, trial.hits.mean(axis=(0, 2))).mean()
    return found


def differences(trial: Trial, repeats: int) -> stats.Differences:
    hits = trial.hits[:repeats]
    if repeats == 1:
        return stats.one_repeat(hits[0])
    if (trial.rows == trial.rows[0]).all():
        return stats.shared_images(hits)
    return stats.redrawn_images(hits.mean(axis=2), test_images=TEST, train_images=TRAIN)


def verdicts(trial: Trial, repeats: int) -> dict[str, float]:
    found = differences(trial, repeats)
    # The first model is given a real lead. The rest are cheaper, and exactly one margin behind.
    lead = np.eye(METHODS)[0] * GAP
    led = replace(found, mean=found.mean + lead[:, None] - lead[None, :])
    advice = recommend(led.mean[:, 0], np.arange(METHODS, 0.0, -1), led, margin=GAP)
    return {
        "one pair": (found.p[np.triu_indices(METHODS, 1)] < 0.05).mean(),
        "any pair": (found.holm_p < 0.05).any(),
        "finds a gap": (led.interval().low[0, 1:] > 0).mean(),
        "misled": advice.choice != 0,
    }


def rank_tests(trial: Trial, repeats: int) -> dict[str, float]:
    ranking = stats.rank(trial.hits[:repeats].mean(axis=2))
    separated = np.ptp(ranking.mean_ranks) > ranking.critical_difference
    return {"Nemenyi": bool(ranking.friedman and ranking.friedman.p < 0.05 and separated)}


def rates(
    *checks: Callable[[Trial, int], dict[str, float]],
    resplit: bool,
    seed_noise: float,
    repeats: Sequence[int],
    trials: int,
) -> dict[int, dict[str, float]]:
    """The share of trials in which each thing happened, by number of repeats."""
    rng = np.random.default_rng(0)
    totals: dict[int, dict[str, float]] = {count: defaultdict(float) for count in repeats}
    for _ in range(trials):
        trial = simulate(rng, resplit, seed_noise, DRAWN if coverage in checks else max(repeats))
        for count, check in itertools.product(repeats, checks):
            for name, happened in check(trial, count).items():
                totals[count][name] += happened / trials
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    columns = ["over images", "paired", "over repeats"]
    columns += ["one pair", "any pair", "Nemenyi", "finds a gap", "misled"]
    print("| Test images | Seed noise | Repeats |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 3) + "|")
    for resplit in (False, True):
        for size, noise in SEED_NOISE.items():
            table = rates(
                coverage,
                verdicts,
                rank_tests,
                resplit=resplit,
                seed_noise=noise,
                repeats=(1, 2, 3, 5, 10),
                trials=trials,
            )
            for repeats, row in table.items():
                cells = [f"{row[name] * 100:.1f}" if name in row else "" for name in columns]
                kind = "redrawn" if resplit else "shared"
                print(f"| {kind} | {size} | {repeats} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
