"""Equal-shaped arrays, one per image, in Parquet files: decoded pixels or frozen features."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

SHARD_BYTES = 16 << 20
WINDOW_BYTES = 256 << 20  # the most that a trial shuffles, and so holds, at once
COLUMN = "values"

Ids = NDArray[np.int64]


class Shards(Protocol):
    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """The arrays of these shards, in this order."""


@dataclass(frozen=True)
class InMemory:
    arrays: Sequence[np.ndarray]

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (self.arrays[number] for number in numbers)


@dataclass(frozen=True, kw_only=True)
class Stored:
    """Shard files, which the reader loads as it needs them."""

    loaders: Sequence[Callable[[], bytes]]
    shape: Sequence[int]
    dtype: str

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        tables = (from_parquet(self.loaders[number]()) for number in numbers)
        return (to_array(table, self.shape, self.dtype) for table in tables)


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Some images of a data set: where each lies, and its label. All arrays are (images,)."""

    ids: Ids
    labels: Ids
    shard: Ids
    offset: Ids

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: Ids | slice) -> Rows:
        return Rows(**{name: column[chosen] for name, column in vars(self).items()})


def lay_out(splits: Sequence[str], row_bytes: int) -> tuple[Ids, Ids]:
    """The shard and offset of each image, given the split that its source put it in.

    Classes are mixed, so that a few shards make a fair sample. The source's splits are not, so
    that reading one of them leaves the others' shards alone. Larger rows only halve the shards of
    smaller ones, so one pass over the files can write several sizes.
    """
    names = np.asarray(splits, dtype=str)
    shard, offset = np.empty((2, len(names)), dtype=np.int64)
    first = 0
    for split in sorted(set(names), key=lambda name: (name != "train", name)):
        members = np.random.default_rng(0).permutation(np.flatnonzero(names == split))
        # Even a small set gets several shards: its photos may be slow to decode.
        parts = np.array_split(members, np.clip(len(members) // 16, 1, 8))
        while len(parts[0]) > 1 and len(parts[0]) * row_bytes > SHARD_BYTES:
            parts = [half for part in parts for half in np.array_split(part, 2) if len(half)]
        for part in parts:
            shard[part], offset[np.sort(part)] = first, np.arange(len(part))
            first += 1
    return shard, offset


def to_parquet(array: np.ndarray) -> pa.Buffer:
    width = array[0].nbytes
    values = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    column = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), len(array), [None, values])
    sink = pa.BufferOutputStream()
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({COLUMN: column}), sink, **plain)
    return sink.getvalue()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read()


def to_array(table: pa.Table, shape: Sequence[int], dtype: str) -> np.ndarray:
    """A view of a shard's table, (images, *shape)."""
    chunks = table[COLUMN]
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    flat = np.frombuffer(
        column.buffers()[1],
        dtype=dtype,
        count=len(column) * math.prod(shape),
        offset=column.offset * column.type.byte_width,
    )
    return flat.reshape(len(column), *shape)
