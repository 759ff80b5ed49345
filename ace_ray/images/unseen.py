"""Splits for a model that has met some of the images before, in its starting weights."""

from dataclasses import replace

import numpy as np

from ace_ray.errors import InputError
from ace_ray.images.draws import Draw, Pool, draw_greedily
from ace_ray.images.splits import Splits

VAL_PARTS = 8  # Validation may claim an eighth of the unseen images, even from test.


def judged_on_unseen(splits: Splits, pool: Pool, seen: np.ndarray, seed: int) -> Splits:
    """Moves the `seen` images of val and test to train, and refills both from the unseen.

    `pool` is the whole index, and `seen` holds whole units. The new test set follows from the old
    one alone, so repeats that shared it still do.
    """
    train, val, test, calibration = (
        np.isin(pool.rows, rows)
        for rows in (splits.train, splits.val, splits.test, splits.calibration)
    )
    if not (seen & (val | test)).any():
        return splits
    used = train | val | test | calibration

    def sizes(mask: np.ndarray) -> np.ndarray:
        return pool[mask].images_per_class()

    def draw(mask: np.ndarray, wanted: np.ndarray, step: int) -> np.ndarray:
        drawn = np.zeros_like(mask)
        draw = Draw(wanted=wanted.clip(min=0), spare=0, key=(seed, 4, step))
        drawn[mask] = draw_greedily(pool[mask], draw)
        return drawn

    unseen = used & ~seen
    least_test = np.minimum(sizes(test), sizes(unseen) // 2)
    least_val = np.where(sizes(unseen) > 1, -(-sizes(unseen) // VAL_PARTS), 0)
    test = test & ~seen
    test |= draw(unseen & ~test, least_test - sizes(test), 0)
    test &= ~draw(test, least_val - sizes(unseen & ~test), 1)
    # Half of the rest is left for training: the new photos are why the model trains again.
    free = unseen & ~test
    wanted = np.minimum(sizes(val), np.maximum(least_val, sizes(free) // 2))
    val = val & free
    val |= draw(free & ~val, wanted - sizes(val), 2)
    if not val.any() or not test.any():
        raise InputError(
            f"The starting weights were trained or chosen on {(used & seen).sum():,} of these "
            f"{used.sum():,} images, which leaves too few to validate and test on. Add images."
        )
    rest = used & ~val & ~test
    calibration &= rest
    train = rest & (train | ~calibration)
    return replace(
        splits,
        train=pool.rows[train],
        val=pool.rows[val],
        test=pool.rows[test],
        calibration=pool.rows[calibration if calibration.any() else train],
    )
