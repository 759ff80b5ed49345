"""`ace_ray.prune`: pruning, joined to the timing that a budget of latency needs."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import nn

from ace_ray import pruning
from ace_ray.pruning.criteria.scoring import Criterion
from ace_ray.pruning.graph.targets import Layers
from ace_ray.running import Batches, first_images


def prune(
    model: nn.Module,
    batches: Batches,
    *,
    ratio: float | None = None,
    budget: Mapping[str, float] | None = None,
    criterion: Criterion = "ace-do",
    layers: Layers = "all",
    refit: bool | None = None,
    distill: bool | int = False,
    seed: int = 0,
    threshold: float = 2.0,
    timing: Mapping[str, Any] | None = None,
    timings: MutableMapping[str, float] | None = None,
) -> nn.Module:
    """A smaller copy of `model`, which is left untouched.

    The copy has no wrapper, masks or weight norm. A `PruningWarning` says when layers that cannot
    be cut leave it well short of `ratio`.

    Args:
        batches: Images to calibrate on, such as a DataLoader. Each batch is `(images, labels)`,
            a dict of them, or images alone if the criterion needs no labels.
        ratio: The share of units to remove from each chosen layer.
        budget: Instead of `ratio`, the share to keep: `{"macs": 0.5}`, `{"params": 0.25}` or
            `{"latency": 0.5}`.
        criterion: A name in `names.CRITERIA`, or a function from a layer to its units' scores.
        layers: "all", "dense", "conv" or a list of module names.
        refit: Whether to repair the model by least squares. By default, only for `ace-do`.
        seed: For the `random` criterion, and for a loader that draws from torch's global state.
        threshold: For `ace`, the standard deviations above the mean at which a unit is on.
        distill: Whether, or for how many steps, to train the copy on the original's features.
            It needs no labels, and pays when images are few or unlike those to come.
        timing: For a budget of latency, where to time: `runtime`, `device` and `threads`.
        timings: A dict that keeps those measurements. Pass it again to get the same model.
    """
    timer = None
    if isinstance(budget, Mapping) and "latency" in budget:
        from ace_ray.measuring.relative import RelativeTimer  # all else needs torch alone

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            timer = RelativeTimer(model, first_images(batches), timing or {}, timings)
    return pruning.prune(
        model,
        batches,
        ratio=ratio,
        budget=budget,
        criterion=criterion,
        layers=layers,
        refit=refit,
        distill=distill,
        seed=seed,
        threshold=threshold,
        timer=timer,
        stacklevel=2,
    )
