"""Frozen convolutions, run once per view for the whole grid."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ace_ray.recipe import Augment, Precision
from ace_ray.shards import to_parquet
from sweeps.stages.context import Context
from sweeps.stages.model import ModelStage
from sweeps.stages.nets import Start
from sweeps.stages.shards import FACTS_FILE, Part, ShardsStage, TableFacts, TableStage, shard_file
from sweeps.store.store import Attempt, Store


@dataclass(frozen=True, kw_only=True, eq=False)
class FeaturesStage(TableStage):
    """One view of the images, through frozen convolutions. View 0 is the plain one."""

    KIND = "features"

    trunk: Start | ModelStage
    table: ShardsStage
    images: Part
    augment: Augment
    view: int

    def run(self, context: Context, attempt: Attempt) -> TableFacts:
        """Each shard keeps the layout of its pixels. Rows that no training reads stay zero."""
        import torch

        from ace_ray.training import frozen
        from ace_ray.training.evaluating import batch_size_for, laid_out
        from ace_ray.training.fast.speedups import sped_up
        from ace_ray.training.views import fixed_draws

        start = self.trunk if isinstance(self.trunk, Start) else self.trunk.origin
        trunk = frozen.cut(self.trunk.load(context)).trunk
        viewer = start.viewer(context.store, self.augment)
        rows = context.rows[self.images.side, self.images.name]
        digests = pixel_digests(self.table, context.store)
        example = torch.zeros(1, 3, viewer.size, viewer.size, device=context.device)
        batch_size = batch_size_for(example)
        shape = trunk(example).detach().shape[1:]
        # The plain view decides reported accuracy, so it alone keeps full precision.
        dtype = "float16" if self.view else "float32"
        count = self.table.result(context.store).shards
        precision: Precision = "auto" if self.view else "float32"
        shards = context.tables[self.table.key].shards.read(range(count))
        with torch.no_grad(), sped_up(trunk, example, precision, len(rows)) as fast:
            for number, pixels in enumerate(shards):
                output = np.zeros((len(pixels), *shape), dtype)
                here = rows[np.flatnonzero(rows.shard == number)]
                for first in range(0, len(here), batch_size):
                    batch = here[first : first + batch_size]
                    given = pixels[batch.offset], fixed_draws(digests[batch.ids], self.view)
                    inputs = viewer(*(torch.from_numpy(each).to(context.device) for each in given))
                    with fast.computing():
                        features = trunk(laid_out(inputs, fast.layout))
                    output[batch.offset] = features.float().cpu().numpy()
                attempt.write(shard_file(number), to_parquet(output))
        return TableFacts(shards=count, shape=list(shape), dtype=dtype)


def pixel_digests(table: ShardsStage, store: Store) -> np.ndarray:
    """By the image's id."""
    facts = pd.read_parquet(io.BytesIO(store.read(table, FACTS_FILE)), columns=["pixel_digest"])
    return facts["pixel_digest"].to_numpy()
