"""Folds of the images outside test, so that each is judged by a model that never met it."""

from dataclasses import replace

import numpy as np

from ace_ray.images.draws import Pool, shuffled
from ace_ray.images.splits import Splits

FOLDS = 3
_NEVER = -1


def make_folds(splits: Splits, pool: Pool, seen: np.ndarray, seed: int) -> list[Splits]:
    """For each fold, the splits without its images, which take the place of `test`.

    `pool` is the whole index. Two kinds of image are in no fold: those that the starting weights
    have `seen`, and a unit without which some training would lack a class.
    """
    part = np.full(len(pool.rows), _NEVER)
    for number, rows in enumerate([splits.calibration, splits.val, splits.train]):
        part[rows] = number
    outside = part != _NEVER
    fold = np.full(len(pool.rows), _NEVER)
    dealt = outside & ~seen
    fold[dealt] = _deal(pool[dealt], part[dealt], seed)
    for number in range(FOLDS):
        while lost := _first_lost(pool, outside, outside & (fold != number)):
            fold[pool.units == lost[0]] = _NEVER
    return [_without(splits, pool, fold == number, seen) for number in range(FOLDS)]


def _deal(pool: Pool, part: np.ndarray, seed: int) -> np.ndarray:
    """Gives each unit, the largest first, to the fold that has least of its classes."""
    _, first, units, sizes = np.unique(
        pool.units, return_index=True, return_inverse=True, return_counts=True
    )
    # Single images then go round in turn, which spreads each split of each class evenly.
    order = np.lexsort([shuffled(len(first), seed, 3), part[first], pool.labels[first], -sizes])
    contents = pool.contents()
    weight = (1 / pool.images_per_class().clip(min=1) ** 2).tolist()
    held = [[0] * pool.classes for _ in range(FOLDS)]
    totals, folds = [0] * FOLDS, np.empty(len(first), dtype=np.int64)
    for unit in order.tolist():
        content = contents[unit]
        loads = [sum(n * counts[label] * weight[label] for label, n in content) for counts in held]
        folds[unit] = chosen = min(zip(loads, totals, range(FOLDS), strict=True))[2]
        for label, size in content:
            held[chosen][label] += size
            totals[chosen] += size
    return folds[units]


def _without(splits: Splits, pool: Pool, held_out: np.ndarray, seen: np.ndarray) -> Splits:
    train, val, calibration = (
        np.isin(pool.rows, rows) & ~held_out
        for rows in (splits.train, splits.val, splits.calibration)
    )
    while lost := _first_lost(pool, train | val | calibration, train):
        moved = (pool.units == lost[0]) & (val | calibration)
        train, val = train | moved, val & ~moved
    if not val.any():
        left = pool[train].units_per_class()
        needed = np.isin(pool.units, pool.units[train & (left[pool.labels] < 2)])
        spare = pool.units[train & ~needed & ~seen]
        # With one unit to each class, training has only its own images to go by.
        val = train & (pool.units == spare[0]) if len(spare) else train
        train, calibration = (train & ~val, calibration & ~val) if len(spare) else (train, train)
    return replace(
        splits,
        train=pool.rows[train],
        val=pool.rows[val],
        calibration=pool.rows[calibration if calibration.any() else train],
        test=pool.rows[held_out],
    )


def _first_lost(pool: Pool, before: np.ndarray, after: np.ndarray) -> list[int]:
    """A unit of `before` with a class that `after` lacks, if there is one."""
    return pool.units[before & (pool[after].images_per_class() == 0)[pool.labels]][:1].tolist()
