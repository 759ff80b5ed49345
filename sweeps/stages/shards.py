"""Decoding: the images at one size, as a table. A table is one array an image, in shards."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from ace_ray.shards import lay_out
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, File

if TYPE_CHECKING:
    from ace_ray.training import Split

FACTS_FILE = "facts.parquet"


def shard_file(number: int) -> str:
    return f"shard-{number:05}.parquet"


class TableFacts(BaseModel):
    shards: int
    shape: list[int]  # of one image's array
    dtype: str


class TableStage(Stage[TableFacts]):
    """A stage that makes a table, which trials then share or stream."""

    RESULT = TableFacts


@dataclass(frozen=True, kw_only=True, eq=False)
class ShardsStage(TableStage):
    KIND, STEP, PLACE = "shards", "Decoding the images", Place.DRIVER

    data: str  # the catalogue's digest
    side: int

    def run(self, context: Context, attempt: Attempt) -> TableFacts:
        from ace_ray.distributed.datasets import decode_shards

        catalogue = context.catalogue
        assert catalogue
        shard, _ = lay_out(catalogue.entries["split"], self.side * self.side * 3)
        write = partial(_write_shard, attempt)
        decoded = list(decode_shards(catalogue.entries, shard, self.side, write, catalogue.local))
        attempt.files |= {shard_file(number): written for number, written, _ in decoded}
        facts = pd.concat(facts for _, _, facts in decoded).sort_index()
        attempt.write(FACTS_FILE, facts.to_parquet(index=False))
        return TableFacts(shards=len(decoded), shape=[self.side, self.side, 3], dtype="uint8")


@dataclass(frozen=True, kw_only=True)
class Part:
    """Some of the images. Its key is their content, so a change elsewhere leaves it alone."""

    content: str
    side: int
    name: str = unkeyed()
    table: ShardsStage = unkeyed()

    def arrays(self, context: Context, table: TableStage | None = None) -> "Split":
        """Their pixels, or their rows of another table with the same layout."""
        import torch

        from ace_ray.training import Split

        opened, device = context.tables[(table or self.table).key], torch.device(context.device)
        rows = context.rows[self.side, self.name]
        return Split(shards=opened.shards, rows=rows, row_bytes=opened.row_bytes, device=device)


def _write_shard(attempt: Attempt, number: int, data: pa.Buffer) -> File:
    return attempt.write(shard_file(number), data)
