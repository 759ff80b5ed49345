"""Torch-Pruning on its own: its dependency graph, criteria and surgery, at given widths."""

from copy import deepcopy

import torch
import torch_pruning as tp
from torch import Tensor, nn
from torch.nn import functional

CRITERIA = {
    "magnitude": tp.importance.GroupMagnitudeImportance,
    "fpgm": tp.importance.FPGMImportance,
    "taylor": tp.importance.GroupTaylorImportance,
}


def prune_like(
    shape: nn.Module, model: nn.Module, batches: list[tuple[Tensor, Tensor]], criterion: str
) -> nn.Module:
    """`model` pruned to the widths of `shape`, with its BatchNorm statistics recomputed."""
    model = deepcopy(model).eval()
    if criterion == "taylor":
        for images, labels in batches:
            functional.cross_entropy(model(images), labels, reduction="sum").backward()
    graph = tp.DependencyGraph().build_dependency(model, example_inputs=batches[0][0][:2])
    names = {module: name for name, module in model.named_modules()}
    cuts = []
    for group in graph.get_all_groups():
        root = group[0].dep.target.module
        if excess := len(root.weight) - len(shape.get_submodule(names[root]).weight):
            cuts.append((group, CRITERIA[criterion]()(group).argsort()[:excess].tolist()))
    model.zero_grad()
    for group, indices in cuts:
        group.prune(indices)
    for ours, theirs in zip(shape.parameters(), model.parameters(), strict=True):
        if ours.shape != theirs.shape:
            raise AssertionError(f"The widths differ: {ours.shape} and {theirs.shape}")
    _recompute_batchnorm(model, batches)
    return model


def _recompute_batchnorm(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> None:
    """Only BatchNorm is in training mode: dropout would inflate the variances."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None
    with torch.no_grad():
        for images, _ in batches:
            model(images)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
