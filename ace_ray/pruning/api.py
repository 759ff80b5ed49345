"""From a ranking to a smaller model, and `prune`, which does everything in one call."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.budget import allocate
from ace_ray.pruning.criteria.ace_do import effect_scores
from ace_ray.pruning.criteria.masking import mask_weights
from ace_ray.pruning.criteria.scoring import Criterion, rank_coupled
from ace_ray.pruning.graph.coupling import Coupling, Group, couple
from ace_ray.pruning.graph.grouping import fill_empty_paths
from ace_ray.pruning.graph.shortfall import PruningWarning, listed, obstacles, shortfall
from ace_ray.pruning.graph.surgery import cut
from ace_ray.pruning.graph.targets import Layers, choose, targets_of
from ace_ray.pruning.graph.units import Ids
from ace_ray.pruning.names import BUDGETS, refits_by_default
from ace_ray.pruning.ranking import Ranking, Scores
from ace_ray.pruning.refit import layerwise
from ace_ray.running import Batches, evaluating, first_images, for_model


@dataclass(frozen=True, kw_only=True)
class Pruned:
    model: nn.Module
    removed: float
    """The share of the chosen layers' units that went; for `magnitude-masked`, of their weights."""
    shortfall: str | None = None
    """Set if skipped layers leave the model well short of the ratio: by how much, and why."""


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
) -> nn.Module:
    """A smaller copy of `model`, which is left untouched.

    The copy has no wrapper, masks or weight norm. A `PruningWarning` says when layers that cannot
    be cut leave it well short of `ratio`.

    Args:
        batches: Images to calibrate on, such as a DataLoader. Each batch is `(images, labels)`,
            a dict of them, or images alone if the criterion needs no labels.
        ratio: The share of units to remove from each chosen layer.
        budget: Instead of `ratio`, the share to keep: `{"macs": 0.5}` or `{"params": 0.25}`.
        criterion: A name in `names.CRITERIA`, or a function from a layer to its units' scores.
        layers: "all", "dense", "conv" or a list of module names.
        refit: Whether to repair the model by least squares. By default, only for `ace-do`.
        seed: For the `random` criterion, and for a loader that draws from torch's global state.
        threshold: For `ace`, the standard deviations above the mean at which a unit is on.
    """
    _check_amount(ratio, budget)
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
        pruned = _remove(coupling, example, ranking, batches, ratio, budget, refit)
    if pruned.shortfall:
        warnings.warn(pruned.shortfall, PruningWarning, stacklevel=3)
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
) -> Pruned:
    """A copy of `model` without its lowest-ranked units. The arguments are those of `prune`."""
    _check_amount(ratio, budget)
    with torch.random.fork_rng(devices=[]):
        example = first_images(batches)
    return _remove(couple(model, example), example, ranking, batches, ratio, budget, refit)


def _remove(
    coupling: Coupling,
    example: Tensor,
    ranking: Ranking,
    batches: Batches,
    ratio: float | None,
    budget: Mapping[str, float] | None,
    refit: bool | None,
) -> Pruned:
    unit_map, groups = coupling.unit_map, choose(coupling, ranking.layers)
    scores = _scores(ranking, coupling, groups)
    orders = {group: _best_first(group.cells, scores) for group in groups}
    if budget is None:
        widths = [_kept(group, ratio or 0) for group in groups]
    else:
        effects = scores if ranking.criterion == "ace-do" else _effects(coupling, groups, batches)
        try:
            widths = allocate(coupling, orders, effects, example, *next(iter(budget.items())))
        except InputError as error:
            if skipped := obstacles(coupling, ranking.layers):
                raise InputError(f"{error} {listed(skipped)}") from error
            raise
    keep = np.ones(unit_map.count, bool)
    for order, width in zip(orders.values(), widths, strict=True):
        keep[order[:, width:]] = False
    short = shortfall(coupling, ranking.layers, keep, ratio) if ratio else None

    if ranking.criterion == "magnitude-masked":
        shares = {
            name: 1 - keep[unit_map.outputs[name]].mean() if ratio is None else ratio
            for name in ranking.scores
        }
        pruned, removed = mask_weights(coupling.model, shares)
        if refit and removed:
            every = np.ones_like(keep)
            layerwise.refit(pruned, coupling.model, unit_map, every, batches, masked=shares)
        return Pruned(model=pruned, removed=removed, shortfall=short)
    fill_empty_paths(keep, unit_map, orders.values(), scores)
    pruned = cut(coupling.model, unit_map, keep)
    _check_runs(pruned, example)
    if (refits_by_default(ranking.criterion) if refit is None else refit) and not keep.all():
        layerwise.refit(pruned, coupling.model, unit_map, keep, batches)
    chosen = sum(group.cells.size for group in groups)
    return Pruned(model=pruned, removed=float((~keep).sum() / max(chosen, 1)), shortfall=short)


def _check_amount(ratio: float | None, budget: Mapping[str, float] | None) -> None:
    if (ratio is None) == (budget is None):
        raise InputError("Give either a ratio or a budget.")
    if budget is None:
        if not isinstance(ratio, Real) or not 0 <= ratio < 1:
            raise InputError(f"ratio is the share removed, from 0 to below 1, not {ratio!r}.")
    elif not isinstance(budget, Mapping) or len(budget) != 1 or set(budget) - set(BUDGETS):
        raise InputError(f"budget must be like {{'macs': 0.5}} or {{'params': 0.25}}: {budget!r}.")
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


def _scores(ranking: Ranking, coupling: Coupling, groups: list[Group]) -> Scores:
    expected = {name: len(coupling.unit_map.outputs[name]) for g in groups for name in g.layers}
    if {name: len(scores) for name, scores in ranking.scores.items()} != expected:
        raise InputError("The ranking was made for a model with other layers or widths.")
    return ranking.by_unit(coupling.unit_map)


def _best_first(cells: Ids, scores: Scores) -> Ids:
    """Of units with equal scores, the earlier goes first."""
    return np.take_along_axis(cells, np.argsort(scores[cells], kind="stable")[:, ::-1], axis=1)


def _kept(group: Group, ratio: float) -> int:
    size = group.cells.shape[1]
    # In binary, 100 * 0.29 falls just short of 29.
    return max(size - math.floor(size * ratio + 1e-9), group.fewest)


def _effects(coupling: Coupling, groups: list[Group], batches: Batches) -> Scores:
    """Every criterion spends a budget by the effects that `ace-do` measures, so widths agree."""
    model, effects = coupling.model, np.zeros(coupling.unit_map.count)
    if groups:
        measured = effect_scores(model, coupling.unit_map, groups, lambda c: c(model, batches))
        effects[np.concatenate([group.units for group in groups])] = np.concatenate(measured)
    return effects
