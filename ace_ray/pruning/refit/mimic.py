"""Trains a pruned model to give the original's last feature map, which needs no labels.

Least squares only recombines the units that remain, one layer at a time. Gradient steps also turn
them, and a map says far more of each image than its logits do. The idea is that of Wang et al.,
"Mimic then Replace" (2022).
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.pruning.calibration import fastest_layout, sample
from ace_ray.pruning.graph.calls import Call, Intercept, layers_of
from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.pruning.refit.variations import variations
from ace_ray.pruning.refit.whitening import Change, changes_for
from ace_ray.running import Batches, evaluating, for_model, logits_in, logits_of

STEPS, BATCH = 250, 16
RATE, WARM_UP = 2e-3, 10
MEASURED = 32
"""Views on which the layers are whitened, and the result is checked."""
LOGITS = 0.25
"""The weight of the predictions' divergence, beside the map's relative error."""


class _LastMap(Intercept):
    """Runs layers with their `changes`. Notes the last map, and the layer that comes next."""

    def __init__(self, model: nn.Module, changes: dict[str, Change]) -> None:
        super().__init__(model, self._layer)
        self._changes = changes
        self.map: Tensor | None = None
        self.reader: str | None = None

    def _layer(self, call: Call) -> Tensor:
        self.reader = self.reader or call.name
        if change := self._changes.get(call.name):
            call = replace(call, weight=change.applied_to(call.weight))
        return self._note(call.run())

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._note(function(*args, **kwargs))

    def _note(self, result: Any) -> Any:
        if isinstance(result, Tensor) and result.ndim == 4 and min(result.shape[1:]) > 1:
            self.map, self.reader = result, None
        return result


@dataclass(frozen=True, kw_only=True)
class _Comparison:
    pruned: nn.Module
    original: nn.Module
    unit_map: UnitMap
    keep: Keep

    def error(self, images: Tensor, changes: dict[str, Change]) -> Tensor:
        with torch.no_grad(), _LastMap(self.original, {}) as theirs:
            wanted = logits_of(self.original, images.clone())
        with _LastMap(self.pruned, changes) as ours:
            given = logits_in(self.pruned(images.clone()), len(images))
        error = LOGITS * _divergence(given.float(), wanted.float())
        if ours.map is None or theirs.map is None or theirs.reader is None:
            return error
        stays, target = self.keep[self.unit_map.inputs(theirs.reader)], theirs.map
        if len(stays) % target.shape[1] == 0:  # a dense layer reads each channel at every position
            target = target[:, np.flatnonzero(stays[:: len(stays) // target.shape[1]])]
        return error + _relative(ours.map, target) if ours.map.shape == target.shape else error


def mimic(
    pruned: nn.Module,
    original: nn.Module,
    unit_map: UnitMap,
    keep: Keep,
    batches: Batches,
    steps: int,
    masked: Collection[str] = (),
) -> None:
    """Changes the weights of `pruned`. The other arguments are those of `layerwise.refit`.

    A fifth of the images train nothing, and choose whether all, half or none of the change stays.
    """
    with evaluating(original), evaluating(pruned):
        images = sample(batches)
        layout = fastest_layout(pruned, images)
        random = torch.Generator().manual_seed(0)

        held = len(images) // 5
        judges = images[:held] if held else images

        def draw(count: int, among: Tensor = images[held:]) -> Tensor:
            return for_model(variations(among, count, random), pruned, layout)

        comparison = _Comparison(pruned=pruned, original=original, unit_map=unit_map, keep=keep)
        changes = changes_for(pruned, draw(MEASURED), masked)
        changes.popitem()  # the classifier would learn which classes the few images lack
        deltas = [change.delta for change in changes.values()]
        optimizer = torch.optim.Adam(deltas, RATE, betas=(0.9, 0.99), fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / WARM_UP, 1 - step / steps)
            with torch.enable_grad():
                comparison.error(draw(BATCH), changes).backward()
            optimizer.step()
            optimizer.zero_grad()
        views, learnt = draw(MEASURED, judges), [delta.nan_to_num() for delta in deltas]

        def scale_to(share: float) -> None:
            for delta, whole in zip(deltas, learnt, strict=True):
                delta.copy_(share * whole)

        def error_at(share: float) -> float:
            scale_to(share)
            return float(comparison.error(views, changes))

        if share := min((0, 0.5, 1), key=error_at):
            scale_to(share)
            layers = layers_of(pruned)
            for name, change in changes.items():
                layers[name].weight.copy_(change.applied_to(layers[name].weight))


def _divergence(given: Tensor, wanted: Tensor) -> Tensor:
    if given.ndim != 2 or given.shape[1] == 1:
        return _relative(given, wanted)
    return functional.kl_div(given.log_softmax(1), wanted.softmax(1), reduction="batchmean")


def _relative(given: Tensor, wanted: Tensor) -> Tensor:
    return functional.mse_loss(given.float(), wanted.float()) / (wanted.float().var() + 1e-12)
