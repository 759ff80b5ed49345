"""Which of a sweep's decoded images train, validate and test, in each repeat and fold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ace_ray import images
from ace_ray.shards import Ids
from ace_ray.wording import count
from sweeps.spec.schema import Spec


@dataclass(frozen=True, kw_only=True, eq=False)
class Partition:
    spec: Spec
    index: pd.DataFrame  # with the column `picture`
    classes: list[str]
    seen: images.Seen  # by the starting weights

    @cached_property
    def pool(self) -> images.Pool:
        return images.pool_of(self.index, self.classes)

    @cached_property
    def repeats(self) -> list[images.Splits]:
        if not self._met.any():
            return self._drawn
        return [
            images.judged_on_unseen(splits, self.pool, self._met, self.spec.seed)
            for splits in self._drawn
        ]

    @cached_property
    def folds(self) -> list[images.Splits]:
        return images.make_folds(self.repeats[0], self.pool, self._met, self.spec.seed)

    @property
    def notes(self) -> list[str]:
        if not self._met.any():
            return []
        drawn, first = self._drawn[0], self.repeats[0]
        moved = self._met[drawn.val].sum() + self._met[drawn.test].sum()
        return [
            f"The starting weights were trained or chosen on {count(self._met.sum(), 'image')} of "
            f"this set, counting copies and groups. None of them validates or tests: {moved:,} "
            f"went to train, and val has {len(first.val):,} others and test {len(first.test):,}."
        ]

    def ids(self, split: str, repeat: int | None, fold: int | None) -> Ids:
        """With no repeat and no fold, `all` is the sound images and `train` all that ever train."""
        if fold is not None:
            if split == "test":
                return self.repeats[0].test
            return getattr(self.folds[fold], "test" if split == "held_out" else split)
        if repeat is not None:
            return getattr(self.repeats[repeat], split)
        if split == "all":
            return np.flatnonzero(self.index["error"] == "")
        return np.unique(np.concatenate([getattr(s, split) for s in self.repeats + self.folds]))

    @cached_property
    def _drawn(self) -> list[images.Splits]:
        return [draw(self.spec, self.index, self.classes, n) for n in range(self.spec.repeats)]

    @cached_property
    def _met(self) -> np.ndarray:
        if not self.seen:
            return np.zeros(len(self.index), dtype=bool)
        return np.isin(self.pool.units, self.pool.units[self.seen.among(self.index)])


def draw(spec: Spec, index: pd.DataFrame, classes: list[str], repeat: int) -> images.Splits:
    return images.make_splits(
        index,
        classes,
        shares=spec.data.split.model_dump() if spec.data.split else None,
        repeat=repeat,
        resplit=spec.data.resplit,
        seed=spec.seed,
        by=spec.data.split_by,
    )
