"""Frozen convolutions, run once per view for the whole grid."""

import io
from typing import Any

import numpy as np
import pandas as pd
import torch

from ace_ray.recipe import Precision
from ace_ray.shards import to_parquet
from ace_ray.training import frozen
from ace_ray.training.evaluating import batch_size_for, laid_out
from ace_ray.training.fast.speedups import sped_up
from ace_ray.training.views import DRAWS
from sweeps.stages import FACTS_FILE, Features, Train, shard_file
from sweeps.store.store import Attempt
from sweeps.work import nets
from sweeps.work.context import Context


@torch.no_grad()
def features(stage: Features, context: Context, attempt: Attempt) -> dict[str, Any]:
    """Each shard keeps the layout of its pixels. Rows that no training reads stay zero."""
    if isinstance(stage.trunk, Train):
        start, model = stage.trunk.start, nets.stored(stage.trunk, context)
    else:
        start, model = stage.trunk, nets.untrained(stage.trunk, context)
    trunk = frozen.cut(model).trunk
    viewer = nets.viewer(start, context.store, stage.augment)
    rows = context.rows[stage.images.side, stage.images.name]
    digests = pd.read_parquet(io.BytesIO(context.store.read(stage.table, FACTS_FILE)))
    example = torch.zeros(1, 3, viewer.size, viewer.size, device=context.device)
    batch_size = batch_size_for(example)
    shape = trunk(example).shape[1:]
    # The plain view decides reported accuracy, so it alone keeps full precision.
    dtype = "float16" if stage.view else "float32"
    count = context.store[stage.table].result["shards"]
    precision: Precision = "auto" if stage.view else "float32"
    with sped_up(trunk, example, precision, len(rows)) as fast, fast.autocast():
        for number, pixels in enumerate(context.tables[stage.table.key].shards.read(range(count))):
            output = np.zeros((len(pixels), *shape), dtype)
            here = rows[np.flatnonzero(rows.shard == number)]
            for first in range(0, len(here), batch_size):
                batch = here[first : first + batch_size]
                draws = _draws(digests["pixel_digest"].iloc[batch.ids], stage.view)
                inputs = viewer(
                    torch.from_numpy(pixels[batch.offset]).to(context.device),
                    draws.to(context.device),
                )
                output[batch.offset] = trunk(laid_out(inputs, fast.layout)).float().cpu().numpy()
            attempt.write(shard_file(number), to_parquet(output))
    return {"shards": count, "shape": list(shape), "dtype": dtype}


def _draws(pixel_digests: pd.Series, view: int) -> torch.Tensor:
    """An image's view depends on no other image, so none can change a training unnoticed."""
    seeds = ([view, int(digest, 16)] for digest in pixel_digests)
    draws = [np.random.default_rng(seed).random(DRAWS, dtype=np.float32) for seed in seeds]
    return torch.from_numpy(np.stack(draws))
