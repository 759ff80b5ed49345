"""The images on which `export` proves a file, with the predictions that were reported for them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ace_ray.shards import Ids, lay_out, to_array
from ace_ray.shipping.proof import Specimens
from analysis.records import Predictions
from sweeps.stages.evaluate import varied
from sweeps.stages.shards import TableFacts, shard_file
from sweeps.stages.stored import StoreAddress, StoredModel, StoredStage
from sweeps.store.store import Store


def specimens_for(
    model: StoredModel, reported: Predictions, shards_uri: str, store: Store, side: int
) -> Specimens | None:
    """From the images that its evaluation kept. One that kept none falls back on the shards."""
    if sample := model.sample(reported):
        chosen, pixels = np.searchsorted(reported.rows, sample["rows"]), sample["pixels"]
    else:
        chosen = varied(reported.top[:, 0], side)
        shards = StoredStage(store=store, place=StoreAddress.of(shards_uri).folder, places={})
        if (found := _from_shards(shards, reported.rows, chosen, side)) is None:
            return None
        pixels = found
    confidence = None if reported.confidence is None else reported.confidence[chosen]
    return Specimens(pixels=pixels, top=reported.top[chosen], confidence=confidence)


def _from_shards(shards: StoredStage, test: Ids, chosen: Ids, side: int) -> np.ndarray | None:
    store = shards.store
    if not (manifest := store.find(shards)):
        return None
    table = TableFacts.model_validate(manifest.result)
    paths = [f"{store.root}/{manifest.attempt}/{shard_file(n)}" for n in range(table.shards)]
    sizes = [pq.read_metadata(path, filesystem=store.fs).num_rows for path in paths]
    if table.shape != [side, side, 3] or len(places := _places(sizes, test, 3 * side**2)) != 1:
        return None
    shard, offset = (column[chosen] for column in places[0])
    pixels = np.empty((len(chosen), side, side, 3), dtype=np.uint8)
    for number in np.unique(shard).tolist():
        stored = pq.read_table(pa.BufferReader(store.read(shards, shard_file(number))))
        pixels[shard == number] = to_array(stored, table.shape, table.dtype)[
            offset[shard == number]
        ]
    return pixels


def _places(sizes: list[int], test: Ids, row_bytes: int) -> list[tuple[Ids, Ids]]:
    """Each way in which the `test` rows may lie in shards of these sizes: their shard and offset.

    The layout follows from the source's splits, which are not stored. Either it had none, or the
    test rows are one of them.
    """
    found = []
    shard, offset = lay_out([""] * sum(sizes), row_bytes)
    if np.bincount(shard).tolist() == sizes:
        found.append((shard[test], offset[test]))
    shard, offset = lay_out([""] * len(test), row_bytes)
    own = np.bincount(shard).tolist()
    starts = (first for first in range(1, len(sizes)) if sizes[first : first + len(own)] == own)
    return found + [(shard + first, offset) for first in starts]
