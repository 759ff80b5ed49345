"""Do the intervals and the verdict keep their promises? A seeded simulation with known truth.

    python benchmarks/calibration.py [--trials 1000] [choice] [groups] [gaps] [verdicts]

For `verdicts`, each trial draws 1,000 two-class Gaussian "images" and really trains four linear
classifiers on splits of them, so overlapping splits correlate the repeats as they do in a sweep.
Each classifier sees four shared features and four of its own, which makes them equally good by
symmetry. Noise on the weights plays the part of the training seed.

The other tables draw hits directly: images differ in difficulty, the best model gets 92% of them
right, and two such models disagree on 6%.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from analysis import stats

IMAGES, TRAIN, TEST = 1000, 700, 150
METHODS, FEATURES, SIGNAL = 4, 4, 0.3
SEED_NOISE = {"small": 0.05, "large": 0.25}
DRAWN = 300  # repeats; their mean is the truth for an interval over repeats
RESAMPLES = 1000
GAP = 0.1
BEST, SHARED = 0.92, 0.88  # the share of the variance that is an image's, and not a model's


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
    # The first model is given a real lead.
    lead = np.eye(METHODS)[0] * GAP
    led = replace(found, mean=found.mean + lead[:, None] - lead[None, :])
    return {
        "one pair": (found.p[np.triu_indices(METHODS, 1)] < 0.05).mean(),
        "any pair": (found.holm_p < 0.05).any(),
        "finds a gap": (led.interval().low[0, 1:] > 0).mean(),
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


def draw_hits(rng: np.random.Generator, accuracy: np.ndarray, difficulty: np.ndarray) -> np.ndarray:
    """accuracy: (..., models); difficulty: (images,), standard normal."""
    own = rng.standard_normal((*accuracy.shape, len(difficulty)), dtype=np.float32)
    return SHARED**0.5 * difficulty + (1 - SHARED) ** 0.5 * own < ndtri(accuracy)[..., None]


def choices(
    behind: Sequence[float], images: int, margin: float, seed_noise: float, trials: int
) -> np.ndarray:
    """(trials, 2): the row chosen with row 0 as the reference, and with none. Later is cheaper."""
    rng, chosen = np.random.default_rng(0), []
    for _ in range(trials):
        accuracy = BEST - np.array([0, *behind]) + rng.normal(0, seed_noise, len(behind) + 1)
        hits = draw_hits(rng, accuracy, rng.standard_normal(images, dtype=np.float32))
        costs = np.arange(len(hits), 0, -1)
        chosen.append([stats.cheapest_as_good(hits, costs, margin, known) for known in (0, None)])
    return np.array(chosen)


def misled(rivals: int, images: int, margin: float, seed_noise: float, trials: int) -> np.ndarray:
    return (choices([margin] * rivals, images, margin, seed_noise, trials) != 0).mean(axis=0)


def finds(worse: int, images: int, margin: float, seed_noise: float, trials: int) -> np.ndarray:
    """Three equals, and cheaper rivals that are two and a half margins behind."""
    behind = [0] * 3 + [2.5 * margin] * worse
    return (choices(behind, images, margin, seed_noise, trials) == 3).mean(axis=0)


def grouped_coverage(groups: int, trials: int) -> np.ndarray:
    """Of one model and of a pair. A group has 2 to 40 images, which are much alike."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(trials):
        member = np.repeat(np.arange(groups), rng.integers(2, 41, groups))
        shared, own = rng.normal(size=groups), rng.normal(size=(2, groups))
        noise = (0.6 * shared + 0.48 * own)[:, member] + 0.64 * rng.normal(size=(2, len(member)))
        hits = noise < ndtri([[0.85], [0.8]])
        alone = stats.over_images(hits[0], groups=member)
        paired = stats.paired_over_images(hits[0], hits[1], groups=member)
        covered.append([covers(alone, 0.85), covers(paired, 0.05)])
    return np.mean(covered, axis=0)


def steady_gap(images: int, resplit: bool, unsteady: int, trials: int) -> np.ndarray:
    """Of 14 candidates over 3 repeats, the last is 10 points behind and the rest are equal.

    Returns how often that gap is found, and how often any other is. Seed noise is half a point,
    and five times that for the `unsteady`.
    """
    rng, found = np.random.default_rng(0), []
    truth, noise = np.full(14, BEST), np.full(14, 0.005)
    truth[-1] -= GAP
    noise[1 : 1 + unsteady] *= 5
    for _ in range(trials):
        accuracy = (truth + noise * rng.normal(size=(3, 14))).clip(max=0.999)
        if resplit:
            scores = [draw_hits(rng, row, rng.normal(size=images)).mean(axis=1) for row in accuracy]
            verdict = stats.redrawn_images(scores, test_images=TEST, train_images=TRAIN)
        else:
            verdict = stats.shared_images(draw_hits(rng, accuracy, rng.normal(size=images)))
        differs = verdict.holm_p < 0.05
        found.append([differs[0, -1], differs[:-1, :-1].any()])
    return np.mean(found, axis=0)


def show(*cells: object) -> None:
    text = [" / ".join(f"{x:.1f}" for x in c * 100) if np.ndim(c) else str(c) for c in cells]
    print("|", " | ".join(text), "|", flush=True)


def choice_table(trials: int) -> None:
    show("Images", "Margin", "Rivals", "Seed noise", "Misled", "Finds")
    sizes = ((500, 1), (1000, 3), (3400, 2), (10_000, 1))
    for (images, margin), rivals, noise in itertools.product(sizes, (5, 40), (0, 0.3)):
        case = (images, margin / 100, noise / 100, trials)
        show(images, margin, rivals, noise, misled(rivals, *case), finds(rivals - 3, *case))


def groups_table(trials: int) -> None:
    show("Groups", "Covers, one model / a pair")
    for groups in (10, 20, 50, 200):
        show(groups, grouped_coverage(groups, trials))


def gaps_table(trials: int) -> None:
    show("Test images", "Redrawn", "Unsteady", "Finds the gap / another")
    for case in itertools.product((500, 1500), (False, True), (0, 3)):
        show(*case, steady_gap(*case, trials))


def verdicts_table(trials: int) -> None:
    columns = ["over images", "paired", "over repeats"]
    columns += ["one pair", "any pair", "Nemenyi", "finds a gap"]
    show("Test images", "Seed noise", "Repeats", *columns)
    for resplit in (False, True):
        for size, noise in SEED_NOISE.items():
            table = rates(
                coverage,
                verdicts,
                rank_tests,
                resplit=resplit,
                seed_noise=noise,
                repeats=(1, 3, 10),
                trials=trials,
            )
            for repeats, row in table.items():
                cells = [f"{row[name] * 100:.1f}" if name in row else "" for name in columns]
                show("redrawn" if resplit else "shared", size, repeats, *cells)


def main() -> None:
    tables = {
        "choice": choice_table,
        "groups": groups_table,
        "gaps": gaps_table,
        "verdicts": verdicts_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("tables", nargs="*", default=list(tables))
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args.trials)


if __name__ == "__main__":
    main()
