"""What is done before Ray starts: looking each model over, and fetching its weights."""

from typing import Any

import safetensors.torch
import torch

import models
from ace_ray import measuring, pruning
from ace_ray.training import frozen
from models import user_code
from sweeps.errors import BrokenModel, SweepError
from sweeps.stages import MODEL_FILE, Inspect, Weights
from sweeps.store.store import Attempt
from sweeps.work import nets
from sweeps.work.context import Context

MACS_PER_LAYER = 100_000  # what a layer costs in time beyond its arithmetic
MACS_PER_WEIGHT = 2  # a dense head waits on memory as much as it computes


def inspect(stage: Inspect, context: Context, attempt: Attempt) -> dict[str, Any]:
    for code in (stage.net.code, *stage.criteria):
        if code.sources:
            user_code.load_function(code.reference)
    try:
        model = nets.skeleton(stage.net).eval()
    except models.ModelError as error:
        raise BrokenModel(str(error)) from error
    example = torch.zeros(2, 3, stage.net.size, stage.net.size)
    work = measuring.count_macs(model, example) + MACS_PER_LAYER * len(list(model.modules()))
    facts: dict[str, Any] = {"work": work, "prunable": [], "skipped": {}, "head": []}
    try:
        if stage.layers:
            layers = stage.layers if isinstance(stage.layers, str) else list(stage.layers)
            targets = pruning.find_targets(model, example, layers)
            facts |= {"prunable": targets.prunable, "skipped": targets.skipped}
        if stage.freeze:
            head = frozen.cut(model).head
            facts["head"] = [name for name, _ in head.named_modules()]
            facts["head_work"] = MACS_PER_WEIGHT * measuring.count_params(head)
    except ValueError as error:
        raise SweepError(f"{stage.title}: {error}") from error
    return facts


def weights(stage: Weights, context: Context, attempt: Attempt) -> dict[str, Any]:
    options: dict[str, Any] = stage.options
    fetched = models.fetch_weights(**options)
    assert fetched
    state = {name: value.clone().contiguous() for name, value in fetched.state.items()}
    attempt.write(MODEL_FILE, safetensors.torch.save(state))
    return {"mean": fetched.mean, "std": fetched.std}
