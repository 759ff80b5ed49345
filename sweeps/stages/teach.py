"""A teacher's logits for one fixed view of the training images, which all its pupils share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from ace_ray.recipe import Augment
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.features import pixel_digests
from sweeps.stages.model import ModelStage
from sweeps.stages.shards import Part
from sweeps.store.store import Attempt

if TYPE_CHECKING:
    from ace_ray.training import Split

PLACES_FILE = "places.safetensors"
FILE_BYTES = 4 << 20  # small, since a pupil reads those of each window of its images


class TeachFacts(BaseModel):
    row_bytes: int


@dataclass(frozen=True, kw_only=True, eq=False)
class TeachStage(Stage[TeachFacts]):
    """It notes where it put each image's row, since every size has its own layout of pixels."""

    KIND, RESULT = "teach", TeachFacts

    teacher: ModelStage
    images: Part  # the pupils' training images, at the teacher's size
    augment: Augment
    view: int  # from 1

    @property
    def subject(self) -> str:
        return self.teacher.subject

    def run(self, context: Context, attempt: Attempt) -> TeachFacts:
        from ace_ray.training import ImageFeed
        from ace_ray.training.teaching import teacher_rows
        from ace_ray.training.views import fixed_draws

        pixels = self.images.arrays(context)
        digests = pixel_digests(self.images.table, context.store)[pixels.rows.ids]
        batches = teacher_rows(
            self.teacher.load(context),
            ImageFeed(pixels, self.teacher.origin.viewer(context.store, self.augment)),
            lambda positions: fixed_draws(digests[positions], self.view),
        )
        shard, offset = np.zeros((2, len(pixels)), np.int64)
        for number, (positions, rows) in enumerate(_joined(batches)):
            shard[positions], offset[positions] = number, np.arange(len(positions))
            attempt.write(_rows_file(number), safetensors.numpy.save({"rows": rows}))
        attempt.write(PLACES_FILE, safetensors.numpy.save({"shard": shard, "offset": offset}))
        return TeachFacts(row_bytes=rows[0].nbytes)

    def rows_for(self, pixels: Split, context: Context) -> Split:
        """For a pupil's images, which must be the same ones, at any size."""
        store = context.store
        places = safetensors.numpy.load(store.read(self, PLACES_FILE))
        return replace(
            pixels,
            shards=_RowFiles(lambda number: store.read(self, _rows_file(number))),
            rows=replace(pixels.rows, **places),
            row_bytes=self.result(store).row_bytes,
        )


@dataclass(frozen=True)
class _RowFiles:
    fetch: Callable[[int], bytes]

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (safetensors.numpy.load(self.fetch(number))["rows"] for number in numbers)


def _rows_file(number: int) -> str:
    return f"rows-{number:05}.safetensors"


def _joined(batches: Iterator[tuple[np.ndarray, np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """Into a file's worth each."""
    for first in batches:
        group, size = [first], first[1].nbytes
        while size < FILE_BYTES and (batch := next(batches, None)):
            group.append(batch)
            size += batch[1].nbytes
        yield [np.concatenate(column) for column in zip(*group, strict=True)]
