"""`ace-do`: the effect of do(unit removed), once the remaining units stand in for it.

This is group Optimal Brain Surgeon. With P the inverse of a reader's input covariance, removing
the columns g of its weights W costs trace(W_g inv(P_gg) W_g'). The cheapest unit goes, W and P
are updated, and so on, so of two identical units only the first is free.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.criteria.curvature import Block, Curvature, blocks_of
from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.coupling import Group
from ace_ray.pruning.graph.units import Ids, UnitMap
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.statistics import Gather, Statistics

RIDGE = 1e-3
"""Added to H, as a share of its mean diagonal: for dead units, twins and too few images."""
DAMPING = 0.01
"""The same for G, so that no output counts for nothing."""


@dataclass(frozen=True, kw_only=True)
class View:
    """Some units as one block of one reader sees them, each through equally many columns."""

    units: Ids
    inverse: Tensor
    weight: Tensor

    @cached_property
    def costs(self) -> Scores:
        count = len(self.units)
        width = len(self.inverse) // count
        blocks = self.inverse.view(count, width, count, width).diagonal(0, 0, 2).permute(2, 0, 1)
        weights = self.weight.view(count, width, -1)
        return (torch.linalg.inv(blocks) * (weights @ weights.mT)).sum((1, 2)).cpu().numpy()

    def only(self, chosen: np.ndarray) -> "View":
        """`chosen` masks the units. The others can still stand in, but are no longer tracked."""
        columns = self._columns(chosen)
        inverse = self.inverse.index_select(0, columns).index_select(1, columns)
        return View(units=self.units[chosen], inverse=inverse, weight=self.weight[columns])

    def without(self, gone: np.ndarray) -> "View":
        if not gone.any():
            return self
        rest, columns = self.only(~gone), self._columns(gone)
        rows = self.inverse[columns]
        cross = rows[:, self._columns(~gone)]
        transfer = torch.linalg.solve(rows[:, columns], cross).T
        rest.inverse.addmm_(transfer, cross, alpha=-1)
        rest.weight.addmm_(transfer, self.weight[columns], alpha=-1)
        return rest

    def _columns(self, chosen: np.ndarray) -> Tensor:
        columns = np.flatnonzero(chosen.repeat(len(self.inverse) // len(self.units)))
        return torch.from_numpy(columns).to(self.inverse.device)


def removal_effects(views: list[View], count: int) -> Scores:
    """For each of `count` units, the effect of removing it and all that are cheaper.

    Updating whole matrices for each unit would be bound by memory traffic. Each round instead
    runs the greedy search among the cheapest candidates, and then updates the rest at once.
    """
    effects, total = np.full(count, np.inf), 0.0
    while len(left := np.flatnonzero(np.isinf(effects))):
        steps = min(max(len(left) // 8, 4), 96, len(left))
        candidates = left[np.argsort(_costs(views, count)[left], kind="stable")[: 2 * steps]]
        local = [v.only(chosen) for v in views if (chosen := np.isin(v.units, candidates)).any()]
        for _ in range(steps):
            costs = _costs(local, count)
            unit = candidates[costs[candidates].argmin()]
            effects[unit] = total = np.nextafter(total + max(costs[unit], 0), np.inf)
            candidates = candidates[candidates != unit]
            local = _without(local, np.isfinite(effects))
        views = _without(views, np.isfinite(effects))
    return effects


def _costs(views: list[View], count: int) -> Scores:
    costs = np.zeros(count)
    for view in views:
        costs[view.units] += view.costs
    return costs


def _without(views: list[View], gone: np.ndarray) -> list[View]:
    return [view.without(gone[view.units]) for view in views if not gone[view.units].all()]


def effect_scores(
    model: nn.Module, unit_map: UnitMap, groups: list[Group], gather: Gather
) -> list[Scores]:
    """By group, each unit's place on the curve of change in the predictions."""
    chosen = np.concatenate([group.units for group in groups])
    readers = {
        n: blocks_of(unit_map, n)
        for n in unit_map.uses
        if np.isin(unit_map.inputs(n), chosen).any()
    }
    statistics = gather(Curvature(readers=readers))
    last_reader = {
        group: name
        for name in readers
        for group in groups
        if np.isin(group.units, unit_map.inputs(name)).any()
    }
    layers = layers_of(model)
    views: dict[Group, list[View]] = defaultdict(list)
    scores = {group: np.zeros(group.cells.size) for group in groups}
    for name, blocks in readers.items():
        weight = (
            _weighted(layers[name].weight, statistics, name) * unit_map.uses[name].positions ** 0.5
        )
        for i, block in enumerate(blocks):
            inverse = _inverse(statistics["H", name, i], weight.device)
            part = weight[block.outputs][:, block.columns % weight.shape[1]].T
            for group in groups:
                views[group] += _views(group, block, inverse, part)
        # Finishing a group as soon as it can be frees its matrices.
        for group in groups:
            if last_reader.get(group) == name:
                scores[group] = removal_effects(views.pop(group), group.cells.size)
    return list(scores.values())


def _damped(matrix: Tensor, share: float) -> Tensor:
    matrix.diagonal().add_(share * matrix.diagonal().mean() + 1e-30)
    return matrix


def _inverse(moments: Statistics, device: torch.device) -> Tensor:
    mean = torch.tensor(moments["sum"] / moments["count"], device=device)
    second = torch.from_numpy(moments["products"] / moments["count"]).to(device)
    second.diagonal().mul_(1 + 1e-6)
    covariance = _damped(second.addr_(mean, mean, alpha=-1), RIDGE)
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance)).contiguous()


def _weighted(weight: Tensor, statistics: Statistics, name: str) -> Tensor:
    """The weight matrix in coordinates where a change counts by its effect on the logits."""
    pieces = [statistics[key] for key in sorted(statistics) if key[:2] == ("G", name)]
    rows = weight.detach().flatten(1).double().split([len(piece["sum"]) for piece in pieces])
    weighted = []
    for piece, part in zip(pieces, rows, strict=True):
        second = torch.from_numpy(piece["products"] / piece["count"]).to(weight.device)
        weighted.append(torch.linalg.cholesky(_damped(second, DAMPING)).T @ part)
    return torch.cat(weighted)


def _views(group: Group, block: Block, inverse: Tensor, weight: Tensor) -> Iterator[View]:
    columns = np.flatnonzero(np.isin(block.units, group.units))
    columns = columns[np.argsort(block.units[columns], kind="stable")]
    units, widths = np.unique(block.units[columns], return_counts=True)
    for width in np.unique(widths):
        index = torch.from_numpy(columns[widths.repeat(widths) == width]).to(inverse.device)
        yield View(
            units=np.searchsorted(group.units, units[widths == width]),
            inverse=inverse.index_select(0, index).index_select(1, index),
            weight=weight[index].contiguous(),
        )
