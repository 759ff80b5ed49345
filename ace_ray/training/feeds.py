"""Batches from shards, in an order that depends on the seed and the images alone.

A split that fits in one window is gathered once and stays on the device. A larger one is read a
window at a time, each a random set of shards, so memory is bounded whatever its size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ace_ray.shards import SHARD_BYTES, WINDOW_BYTES, Ids, InMemory, Rows, Shards
from ace_ray.training.views import DRAWS, Viewer

Batch = tuple[Tensor, Tensor]
TrainingBatch = tuple[Tensor, ...]  # inputs, labels and, if it is taught, a teacher's logits
Window = tuple[Ids, Tensor]  # positions in the split, and their arrays


class Feed(Protocol):
    def __len__(self) -> int:
        """The number of images."""

    @property
    def labels(self) -> Ids:
        """Each image's class."""

    def shuffled(
        self, batch_size: int, seed: int, epoch: int, copies: Ids | None = None
    ) -> Iterator[TrainingBatch]:
        """One epoch of training batches, with each image as often as `copies` has its class."""

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        """Every image once, unaugmented, with the positions of each batch's images."""


@dataclass(kw_only=True)
class Split:
    """The stored arrays of some rows, as they are. It is the feed of cached features."""

    shards: Shards
    rows: Rows
    row_bytes: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    window_bytes: int = WINDOW_BYTES
    _whole: Window | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(cls, arrays: np.ndarray, labels: np.ndarray, device: str = "cpu") -> Split:
        """Arrays that are already in memory, such as uint8 images (n, side, side, 3)."""
        ids = np.arange(len(arrays))
        rows = Rows(ids=ids, labels=labels.astype(np.int64), shard=ids * 0, offset=ids)
        return cls(
            shards=InMemory([arrays]),
            rows=rows,
            row_bytes=arrays[0].nbytes,
            device=torch.device(device),
            window_bytes=arrays.nbytes,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Ids:
        return self.rows.labels

    def shuffled(
        self,
        batch_size: int,
        seed: int,
        epoch: int,
        copies: Ids | None = None,
        beside: Callable[[Ids], Sequence[Tensor]] = lambda positions: (),
    ) -> Iterator[TrainingBatch]:
        """`beside` gives more tensors for a window's images, which are batched with them."""
        random = np.random.default_rng([seed, epoch])
        for positions, arrays in self._windows(random):
            labels = self.rows.labels[positions]
            others = self._on_device(labels), *beside(positions)
            shown = np.arange(len(labels)).repeat(1 if copies is None else copies[labels])
            order = self._on_device(random.permutation(shown))
            # Even batches: a tail of one or two images would upset BatchNorm.
            most = len(order) if batch_size == 1 else max(len(order) // 2, 1)
            for chosen in order.tensor_split(min(math.ceil(len(order) / batch_size), most)):
                yield _widened(arrays.index_select(0, chosen)), *(each[chosen] for each in others)

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        for positions, arrays in self._windows(None):
            labels = self._on_device(self.rows.labels[positions])
            for start in range(0, len(positions), batch_size):
                part = slice(start, start + batch_size)
                yield positions[part], (_widened(arrays[part]), labels[part])

    def take(self, positions: Ids) -> Tensor:
        """The arrays of these images, from the shards that hold them alone."""
        part = replace(self, rows=self.rows[positions])
        numbers = np.unique(part.rows.shard)
        return part._gather(numbers, self.shards.read(numbers.tolist()))[1]

    def _windows(self, random: np.random.Generator | None) -> Iterator[Window]:
        numbers = np.unique(self.rows.shard)
        count = min(math.ceil(len(self) * self.row_bytes / self.window_bytes), len(numbers))
        if count == 1:
            self._whole = self._whole or self._gather(numbers, self.shards.read(numbers.tolist()))
            yield self._whole
            return
        if random is not None:
            numbers = random.permutation(numbers)
        arrays = self.shards.read(numbers.tolist())
        first, *later = np.array_split(numbers, count)
        with ThreadPoolExecutor(1) as prefetcher:
            ready = self._gather(first, arrays)
            for group in later:
                coming = prefetcher.submit(self._gather, group, arrays)
                yield ready
                ready = coming.result()
            yield ready

    def _gather(self, numbers: Ids, arrays: Iterator[np.ndarray]) -> Window:
        positions = np.flatnonzero(np.isin(self.rows.shard, numbers))
        rows = self.rows[positions]
        window = None
        for number, array in zip(numbers, arrays, strict=False):
            if window is None:
                window = self._on_device(array[:0].copy()).new_empty(len(rows), *array.shape[1:])
            here = np.flatnonzero(rows.shard == number)
            # In pieces, which reuse a few pinned buffers: making a large one takes seconds.
            for piece in np.array_split(here, math.ceil(len(here) * self.row_bytes / SHARD_BYTES)):
                arrived = self._on_device(array[rows.offset[piece]])
                window.index_copy_(0, self._on_device(piece), arrived)
        assert window is not None
        return positions, window

    def _on_device(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)


def _widened(arrays: Tensor) -> Tensor:
    return arrays.float() if arrays.is_floating_point() else arrays


@dataclass(frozen=True)
class ImageFeed:
    """Stored pixels, cropped, augmented afresh each epoch and normalised."""

    pixels: Split
    viewer: Viewer

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def labels(self) -> Ids:
        return self.pixels.labels

    def shuffled(
        self, batch_size: int, seed: int, epoch: int, copies: Ids | None = None
    ) -> Iterator[TrainingBatch]:
        random = np.random.default_rng([seed, epoch, 1])
        for pixels, labels in self.pixels.shuffled(batch_size, seed, epoch, copies):
            draws = torch.from_numpy(random.random((len(labels), DRAWS), dtype=np.float32))
            yield self.viewer(pixels, draws.to(pixels.device, non_blocking=True)), labels

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        for positions, (pixels, labels) in self.pixels.plain(batch_size):
            yield positions, (self.viewer(pixels), labels)


@dataclass(frozen=True)
class CachedViews:
    """Frozen features of several augmented views, which the epochs take in turn."""

    views: Sequence[Split]

    def __len__(self) -> int:
        return len(self.views[0])

    @property
    def labels(self) -> Ids:
        return self.views[0].labels

    def shuffled(
        self, batch_size: int, seed: int, epoch: int, copies: Ids | None = None
    ) -> Iterator[TrainingBatch]:
        view = self.views[epoch % len(self.views)]
        # A copy, so that only this epoch's view stays in memory.
        return replace(view).shuffled(batch_size, seed, epoch, copies)

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        return replace(self.views[0]).plain(batch_size)


@dataclass(frozen=True)
class Batches:
    """A feed as the re-iterable of (inputs, labels) that pruning takes."""

    feed: Feed
    batch_size: int = 64

    def __iter__(self) -> Iterator[Batch]:
        for _, (inputs, labels) in self.feed.plain(self.batch_size):
            yield inputs.contiguous(), labels


def sample(feed: Feed, count: int = 2) -> Tensor:
    """A few inputs, to probe a model with."""
    return next(iter(Batches(feed, count)))[0]
