"""Torch-Pruning's criteria, computed by Torch-Pruning on the groups that tracing found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ace_ray.pruning.graph.calls import Layer
from ace_ray.pruning.graph.coupling import Group
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.statistics import Gather, Statistics
from ace_ray.running import Batches, evaluating, for_model, images_of, labels_of, logits_of

IMPORTANCES = {
    "group-magnitude": "GroupMagnitudeImportance",
    "taylor": "GroupTaylorImportance",
    "fpgm": "FPGMImportance",
}


def peer_scores(
    criterion: str, model: nn.Module, unit_map: UnitMap, groups: list[Group], gather: Gather
) -> list[Scores]:
    import torch_pruning

    chosen = np.concatenate([group.units for group in groups])
    parameters = dict(model.named_parameters())  # a frozen BatchNorm's weight is none
    slices = {
        (key.removesuffix(".weight"), axis): ids
        for (key, axis), ids in unit_map.slices.items()
        if key.endswith(".weight") and key in parameters and np.isin(ids, chosen).any()
    }
    names = list(dict.fromkeys(name for name, _ in slices))
    gradients = gather(_Gradients(layers=names)) if criterion == "taylor" else {}
    stand_ins = {name: _stand_in(model.get_submodule(name), gradients.get(name)) for name in names}
    importance = getattr(torch_pruning.importance, IMPORTANCES[criterion])(normalizer=None)
    scores = []
    for group in groups:
        theirs = torch_pruning.Group()
        # The first entry sets the length of the result, so it must be a producer.
        for name, axis in sorted(slices, key=lambda key: key != (group.layers[0], 0)):
            ids, module = slices[name, axis], stand_ins[name]
            channels = np.flatnonzero(np.isin(ids, group.units))
            if len(channels) and (handler := _handler(torch_pruning, module, axis)):
                node = torch_pruning.dependency.Node(module, None)
                edge = torch_pruning.dependency.Dependency(handler, handler, node, node)
                theirs.add_dep(edge, channels.tolist())
                theirs[-1].root_idxs = np.searchsorted(group.units, ids[channels]).tolist()
        scores.append(importance(theirs)[: group.cells.size].double().cpu().numpy())
    return scores


def _stand_in(module: nn.Module, gradient: np.ndarray | None) -> nn.Module:
    """The module over the same weight, with a `.grad` of its own: the user's stays untouched."""
    twin = object.__new__(type(module))
    weight = nn.Parameter(module.get_parameter("weight").detach())
    twin.__dict__.update(module.__dict__, _parameters=module._parameters | {"weight": weight})
    if gradient is not None:
        weight.grad = torch.tensor(gradient, dtype=weight.dtype, device=weight.device)
    return twin


def _handler(torch_pruning: Any, module: nn.Module, axis: int) -> Any:
    if isinstance(module, Layer):
        if not isinstance(module, nn.Linear) and module.groups == module.in_channels > 1:
            return torch_pruning.prune_depthwise_conv_out_channels
        kind = "linear" if isinstance(module, nn.Linear) else "conv"
        return getattr(torch_pruning, f"prune_{kind}_{'in' if axis else 'out'}_channels")
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return torch_pruning.prune_batchnorm_out_channels
    return torch_pruning.prune_layernorm_out_channels if isinstance(module, nn.LayerNorm) else None


@dataclass(frozen=True, kw_only=True)
class _Gradients:
    """The gradient of the cross-entropy, summed over images, at the weights of `layers`."""

    layers: list[str]

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        weights = [model.get_parameter(f"{name}.weight") for name in self.layers]
        sums = [torch.zeros_like(weight, dtype=torch.float64) for weight in weights]
        with evaluating(model), torch.enable_grad():
            for weight in weights:
                weight.requires_grad_()
            for batch in batches:
                if not len(images := images_of(batch)):
                    continue
                logits = logits_of(model, for_model(images, model))
                loss = functional.cross_entropy(logits, labels_of(batch, logits), reduction="sum")
                gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
                for total, gradient in zip(sums, gradients, strict=True):
                    total += gradient
        return {name: total.cpu().numpy() for name, total in zip(self.layers, sums, strict=True)}
