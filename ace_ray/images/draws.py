"""Seeded, stratified draws that keep copies of a picture, and groups, together.

An image's chance follows from its position in its class, never from its name or its bytes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd


def shuffled(size: int, *key: int) -> np.ndarray:
    """A permutation from PCG64's raw stream, which NumPy keeps the same in every version."""
    return np.argsort(np.random.PCG64(key).random_raw(size))


@dataclass(frozen=True, kw_only=True)
class Pool:
    """Images to draw from, in canonical order."""

    rows: np.ndarray
    labels: np.ndarray
    units: np.ndarray  # From `link`: images with the same number must stay together.
    classes: int
    grouped: bool

    def __getitem__(self, mask: np.ndarray) -> Self:
        return type(self)(
            rows=self.rows[mask],
            labels=self.labels[mask],
            units=self.units[mask],
            classes=self.classes,
            grouped=self.grouped,
        )

    def images_per_class(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.classes)

    def units_per_class(self) -> np.ndarray:
        cells = pd.unique(self.units * self.classes + self.labels)
        return np.bincount(cells % self.classes, minlength=self.classes)

    def contents(self) -> list[list[tuple[int, int]]]:
        """For each unit, in ascending order: its labels, each with its number of images."""
        cells, sizes = np.unique(self.units * self.classes + self.labels, return_counts=True)
        starts = np.unique(cells // self.classes, return_index=True)[1].tolist()
        pairs = list(zip((cells % self.classes).tolist(), sizes.tolist(), strict=True))
        return [pairs[start:end] for start, end in pairwise([*starts, len(pairs)])]


@dataclass(frozen=True, kw_only=True)
class Draw:
    wanted: np.ndarray  # Images of each class.
    spare: int  # Units that each class must keep.
    key: tuple[int, ...]


def link(pictures: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each image, the first image that a chain of shared pictures and groups leads to.

    Both arguments are codes from 0; a negative group is none.
    """
    parts = pictures
    if (grouped := groups >= 0).any():
        # SciPy is slow to import, and most sources have no groups.
        from scipy.sparse import coo_array, csgraph

        first_group = pictures.max() + 1
        nodes = first_group + groups.max() + 1
        edges = (pictures[grouped], first_group + groups[grouped])
        graph = coo_array((np.ones(grouped.sum()), edges), shape=(nodes, nodes))
        parts = csgraph.connected_components(graph, directed=False)[1][pictures]
    first = np.full(parts.max(initial=0) + 1, len(parts))
    np.minimum.at(first, parts, np.arange(len(parts)))
    return first[parts]


def draw_images(pool: Pool, wanted: np.ndarray, key: tuple[int, ...]) -> np.ndarray:
    """A mask of `wanted[c]` images of each class c, with no regard for units."""
    drawn = np.zeros(len(pool.rows), dtype=bool)
    by_class = np.split(np.argsort(pool.labels, kind="stable"), pool.images_per_class().cumsum())
    for label, members in enumerate(by_class[:-1]):
        drawn[members[shuffled(len(members), *key, label)[: wanted[label]]]] = True
    return drawn


def draw_units(pool: Pool, draws: Sequence[Draw]) -> Iterator[np.ndarray]:
    """Disjoint masks of whole units, one for each draw. None depends on the draws after it.

    Images are drawn as if each were alone, and copies then follow their first, so editing an
    image moves no unrelated one. Groups, or copies enough to upset the shares, are drawn whole.
    """
    free, undrawn = np.ones((2, len(pool.rows)), dtype=bool)
    _, firsts, units = np.unique(pool.units, return_index=True, return_inverse=True)
    one_by_one = not pool.grouped
    for draw in draws:
        drawn = np.zeros_like(free)
        if one_by_one:
            drawn[undrawn] = draw_images(pool[undrawn], draw.wanted, draw.key)
            undrawn &= ~drawn
            drawn = drawn[firsts][units]
            close = np.abs(pool[drawn].images_per_class() - draw.wanted) <= draw.wanted / 2
            enough_left = pool[free & ~drawn].units_per_class() >= draw.spare
            one_by_one = bool((close & (enough_left | (draw.wanted == 0))).all())
        if not one_by_one:
            drawn[free] = draw_greedily(pool[free], draw)
        free &= ~drawn
        yield drawn


def draw_greedily(pool: Pool, draw: Draw) -> np.ndarray:
    """Visits units at random, and takes each that brings its classes nearer to what is wanted."""
    wanted, spare = draw.wanted, draw.spare
    units = np.unique(pool.units, return_inverse=True)[1]
    contents = pool.contents()
    goal, lacking, left = wanted.tolist(), wanted.tolist(), pool.units_per_class().tolist()
    weight = (1 / np.maximum(wanted, 1) ** 2).tolist()  # Errors count relative to the class.
    taken = [False] * len(contents)
    order = shuffled(len(taken), *draw.key).tolist()
    for last_resort in (False, True):  # A class whose every unit is too large still needs one.
        for unit in order:
            content = contents[unit]
            if last_resort:
                helps = any(0 < lacking[label] == goal[label] for label, _ in content)
            else:
                helps = sum(n * (2 * lacking[c] - n) * weight[c] for c, n in content) > 0
            if helps and not taken[unit] and all(left[label] > spare for label, _ in content):
                taken[unit] = True
                for label, size in content:
                    lacking[label] -= size
                    left[label] -= 1
                if max(lacking) <= 0:
                    break
        if not any(0 < short == full for short, full in zip(lacking, goal, strict=True)):
            break
    return np.array(taken, dtype=bool)[units]
