"""From a ranking to a smaller model, and `prune`, which does everything in one call."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.budget import OutOfReachError, allocate, keep_of
from ace_ray.pruning.criteria.ace_do import effect_scores
from ace_ray.pruning.criteria.masking import mask_weights
from ace_ray.pruning.criteria.scoring import Criterion, rank_coupled
from ace_ray.pruning.graph.coupling import Coupling, Group, couple
from ace_ray.pruning.graph.grouping import fill_empty_paths
from ace_ray.pruning.graph.shortfall import PruningWarning, listed, obstacles, shortfall
from ace_ray.pruning.graph.surgery import cut
from ace_ray.pruning.graph.targets import Layers, choose, targets_of
from ace_ray.pruning.graph.units import Ids
from ace_ray.pruning.latency import Timer, allocate_time
from ace_ray.pruning.names import BUDGETS, refits_by_default
from ace_ray.pruning.ranking import Ranking, Scores
from ace_ray.pruning.refit import layerwise
from ace_ray.pruning.refit.mimic import STEPS, mimic
from ace_ray.running import Batches, evaluating, first_images, for_model


@dataclass(frozen=True, kw_only=True)
class Pruned:
    model: nn.Module
    removed: float
    """The share of the chosen layers' units that went; for `magnitude-masked`, of their weights."""
    shortfall: str | None = None
    """Set if skipped layers leave the model well short of the ratio: by how much, and why."""


@dataclass(frozen=True, kw_only=True)
class _Request:
    """How much to remove and how to repair it, checked before any work is done."""

    ratio: float | None = None
    budget: Mapping[str, float] | None = None
    refit: bool | None = None
    distill: bool | int = False
    timer: Timer | None = None
    widths: Sequence[int] | None = None

    def __post_init__(self) -> None:
        _check_amount(self.ratio, self.budget)
        if not isinstance(self.distill, Integral) or self.distill < 0:
            raise InputError(f"distill is true, false or a number of steps, not {self.distill!r}.")
        if "latency" in (self.budget or {}) and self.timer is None and self.widths is None:
            raise InputError("A budget of latency needs a `timer`, which ace_ray.prune supplies.")


@torch.inference_mode(False)
def prune(
    model: nn.Module,
    batches: Batches,
    *,
    ratio: float | None = None,
    budget: Mapping[str, float] | None = None,
    criterion: Criterion = "ace-do",
    layers: Layers = "all",
    refit: bool | None = None,
    seed: int = 0,
    threshold: float = 2.0,
    distill: bool | int = False,
    timer: Timer | None = None,
    stacklevel: int = 1,
) -> nn.Module:
    """`ace_ray.prune`, with the `timer` that a budget of latency needs."""
    request = _Request(ratio=ratio, budget=budget, refit=refit, distill=distill, timer=timer)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        example = first_images(batches)
        coupling = couple(model, example)
        ranking = rank_coupled(
            coupling,
            criterion=criterion,
            layers=layers,
            gather=lambda collector: collector(coupling.model, batches),
            seed=seed,
            threshold=threshold,
        )
        if not ranking.scores:
            skipped = targets_of(coupling, [], layers).skipped
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in skipped.items())
            raise InputError(f"The model has nothing to prune with layers={layers!r}.{reasons}")
        pruned = _remove(coupling, example, ranking, batches, request)
    if pruned.shortfall:
        warnings.warn(pruned.shortfall, PruningWarning, stacklevel=stacklevel + 2)
    return pruned.model


@torch.inference_mode(False)
def remove(
    model: nn.Module,
    ranking: Ranking,
    batches: Batches,
    *,
    ratio: float | None = None,
    budget: Mapping[str, float] | None = None,
    refit: bool | None = None,
    distill: bool | int = False,
    timer: Timer | None = None,
    widths: Sequence[int] | None = None,
) -> Pruned:
    """A copy of `model` without its lowest-ranked units. The arguments are those of `prune`.

    A budget of latency takes either a `timer`, or the `widths` that `widths_for_latency` found.
    """
    request = _Request(
        ratio=ratio, budget=budget, refit=refit, distill=distill, timer=timer, widths=widths
    )
    with torch.random.fork_rng(devices=[]):
        example = first_images(batches)
    return _remove(couple(model, example), example, ranking, batches, request)


@torch.inference_mode(False)
def widths_for_latency(
    model: nn.Module, ranking: Ranking, example: Tensor, share: float, timer: Timer
) -> list[int]:
    """The part of `remove` that needs a quiet machine and no images. `ranking` is of `ace-do`."""
    if ranking.criterion != "ace-do":
        raise InputError(f"A budget is spent by a ranking of ace-do, not of {ranking.criterion}.")
    request = _Request(budget={"latency": share}, timer=timer)
    coupling = couple(model, example)
    return _widths(coupling, example, ranking, _orders(coupling, ranking), [], request)


def _orders(coupling: Coupling, ranking: Ranking) -> dict[Group, Ids]:
    """Each group's cells from best unit to worst. Of equals, the earlier goes first."""
    groups, outputs = choose(coupling, ranking.layers), coupling.unit_map.outputs
    expected = {name: len(outputs[name]) for group in groups for name in group.layers}
    if {name: len(scores) for name, scores in ranking.scores.items()} != expected:
        raise InputError("The ranking was made for a model with other layers or widths.")
    scores = ranking.by_unit(coupling.unit_map)
    return {
        g: np.take_along_axis(g.cells, np.argsort(scores[g.cells], kind="stable")[:, ::-1], axis=1)
        for g in groups
    }


def _widths(
    coupling: Coupling,
    example: Tensor,
    ranking: Ranking,
    orders: dict[Group, Ids],
    batches: Batches,
    request: _Request,
) -> list[int]:
    """For each group, the units that each of its cells keeps."""
    if request.budget is None:
        return [_kept(group, request.ratio or 0) for group in orders]
    if request.widths is not None:
        fits = (
            g.fewest <= w <= len(g.cells.T) for g, w in zip(orders, request.widths, strict=True)
        )
        if len(request.widths) != len(orders) or not all(fits):
            raise InputError("The widths were found for a model with other layers.")
        return list(request.widths)
    effects = _effects(coupling, list(orders), ranking, batches)
    ((measure, share),) = request.budget.items()
    try:
        if request.timer and measure == "latency":
            return allocate_time(coupling, orders, effects, share, request.timer)
        return allocate(coupling, orders, effects, example, measure, share)
    except OutOfReachError as error:
        if skipped := obstacles(coupling, ranking.layers):
            raise InputError(f"{error} {listed(skipped)}") from error
        raise


def _remove(
    coupling: Coupling, example: Tensor, ranking: Ranking, batches: Batches, request: _Request
) -> Pruned:
    unit_map, orders, ratio = coupling.unit_map, _orders(coupling, ranking), request.ratio
    widths = _widths(coupling, example, ranking, orders, batches, request)
    keep = keep_of(orders.values(), widths, unit_map.count)
    short = shortfall(coupling, ranking.layers, keep, ratio) if ratio else None

    shares: dict[str, float] = {}
    if ranking.criterion == "magnitude-masked":
        shares = {
            name: 1 - keep[unit_map.outputs[name]].mean() if ratio is None else ratio
            for name in ranking.scores
        }
        (pruned, removed), keep = mask_weights(coupling.model, shares), np.ones_like(keep)
    else:
        fill_empty_paths(keep, unit_map, orders.values(), ranking.by_unit(unit_map))
        pruned = cut(coupling.model, unit_map, keep)
        _check_runs(pruned, example)
        removed = float((~keep).sum() / max(sum(group.cells.size for group in orders), 1))
    refit = refits_by_default(ranking.criterion) if request.refit is None else request.refit
    if removed and refit:
        layerwise.refit(pruned, coupling.model, unit_map, keep, batches, masked=shares)
    if removed and request.distill:
        steps = STEPS if request.distill is True else request.distill
        mimic(pruned, coupling.model, unit_map, keep, batches, steps, masked=shares)
    return Pruned(model=pruned, removed=removed, shortfall=short)


def _check_amount(ratio: float | None, budget: Mapping[str, float] | None) -> None:
    if (ratio is None) == (budget is None):
        raise InputError("Give either a ratio or a budget.")
    if budget is None:
        if not isinstance(ratio, Real) or not 0 <= ratio < 1:
            raise InputError(f"ratio is the share removed, from 0 to below 1, not {ratio!r}.")
    elif not isinstance(budget, Mapping) or len(budget) != 1 or set(budget) - set(BUDGETS):
        raise InputError(
            f"budget must be like {{'macs': 0.5}}, with one of {', '.join(BUDGETS)}: {budget!r}."
        )
    elif not all(isinstance(share, Real) and 0 < share <= 1 for share in budget.values()):
        raise InputError(f"budget is the share kept, above 0 and up to 1, not {budget!r}.")


def _check_runs(pruned: nn.Module, example: Tensor) -> None:
    """The trial cut had other widths, and `forward` may accept only some."""
    try:
        with evaluating(pruned):
            pruned(for_model(example[[0, -1]], pruned))
    except Exception as error:
        raise InputError(
            f"The model's forward() does not work at the widths that were left: {error}\n"
            "Try another ratio or budget, or name the `layers` to prune."
        ) from error


def _kept(group: Group, ratio: float) -> int:
    size = group.cells.shape[1]
    # In binary, 100 * 0.29 falls just short of 29.
    return max(size - math.floor(size * ratio + 1e-9), group.fewest)


def _effects(coupling: Coupling, groups: list[Group], ranking: Ranking, batches: Batches) -> Scores:
    """Every criterion spends a budget by the effects that `ace-do` measures, so widths agree."""
    if ranking.criterion == "ace-do":
        return ranking.by_unit(coupling.unit_map)
    model, effects = coupling.model, np.zeros(coupling.unit_map.count)
    if groups:
        measured = effect_scores(model, coupling.unit_map, groups, lambda c: c(model, batches))
        effects[np.concatenate([group.units for group in groups])] = np.concatenate(measured)
    return effects
