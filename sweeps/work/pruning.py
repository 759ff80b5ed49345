"""Ranking a trained model's units over calibration shards, and removing them."""

import math
import time
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ace_ray import pruning
from ace_ray.training import ImageFeed, Split
from ace_ray.training.feeds import Batches, sample
from models import user_code
from sweeps.stages import RANKING_FILE, Prune, Score
from sweeps.store.store import Attempt
from sweeps.work import feeds, nets
from sweeps.work.context import Context, Gather
from sweeps.work.training import teach

SHARD_IMAGES = 256
MOST_SHARDS = 8


def score(stage: Score, context: Context, attempt: Attempt) -> dict[str, Any]:
    start, code = stage.model.start, stage.criterion

    @cache
    def over_shards() -> Gather:
        assert context.scatter
        arrays = feeds.split(stage.calibration, replace(context, wants_gpu=False), stage.features)
        # Whole batches, and as many shards on any cluster, so that rounding is the same too.
        shards = min(max(math.ceil(len(arrays) / SHARD_IMAGES), 2), MOST_SHARDS)
        size = math.ceil(len(arrays) / shards / Batches.batch_size) * Batches.batch_size
        return context.scatter((x.numpy(), y.numpy()) for _, (x, y) in arrays.plain(size))

    def gather(collector: Any) -> Any:
        bare = Context(store=context.store, threads=context.threads, wants_gpu=context.wants_gpu)
        return over_shards()(partial(_count, collector, stage, bare))

    model = feeds.reader(nets.lent(stage.model, context), stage.features)
    ranking = pruning.rank(
        model,
        sample(feeds.feed(stage.calibration, start, context, stage.features)),
        criterion=user_code.load_function(nets.located(code)) if code.sources else code.name,
        layers=stage.layers if isinstance(stage.layers, str) else list(stage.layers),
        gather=gather,
        seed=start.seed,
        **({} if stage.threshold is None else {"threshold": stage.threshold}),
    )
    attempt.write(RANKING_FILE, ranking.to_bytes())
    nodes = getattr(context.scatter, "nodes", ())
    return {"identifiable": ranking.identifiable, "counted_on": sorted(nodes)}


def _count(collector: Any, stage: Score, context: Context, shard: tuple[np.ndarray, ...]) -> Any:
    context.prepare_torch()
    arrays = Split.of(shard[0], shard[1], context.device)
    viewer = nets.viewer(stage.model.start, context.store)
    batches = Batches(arrays if stage.features else ImageFeed(arrays, viewer))
    return collector(feeds.reader(nets.lent(stage.model, context), stage.features), batches)


def prune(stage: Prune, context: Context, attempt: Attempt) -> dict[str, Any]:
    began = time.perf_counter()
    model, removed = _cut(stage, context)
    seconds = time.perf_counter() - began
    distils = stage.lesson and stage.lesson.distill
    teacher = nets.lent(stage.score.model, context) if distils else None
    history = teach(model, stage, context, teacher)
    history.seconds += seconds
    facts = nets.keep(model, history, stage.score.calibration.side, context, attempt)
    return facts | {"removed": removed}


def _cut(stage: Prune, context: Context) -> tuple[nn.Module, float]:
    score = stage.score
    whole = nets.lent(score.model, context)
    torch.manual_seed(stage.start.seed)
    pruned = pruning.remove(
        feeds.reader(whole, score.features),
        pruning.Ranking.from_bytes(context.store.read(score, RANKING_FILE)),
        Batches(feeds.feed(score.calibration, stage.start, context, score.features)),
        ratio=stage.ratio,
        budget=stage.budget,
        refit=stage.refit,
    )
    model = pruned.model
    if score.on_head:
        state = whole.state_dict()
        state.update(model.state_dict())
        model = pruning.restore(nets.skeleton(stage.start.net), state).to(context.device)
    return model, pruned.removed
