"""Decoding: the images at one size, as a table. A table is one array an image, in shards."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from ace_ray.image_settings import Fit
from ace_ray.images import Seen
from ace_ray.recipe import added
from ace_ray.shards import lay_out
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, File, Store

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
    VERSION = 2

    data: str  # the catalogue's digest
    side: int
    fit: Fit
    bits: int | None  # as the spec gives it

    def run(self, context: Context, attempt: Attempt) -> TableFacts:
        """Also makes the other sides that are waiting, since decoding a file is the dear part."""
        from ace_ray.distributed.datasets import ShardWriter, decode_shards

        catalogue, store = context.catalogue, context.store
        assert catalogue
        attempts = {self.side: attempt}
        for other in context.companions:
            if isinstance(other, ShardsStage) and other.side != self.side and not store.find(other):
                attempts[other.side] = store.attempt(other)
        writers = {
            side: ShardWriter(
                shard=lay_out(catalogue.entries["split"], side * side * 3)[0],
                write=partial(_write_shard, attempts[side]),
            )
            for side in attempts
        }
        facts, receipts = decode_shards(
            catalogue.entries, writers, fit=self.fit, bits=self.bits, on_this_node=catalogue.local
        )
        encoded, results = facts.to_parquet(index=False), {}
        for side, each in attempts.items():
            each.files |= {shard_file(n): file for n, file in sorted(receipts[side].items())}
            each.write(FACTS_FILE, encoded)
            shape = [side, side, 3]
            results[side] = TableFacts(shards=len(receipts[side]), shape=shape, dtype="uint8")
            if each is not attempt:
                each.commit(results[side].model_dump(mode="json"))
        return results[self.side]

    def facts(self, store: Store) -> pd.DataFrame:
        """`Decoded.facts` of all the images."""
        return pd.read_parquet(io.BytesIO(store.read(self, FACTS_FILE)))


@dataclass(frozen=True, kw_only=True)
class Part:
    """Some of the images. Its key is their content, so a change elsewhere leaves it alone."""

    content: str
    side: int
    fit: Fit = added("crop")
    bits: int | None = added(None)  # the depth of the set's 16-bit files, if it has any
    name: str = unkeyed()
    table: ShardsStage = unkeyed()

    def arrays(self, context: Context, table: TableStage | None = None) -> Split:
        """Their pixels, or their rows of another table with the same layout."""
        import torch

        from ace_ray.training import Split

        opened, device = context.tables[(table or self.table).key], torch.device(context.device)
        rows = context.rows[self.side, self.name]
        return Split(shards=opened.shards, rows=rows, row_bytes=opened.row_bytes, device=device)


def seen_in(parts: Sequence[Part], context: Context) -> Seen:
    """The record of these images, for a model that they trained or chose."""
    ids = np.concatenate([context.rows[part.side, part.name].ids for part in parts])
    return Seen.of(parts[0].table.facts(context.store).iloc[ids])


def _write_shard(attempt: Attempt, number: int, data: pa.Buffer) -> File:
    return attempt.write(shard_file(number), data)
