"""Removes units from least-squares problems, cheapest first: group Optimal Brain Surgeon.

With P the inverse of a reader's input covariance, removing the columns g of its weights W costs
trace(W_g inv(P_gg) W_g'). W and P are then updated, so of two identical units only one is free.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ace_ray.pruning.graph.units import Ids
from ace_ray.pruning.ranking import Scores

ROUND = 16
"""One in this many of the remaining units is tried in each round."""
SLACK = 1.2


@dataclass(frozen=True, kw_only=True)
class View:
    """Some units, in ascending order, as one reader sees them: each through equally many rows."""

    units: Ids
    inverse: Tensor
    weight: Tensor

    @property
    def _width(self) -> int:
        return len(self.inverse) // len(self.units)

    def costs(self) -> Scores:
        """Of removing each unit alone."""
        count, width = len(self.units), self._width
        if width == 1:
            return (self.weight.norm(dim=1).square() / self.inverse.diagonal()).cpu().numpy()
        blocks = self.inverse.view(count, width, count, width).diagonal(0, 0, 2).permute(2, 0, 1)
        weights = self.weight.view(count, width, -1)
        return (torch.linalg.inv(blocks) * (weights @ weights.mT)).sum((1, 2)).cpu().numpy()

    def costs_in_turn(self, units: Ids) -> Scores:
        """Of removing each of `units` after those before it."""
        costs, seen = np.zeros(len(units)), np.isin(units, self.units, kind="table")
        if seen.any():
            rows = self._rows(np.searchsorted(self.units, units[seen]))
            factor = torch.linalg.cholesky(self.inverse[rows[:, None], rows])
            steps = torch.linalg.solve_triangular(factor, self.weight[rows], upper=False)
            costs[seen] = steps.square().sum(1).view(-1, self._width).sum(1).cpu().numpy()
        return costs

    def without(self, gone: np.ndarray) -> View:
        """`gone` masks the units."""
        if not gone.any():
            return self
        lost, kept = self._rows(np.flatnonzero(gone)), self._rows(np.flatnonzero(~gone))
        rows = self.inverse.index_select(0, lost)
        cross = rows[:, kept]
        transfer = torch.linalg.solve(rows[:, lost], cross).T
        inverse = self.inverse[kept[:, None], kept].addmm_(transfer, cross, alpha=-1)
        weight = self.weight.index_select(0, kept).addmm_(transfer, self.weight[lost], alpha=-1)
        return View(units=self.units[~gone], inverse=inverse, weight=weight)

    def _rows(self, places: Ids) -> Tensor:
        rows = places[:, None] * self._width + np.arange(self._width)
        return torch.from_numpy(rows.ravel()).to(self.inverse.device)


def removal_effects(views: list[View], count: int) -> Scores:
    """For each of `count` units, the effect of removing it and all that go before it.

    Updating the matrices for each unit would be bound by memory traffic, so a round removes
    several. One that the others of its round make dear, as a twin does, waits for a later round.
    """
    effects, total = np.full(count, np.inf), 0.0
    while len(left := np.flatnonzero(np.isinf(effects))):
        alone = np.zeros(count)
        for view in views:
            alone[view.units] += view.costs()
        cheapest = left[np.argsort(alone[left], kind="stable")]
        units = cheapest[: max(len(left) // ROUND, 1)]
        costs = alone[units] if len(units) == 1 else _costs_in_turn(views, units)
        dear = costs > SLACK * alone[cheapest[: 2 * len(units)][-1]]
        dear[0] = False
        if dear.any():
            costs = _costs_in_turn(views, units := units[~dear])
        for unit, cost in zip(units, costs, strict=True):
            effects[unit] = total = np.nextafter(total + max(cost, 0), np.inf)
        gone = np.isfinite(effects)
        views = [view.without(gone[view.units]) for view in views if not gone[view.units].all()]
    return effects


def _costs_in_turn(views: list[View], units: Ids) -> Scores:
    return sum((view.costs_in_turn(units) for view in views), np.zeros(len(units)))
