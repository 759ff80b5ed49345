"""Ray Data pipelines over shards: decoding them once, then sharing or streaming them.

Reading tasks ask for no CPU. Trials may hold every one, and a task that waited for a CPU would
deadlock the trial that waits for it. A cap on their number stands in for the CPU limit.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import ray

from ace_ray.images import decode_entries
from ace_ray.shards import Ids, to_array, to_parquet

if TYPE_CHECKING:
    from ray.data import Dataset

READERS = 2
STREAM_BYTES = 128 << 20  # what one stream may hold in the object store


def decode_shards(
    entries: pd.DataFrame,
    shard: Ids,
    side: int,
    write: Callable[[int, pa.Buffer], dict[str, Any]],
    on_this_node: bool,
) -> Iterator[tuple[int, dict[str, Any], pd.DataFrame]]:
    """Decodes and writes each shard. Yields its number, what `write` gave, and its rows' facts."""

    def decode(block: pa.Table) -> pa.Table:
        number = block["shard"][0].as_py()
        decoded = decode_entries(block.to_pandas(), side)
        written = json.dumps(write(number, to_parquet(decoded.pixels)))
        facts = decoded.facts.assign(row=block["row"].to_numpy(), shard=number, written=written)
        return pa.Table.from_pandas(facts, preserve_index=False)

    placement: dict[str, Any] = {}
    if on_this_node and len(ray.nodes()) > 1:
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        placement = {"label_selector": here, "num_cpus": 0, "compute": _readers()}
    numbered = entries.assign(row=np.arange(len(entries)), shard=shard)
    blocks = [pa.Table.from_pandas(p, preserve_index=False) for _, p in numbered.groupby("shard")]
    for block in _blocks(_mapped(blocks, decode, **placement)):
        facts = block.to_pandas().set_index("row")
        number, written = facts.pop("shard").iloc[0], facts.pop("written").iloc[0]
        yield int(number), json.loads(written), facts


@dataclass(frozen=True, kw_only=True)
class Streamed:
    """Shards that are read from the store whenever a trial asks for them."""

    loaders: Sequence[Callable[[], bytes]]
    shape: Sequence[int]
    dtype: str

    def read(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        dataset = self._dataset(numbers)
        options = dataset.context.execution_options
        options.resource_limits = options.resource_limits.copy(object_store_memory=STREAM_BYTES)
        return (to_array(block, self.shape, self.dtype) for block in _blocks(dataset))

    def shared(self) -> "Shared":
        """The same shards, read once into the object store."""
        blocks = self._dataset(range(len(self.loaders))).materialize().to_arrow_refs()
        assert len(blocks) == len(self.loaders)
        return Shared(blocks=blocks, shape=self.shape, dtype=self.dtype)

    def _dataset(self, numbers: Sequence[int]) -> "Dataset":
        loaders = self.loaders

        def load(block: pa.Table) -> pa.Table:
            return pq.ParquetFile(pa.BufferReader(loaders[block["shard"][0].as_py()]())).read()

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


def _mapped(blocks: list[pa.Table], function: Callable, **options: Any) -> "Dataset":
    import ray.data  # takes a second, which a trial on shared shards need not spend

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.target_max_block_size = None  # a block is a shard, so none may be split
    dataset = ray.data.from_blocks(blocks)
    return dataset.map_batches(function, batch_size=None, batch_format="pyarrow", **options)


def _blocks(dataset: "Dataset") -> Iterator[pa.Table]:
    return iter(dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))
