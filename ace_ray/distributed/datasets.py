"""Ray Data pipelines over shards: decoding them once, then sharing or streaming them.

Reading tasks ask for no CPU. Trials may hold every one, and a task that waited for a CPU would
deadlock the trial that waits for it. A cap on their number stands in for the CPU limit.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray

from ace_ray.image_settings import Fit
from ace_ray.images import bits_of, decode_entries
from ace_ray.shards import Ids, Stored, from_parquet, to_array, to_parquet

if TYPE_CHECKING:
    from ray.data import Dataset

READERS = 2
STREAM_BYTES = 128 << 20  # what one stream may hold in the object store


@dataclass(frozen=True, kw_only=True)
class ShardWriter:
    """Where the images go at one side."""

    shard: Ids  # each image's, from `lay_out`
    write: Callable[[int, pa.Buffer], Any]  # stores a shard, and gives a receipt fit for JSON


def decode_shards(
    entries: pd.DataFrame,
    writers: Mapping[int, ShardWriter],
    *,
    fit: Fit,
    bits: int | None,
    on_this_node: bool,
) -> tuple[pd.DataFrame, dict[int, dict[int, Any]]]:
    """Decodes each file once for all sides. Gives the facts, and receipts by side and shard."""
    placement: dict[str, Any] = {}
    if on_this_node and len(ray.nodes()) > 1:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        placement = {"label_selector": here, "num_cpus": 0, "compute": _readers()}
    columns = {_column(side): writer.shard for side, writer in writers.items()}
    numbered = entries.assign(row=np.arange(len(entries)), **columns)
    tasks = dict(list(numbered.groupby(_column(min(writers)))))
    writes = {side: writer.write for side, writer in writers.items()}

    def run(numbers: Iterable[Any], depth: int | None) -> dict[int, pd.DataFrame]:
        blocks = [pa.Table.from_pandas(tasks[n], preserve_index=False) for n in numbers]
        decode = partial(_decode_block, writes=writes, fit=fit, bits=depth)
        done = (block.to_pandas() for block in _blocks(_mapped(blocks, decode, **placement)))
        return {writers[min(writers)].shard[facts["row"].iloc[0]]: facts for facts in done}

    done = run(tasks, bits)
    depth = bits or bits_of(pd.concat(done.values()))
    # Only now is the set's depth known. Shards that assumed another are written again.
    if wrong := [n for n, facts in done.items() if not facts["bits"].isin([0, depth]).all()]:
        done |= run(wrong, depth)
    facts = pd.concat(done.values()).set_index("row").sort_index().drop(columns="bits")
    receipts: dict[int, dict[int, Any]] = {side: {} for side in writers}
    for text in filter(None, facts.pop("written")):
        for side, number, receipt in json.loads(text):
            receipts[side][number] = receipt
    return facts.reset_index(drop=True), receipts


def _decode_block(
    block: pa.Table, writes: Mapping[int, Callable], fit: Fit, bits: int | None
) -> pa.Table:
    """One shard of the smallest side. It holds no more than a shard of each side at a time."""
    entries = block.to_pandas()
    waiting: dict[int, list[tuple[pd.Index, np.ndarray]]] = {side: [] for side in writes}
    sizes = {side: entries[_column(side)].value_counts() for side in writes}
    facts, written = [], []
    for _, piece in entries.groupby(_column(max(writes))):
        decoded = decode_entries(piece, list(writes), fit=fit, bits=bits)
        facts.append(
            decoded.facts.assign(row=piece["row"], bits=bits or bits_of(decoded.facts) or 0)
        )
        for side, write in writes.items():
            waiting[side].append((piece.index, decoded.squares[side]))
            number = int(piece[_column(side)].iloc[0])
            if sum(len(rows) for rows, _ in waiting[side]) == sizes[side][number]:
                rows, pixels = map(np.concatenate, zip(*waiting[side], strict=True))
                written.append([side, number, write(number, to_parquet(pixels[rows.argsort()]))])
                waiting[side] = []
    table = pd.concat(facts).assign(written=[json.dumps(written)] + [""] * (len(entries) - 1))
    return pa.Table.from_pandas(table, preserve_index=False)


def _column(side: int) -> str:
    return f"shard at {side}"


@dataclass(frozen=True, kw_only=True)
class Streamed(Stored):
    """Shard files that Ray Data fetches ahead of the reader, which hides a bucket's delays."""

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        dataset = self._dataset(numbers)
        options = dataset.context.execution_options
        options.resource_limits = options.resource_limits.copy(object_store_memory=STREAM_BYTES)
        return (to_array(block, self.shape, self.dtype) for block in _blocks(dataset))

    def shared(self) -> Shared:
        """The same shards, read once into the object store."""
        blocks = self._dataset(range(len(self.loaders))).materialize().to_arrow_refs()
        assert len(blocks) == len(self.loaders)
        return Shared(blocks=blocks, shape=self.shape, dtype=self.dtype)

    def _dataset(self, numbers: Sequence[int]) -> Dataset:
        loaders = self.loaders

        def load(block: pa.Table) -> pa.Table:
            return from_parquet(loaders[block["shard"][0].as_py()]())

        blocks = [pa.table({"shard": [number]}) for number in numbers]
        dataset = _mapped(blocks, load, num_cpus=0, compute=_readers())
        dataset.context.execution_options.preserve_order = True
        return dataset


@dataclass(frozen=True, kw_only=True)
class Shared:
    """Shards in the object store, which all trials of a node read without a copy."""

    blocks: Sequence[ray.ObjectRef]
    shape: Sequence[int]
    dtype: str

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        return (to_array(ray.get(self.blocks[n]), self.shape, self.dtype) for n in numbers)


def _readers() -> Any:
    from ray.data import TaskPoolStrategy

    return TaskPoolStrategy(size=READERS)


def _mapped(blocks: list[pa.Table], function: Callable, **options: Any) -> Dataset:
    import ray.data  # takes a second, which a trial on shared shards need not spend

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.target_max_block_size = None  # a block is a shard, so none may be split
    dataset = ray.data.from_blocks(blocks)
    return dataset.map_batches(function, batch_size=None, batch_format="pyarrow", **options)


def _blocks(dataset: Dataset) -> Iterator[pa.Table]:
    return iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
