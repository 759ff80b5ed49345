"""Ranks a model's units by a named criterion or by a user's function."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.criteria.ace import ace_scores
from ace_ray.pruning.criteria.ace_do import effect_scores
from ace_ray.pruning.criteria.peers import IMPORTANCES, peer_scores
from ace_ray.pruning.graph.coupling import Coupling, Group, couple
from ace_ray.pruning.graph.folding import Replica
from ace_ray.pruning.graph.targets import Layers, choose, targets_of
from ace_ray.pruning.names import CRITERIA
from ace_ray.pruning.ranking import Ranking, Scores
from ace_ray.pruning.statistics import Collector, Gather, Statistics
from ace_ray.running import NO_IMAGES, Batches, evaluating
from ace_ray.unwrapping import copy_of
from ace_ray.wording import suggestion

Criterion = str | Callable[[Any], Any]
"""A name in CRITERIA, or `score(layer)`: one number for each output unit of a convolution or
dense layer. The lowest go first, and the scores of coupled layers are added."""


def rank(
    model: nn.Module,
    example: Tensor,
    *,
    criterion: Criterion,
    layers: Layers = "all",
    gather: Gather,
    seed: int = 0,
    threshold: float = 2.0,
) -> Ranking:
    """Scores the units of `layers`. `example` is a batch of inputs, and only its shape matters.

    The calibration images are seen through `gather` alone: once for `ace-do` and `taylor`, once
    or twice for `ace`, and never for the other criteria. For a costly model, `ace-do` first
    gathers the images' fingerprints, without running it.
    """
    return rank_coupled(
        couple(model, example),
        criterion=criterion,
        layers=layers,
        gather=gather,
        seed=seed,
        threshold=threshold,
    )


def rank_coupled(
    coupling: Coupling,
    *,
    criterion: Criterion,
    layers: Layers = "all",
    gather: Gather,
    seed: int = 0,
    threshold: float = 2.0,
) -> Ranking:
    """`rank`, for a model that has been traced."""
    if not callable(criterion) and criterion not in CRITERIA:
        raise InputError(f"Unknown criterion {criterion!r}. {suggestion(str(criterion), CRITERIA)}")
    if not math.isfinite(threshold):
        raise InputError(f"threshold must be a finite number, not {threshold}.")
    unit_map, groups = coupling.unit_map, choose(coupling, layers)
    prunable = targets_of(coupling, groups, layers).prunable

    def gather_some(collector: Collector) -> Statistics:
        if not (statistics := gather(partial(_on_replica, coupling.replica, collector))):
            raise InputError(NO_IMAGES)
        return statistics

    identifiable: dict[str, float] = {}
    if not groups:
        scores = []
    elif criterion == "ace":
        effects = ace_scores(unit_map, groups, gather_some, threshold)
        scores = [effect for effect, _ in effects]
        identifiable = {g.layers[0]: share for g, (_, share) in zip(groups, effects, strict=True)}
    elif criterion == "ace-do":
        scores = effect_scores(coupling.model, unit_map, groups, gather_some)
    elif criterion == "random":
        scores = [_random(group, seed) for group in groups]
    elif isinstance(criterion, str) and criterion in IMPORTANCES:
        scores = peer_scores(criterion, coupling.model, unit_map, groups, gather_some)
    else:
        function = criterion if callable(criterion) else magnitude
        scores = [_by_function(function, coupling, group, seed) for group in groups]

    by_unit = np.full(unit_map.count, np.inf)
    for group, values in zip(groups, scores, strict=True):
        by_unit[group.units] = values
    return Ranking(
        criterion=criterion if isinstance(criterion, str) else "custom",
        layers=layers if isinstance(layers, str) else list(layers),
        scores={name: by_unit[unit_map.outputs[name]] for name in prunable},
        identifiable=identifiable,
    )


def _on_replica(
    replica: Replica, collector: Collector, model: nn.Module, batches: Batches
) -> Statistics:
    """A collector knows layers as they are in the traced copy of the model."""
    return collector(replica(model), batches)


def magnitude(layer: nn.Conv2d | nn.Linear) -> Tensor:
    """The L1 norm of each unit's incoming weights."""
    return layer.weight.flatten(1).abs().sum(1)


def _random(group: Group, seed: int) -> Scores:
    """A layer's draw does not depend on which other layers were chosen."""
    entropy = seed % 2**64, zlib.crc32(group.layers[0].encode())
    return np.random.default_rng(entropy).random(group.cells.size)


def _by_function(
    function: Callable[[Any], Any], coupling: Coupling, group: Group, seed: int
) -> Scores:
    totals = np.zeros(coupling.unit_map.count)
    for name in group.layers:
        if coupling.unit_map.passes_on(name):
            continue
        layer, ids = copy_of(coupling.model.get_submodule(name)), coupling.unit_map.outputs[name]
        with evaluating(layer):
            torch.default_generator.manual_seed(seed)
            result = function(layer)
        values = torch.as_tensor(result, dtype=torch.float64).numpy(force=True)
        if values.shape != ids.shape or not np.isfinite(values).all():
            raise InputError(
                f"A criterion must give one finite score for each of the {len(ids)} units of "
                f"{name}, but gave {'NaN or inf' if values.shape == ids.shape else values.shape}."
            )
        np.add.at(totals, ids, values)
    return totals[group.units]
