"""Ranking a trained model's units over calibration shards, once for every ratio and budget."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from pydantic import BaseModel

from ace_ray import pruning
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, Gather
from sweeps.stages.features import FeaturesStage
from sweeps.stages.inspect import Layers, listed
from sweeps.stages.model import ModelStage
from sweeps.stages.nets import Code
from sweeps.stages.shards import Part
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt

RANKING_FILE = "ranking.safetensors"
SHARD_IMAGES = 256
MOST_SHARDS = 8


class ScoreFacts(BaseModel):
    identifiable: dict[str, float]
    counted_on: list[str]  # nodes


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreStage(Stage[ScoreFacts]):
    KIND, RESULT, SCATTERS = "score", ScoreFacts, True
    VERSION = 2

    model: ModelStage
    criterion: Code
    layers: Layers
    threshold: float | None
    calibration: Part
    features: FeaturesStage | None = unkeyed()
    on_head: bool  # whether it works on the head alone, with those features

    @property
    def subject(self) -> str:
        return f"{self.model.subject}-{self.criterion.name}"

    @property
    def cohort(self) -> str:
        return "prune"  # so that both can use the same workers

    def ranking(self, context: Context) -> pruning.Ranking:
        return pruning.Ranking.from_bytes(context.store.read(self, RANKING_FILE))

    def run(self, context: Context, attempt: Attempt) -> ScoreFacts:
        from ace_ray.training.feeds import Batches, sample
        from sweeps.stages import feeds

        start, code, scatter = self.model.origin, self.criterion, context.scatter
        assert scatter
        bare = replace(context, tables={}, rows={}, scatter=None, report=None)

        @cache
        def over_shards() -> Gather:
            arrays = self.calibration.arrays(replace(context, wants_gpu=False), self.features)
            # Whole batches, and as many shards on any cluster, so that rounding is the same too.
            shards = min(max(math.ceil(len(arrays) / SHARD_IMAGES), 2), MOST_SHARDS)
            size = math.ceil(len(arrays) / shards / Batches.batch_size) * Batches.batch_size
            return scatter((x.numpy(), y.numpy()) for _, (x, y) in arrays.plain(size))

        ranking = pruning.rank(
            feeds.reader(self.model.borrow(context), self.features),
            sample(feeds.feed(self.calibration, start, context, self.features)),
            criterion=code.function(context) if code.sources else code.name,
            layers=listed(self.layers),
            gather=lambda collector: over_shards()(partial(self._count, collector, bare)),
            seed=start.seed,
            **({} if self.threshold is None else {"threshold": self.threshold}),
        )
        attempt.write(RANKING_FILE, ranking.to_bytes())
        return ScoreFacts(identifiable=ranking.identifiable, counted_on=sorted(scatter.nodes))

    def _count(self, collector: Any, context: Context, shard: tuple[np.ndarray, ...]) -> Any:
        from ace_ray.training import ImageFeed, Split
        from ace_ray.training.feeds import Batches
        from sweeps.stages import feeds

        context.prepare_torch()
        arrays = Split.of(shard[0], shard[1], context.device)
        viewer = self.model.origin.viewer(context.store)
        batches = Batches(arrays if self.features else ImageFeed(arrays, viewer))
        return collector(feeds.reader(self.model.borrow(context), self.features), batches)
