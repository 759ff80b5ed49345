"""A test set that stays put while images come and go.

Each unit draws a lot from its own content, and is in test if the lot is below test's share. No
other image has a say, unless chance leaves a class with far too few or too many. Exact shares
would have a price: each new photo could push an old one across, from training into test.
"""

import hashlib

import numpy as np
import pandas as pd

from ace_ray.images.draws import Pool

SLACK, SLACK_UNITS = 1 / 3, 3  # A class may miss its share by this part of it, or by so many units.


def lots(index: pd.DataFrame, units: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
    """For each image, a number from 0 to 1 that its whole unit shares.

    A unit goes by its group's name; else by its largest image, the likeliest original.
    """
    group = index["group"].str.lower().to_numpy()
    grouped = group != ""
    members = pd.DataFrame(
        {
            "unit": units,
            "alone": ~grouped,
            "rank": np.where(grouped, 0, -index.get("width", 0) * index.get("height", 0)),
            "name": np.where(grouped, group, index["pixel_digest"].to_numpy()),
        }
    )
    leaders = members.sort_values(["alone", "rank", "name"]).drop_duplicates("unit")
    digests = (hashlib.sha256(f"{key} {name}".encode()).digest() for name in leaders["name"])
    drawn = np.empty(len(units))
    drawn[leaders["unit"]] = [int.from_bytes(digest[:6]) / 2**48 for digest in digests]
    return drawn[units]


def draw_by_lot(pool: Pool, lot: np.ndarray, share: float, spare: int) -> np.ndarray:
    """A mask of whole units. Each class gets one if it can, and keeps `spare`."""
    sizes, units = pool.images_per_class(), pool.units_per_class()
    wanted = sizes * share
    slack = np.maximum(wanted * SLACK, SLACK_UNITS * sizes / units.clip(min=1))
    least, most = np.maximum(np.floor(wanted - slack), sizes > 0), np.ceil(wanted + slack)
    drawn = lot < share
    state = np.array([pool[drawn].images_per_class(), pool[~drawn].units_per_class()])

    def faults(labels: np.ndarray, held: np.ndarray, left: np.ndarray) -> tuple[int, int, float]:
        """From the gravest: classes left too small, classes with no test image, shares missed."""
        missed = np.maximum(least[labels] - held, held - most[labels]).clip(min=0) / wanted[labels]
        return (spare - left).clip(min=0).sum(), (held == 0).sum(), missed.sum()

    present = np.flatnonzero(sizes)
    members = pd.Series(pool.units).groupby(pool.units).indices
    # Only the units of a class at fault can mend it, and those nearest the boundary go first.
    held, left = state
    at_fault = (held < least) | (held > most) | (left < spare)
    rows = np.flatnonzero(at_fault[pool.labels])
    order = pd.unique(pool.units[rows[np.argsort(np.abs(lot[rows] - share), kind="stable")]])
    moved = True
    while moved and any(faults(present, *state[:, present])):
        moved = False
        for unit in order:
            labels, counts = np.unique(pool.labels[members[unit]], return_counts=True)
            step = np.array([counts, -np.ones_like(counts)]) * (-1 if drawn[unit] else 1)
            if faults(labels, *state[:, labels] + step) < faults(labels, *state[:, labels]):
                state[:, labels] += step
                drawn[members[unit]], moved = not drawn[unit], True
    return drawn
