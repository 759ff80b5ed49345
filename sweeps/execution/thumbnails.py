"""Small pictures of single images for the report, from the stored shards."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from ace_ray.shards import to_array
from sweeps.planning.data import SweepData
from sweeps.stages.shards import shard_file
from sweeps.store.store import Damaged, Store

SIDE = 128


def thumbnails(data: SweepData, store: Store, ids: list[int]) -> dict[int, bytes]:
    """A JPEG for each image, from the smallest table that is large enough."""
    tables = sorted(filter(store.find, data.tables.values()), key=lambda table: table.side)
    if not tables:
        return {}
    table = next((each for each in tables if each.side >= SIDE), tables[-1])
    facts, (shard, offset) = table.result(store), data.layout(table.side)
    jpegs: dict[int, bytes] = {}
    for number in np.unique(shard[ids]).tolist():
        try:
            stored = pq.read_table(pa.BufferReader(store.read(table, shard_file(number))))
        except Damaged:  # the report is worth having without some of its pictures
            continue
        pixels = to_array(stored, facts.shape, facts.dtype)
        jpegs |= {i: _jpeg(pixels[offset[i]]) for i in ids if shard[i] == number}
    return jpegs


def _jpeg(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
