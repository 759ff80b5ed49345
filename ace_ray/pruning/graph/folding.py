"""Turns a layer that computes its weight at each call, as by standardising it, into a plain one."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ace_ray.pruning.graph import operations
from ace_ray.pruning.graph.calls import Layer, layers_of, operation_name
from ace_ray.running import agree
from ace_ray.unwrapping import copy_of, plain_copy

MARKER = "weight_is_folded"
"""A buffer, so that a state dict alone says which layers were changed."""


def fold(layer: Any) -> None:
    """Leaves `layer` with its weight, its bias and the forward of torch's own class."""
    kinds = [kind for kind in get_args(Layer) if isinstance(layer, kind)]
    if not kinds:
        raise TypeError(f"{type(layer).__name__} is no convolution or dense layer.")
    layer.__class__ = kinds[0]
    for name in {*layer._parameters, *layer._buffers, *layer._modules} - {"weight", "bias"}:
        delattr(layer, name)
    layer.register_buffer(MARKER, torch.ones((), dtype=torch.int64, device=layer.weight.device))


def fold_weights(model: nn.Module, example: Tensor, names: Collection[str]) -> list[str]:
    """Folds those of the named layers that then compute the same. Changes `model`."""
    inputs: dict[nn.Module, Tensor] = {}
    layers = {name: model.get_submodule(name) for name in names}
    hooks = [
        layer.register_forward_pre_hook(lambda m, args: inputs.update((m, x) for x in args[:1]))
        for layer in layers.values()
    ]
    model(example.clone())
    for hook in hooks:
        hook.remove()
    folded = []
    for name, layer in layers.items():
        # A layer that needs more than its input stays as it is, and is listed as skipped.
        with suppress(Exception):
            with _LastWeight() as seen:
                layer(inputs[layer])
            twin: Any = copy_of(layer)
            fold(twin)
            twin.weight.copy_(seen.weight)
            other = torch.randn_like(inputs[layer])
            if agree(layer(other), twin(other), 1e-4):
                fold(layer)
                layer.load_state_dict(twin.state_dict())
                folded.append(name)
    return folded


@dataclass(frozen=True)
class Replica:
    weights: dict[str, Tensor]
    """Those of the folded layers."""

    @classmethod
    def of(cls, model: nn.Module) -> Replica:
        layers = layers_of(model).items()
        return cls({name: m.weight.detach().cpu() for name, m in layers if hasattr(m, MARKER)})

    def __call__(self, model: nn.Module) -> nn.Module:
        model = plain_copy(model)
        layers = layers_of(model)
        for name, weight in self.weights.items():
            fold(layers[name])
            layers[name].weight.detach().copy_(weight)
        return model


class _LastWeight(TorchFunctionMode):
    weight: Tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation_name(func) in {*operations.CONVOLUTIONS, "linear"}:
            self.weight = args[1] if len(args) > 1 else kwargs["weight"]
        return func(*args, **kwargs or {})
