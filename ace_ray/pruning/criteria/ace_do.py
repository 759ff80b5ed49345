"""`ace-do`: the effect of do(unit removed), once the remaining units stand in for it.

`curvature` measures each layer that reads the units, and `elimination` finds their order.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.calibration import Census
from ace_ray.pruning.criteria.curvature import Block, Curvature, blocks_of
from ace_ray.pruning.criteria.elimination import View, removal_effects
from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.coupling import Group
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.statistics import Gather, Statistics

RIDGE = 1e-3
"""Added to H, as a share of its mean diagonal: for dead units and twins."""
SCARCITY = 0.1
"""So is this, times the square of H's width over its samples, up to 1. On few samples any unit
seems to be a mixture of the others, and a budget would take far too many from that layer."""
DAMPING = 0.01
"""The same for G, so that no output counts for nothing."""
TAP_DAMPING = 0.5
"""The same for a pooled block's taps: what the others cannot stand in for is less smooth."""
BACKWARD_WORK, FEWEST_BACKWARD = 2**38, 64
"""Gradients are taken on as many images as these multiply-adds pay for, and at least so many."""


def effect_scores(
    model: nn.Module, unit_map: UnitMap, groups: list[Group], gather: Gather
) -> list[Scores]:
    """By group, each unit's place on the curve of change in the predictions."""
    owner = np.full(unit_map.count, -1)
    for index, group in enumerate(groups):
        owner[group.units] = index
    read = {name: set(owner[unit_map.inputs(name)].tolist()) - {-1} for name in unit_map.uses}
    census = Census(gather)
    readers = {name: blocks_of(unit_map, name, census) for name, indices in read.items() if indices}
    last_reader = {index: name for name in readers for index in read[name]}
    layers = layers_of(model)
    work = sum(layers[name].weight.numel() * unit_map.uses[name].positions for name in readers)
    backward = census.least_fingerprint(max(BACKWARD_WORK // max(work, 1), FEWEST_BACKWARD))
    statistics = gather(Curvature(readers=readers, backward=backward))

    views: dict[int, list[View]] = defaultdict(list)
    scores = [np.zeros(group.cells.size) for group in groups]
    for name, blocks in readers.items():
        weight = _weighted(layers[name].weight, statistics, name)
        weight *= unit_map.uses[name].positions ** 0.5
        for i, block in enumerate(blocks):
            inverse, part = _problem(block, statistics["H", name, i], weight)
            for index in read[name]:
                views[index] += _views(groups[index], block, inverse, part)
        # Finishing a group as soon as it can be frees its matrices.
        for index in read[name]:
            if last_reader[index] == name:
                scores[index] = removal_effects(views.pop(index), len(scores[index]))
    return scores


def _damped(matrix: Tensor, share: float) -> Tensor:
    matrix.diagonal().add_(share * matrix.diagonal().mean() + 1e-30)
    return matrix


def _mean(moments: Statistics, key: str, device: torch.device) -> Tensor:
    return torch.from_numpy(moments[key] / moments["count"]).to(device)


def _covariance(second: Tensor, mean: Tensor) -> Tensor:
    second.diagonal().mul_(1 + 1e-6)
    return second.addmm_(mean, mean.T, alpha=-1)


def _problem(block: Block, moments: Statistics, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of the block's covariance, and its weights with a row for each row of that."""
    mean = _mean(moments, "sum", weight.device)
    samples = float(moments["count"]) * block.taps
    ridge = RIDGE + min(SCARCITY * (len(mean) / samples) ** 2, 1)
    covariance = _damped(_covariance(_mean(moments, "products", weight.device), mean), ridge)
    part = weight[block.outputs].T[block.columns % weight.shape[1]]
    if block.taps > 1:
        taps = _damped(_covariance(_mean(moments, "taps", weight.device), mean.T), TAP_DAMPING)
        root = torch.linalg.cholesky(taps / taps.trace())
        part = (root.T @ part.unflatten(0, (-1, block.taps))).flatten(1)
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance)), part


def _weighted(weight: Tensor, statistics: Statistics, name: str) -> Tensor:
    """The weight matrix in coordinates where a change counts by its effect on the logits."""
    pieces = [statistics[key] for key in sorted(statistics) if key[:2] == ("G", name)]
    rows = weight.detach().flatten(1).double().split([len(piece["sum"]) for piece in pieces])
    weighted = []
    for piece, part in zip(pieces, rows, strict=True):
        second = _damped(_mean(piece, "products", weight.device), DAMPING)
        weighted.append(torch.linalg.cholesky(second).T @ part)
    return torch.cat(weighted)


def _views(group: Group, block: Block, inverse: Tensor, weight: Tensor) -> Iterator[View]:
    rows = np.flatnonzero(np.isin(block.units, group.units))
    rows = rows[np.argsort(block.units[rows], kind="stable")]
    units, widths = np.unique(block.units[rows], return_counts=True)
    for width in np.unique(widths):
        index = torch.from_numpy(rows[widths.repeat(widths) == width]).to(inverse.device)
        yield View(
            units=np.searchsorted(group.units, units[widths == width]),
            inverse=inverse[index[:, None], index],
            weight=weight[index].contiguous(),
        )
