"""A model as training leaves it, made plain: ordinary layers with stored weights, under their
own names.

Wrappers rename every key of the state dict. Masks and weight norm compute the weight at each
call, so it can be neither cut nor refitted. Those and stored activations also break `deepcopy`.
"""

import sys
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode

from ace_ray.errors import InputError

WRAPPER_NAMES = ("module", "_orig_mod")
"""What DataParallel and torch.compile call the model inside them."""

_WEIGHT_HOOKS = (prune.BasePruningMethod, WeightNorm, SpectralNorm)


class _Detaching(TorchFunctionMode):
    """`deepcopy` refuses a tensor that autograd made, wherever in the model it is kept."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def copy_of(model: nn.Module) -> nn.Module:
    """`deepcopy`, for a model that may hold activations."""
    try:
        with _Detaching():
            return deepcopy(model)
    except Exception as error:
        raise InputError(f"The model holds something that cannot be copied: {error}") from error


def plain_copy(model: nn.Module) -> nn.Module:
    """A copy that computes the same, with no wrapper and with every weight stored as it is used."""
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    model = copy_of(_inside(model))
    for module in list(model.modules()):
        for name, child in module._modules.items():
            module._modules[name] = None if child is None else _inside(child)
        if _compiled_forward(module):
            del module.forward  # it is bound to the original
        _store_weights(module)
    return model


def plain(model: nn.Module) -> nn.Module:
    """`plain_copy`, for reading only: a model that is plain already is not copied."""
    model = _inside(model)
    return model if isinstance(model, nn.Module) and _is_plain(model) else plain_copy(model)


def _is_plain(model: nn.Module) -> bool:
    return not any(
        _inside(module) is not module
        or module._compiled_call_impl is not None
        or _compiled_forward(module)
        or parametrize.is_parametrized(module)
        or any(isinstance(hook, _WEIGHT_HOOKS) for hook in module._forward_pre_hooks.values())
        for module in model.modules()
    )


def _inside(module: nn.Module) -> nn.Module:
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return _inside(module.module)
    # Importing the compiler takes a second, and nothing is compiled without it.
    compiler = sys.modules.get("torch._dynamo.eval_frame")
    if compiler and isinstance(module, compiler.OptimizedModule):
        return _inside(module._orig_mod)
    return module


def _compiled_forward(module: nn.Module) -> bool:
    return hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")


def _store_weights(module: nn.Module) -> None:
    frozen = not any(parameter.requires_grad for parameter in module.parameters())
    before = set(module._parameters)
    for hook in list(module._forward_pre_hooks.values()):
        if isinstance(hook, prune.BasePruningMethod):
            prune.remove(module, hook._tensor_name)
        elif isinstance(hook, WeightNorm):
            nn.utils.remove_weight_norm(module, hook.name)
        elif isinstance(hook, SpectralNorm):
            nn.utils.remove_spectral_norm(module, hook.name)
    if parametrize.is_parametrized(module):
        # Not `remove_parametrizations`: it edits a class that a copy shares with its original.
        with torch.no_grad():
            chains: Any = module.parametrizations
            values = {name: chain.eval()() for name, chain in chains.items()}
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, value in values.items():
            module.register_parameter(name, nn.Parameter(value))
    for name in set(module._parameters) - before:
        module.get_parameter(name).requires_grad_(not frozen)
        # They translate the keys of the weight's former parts.
        module._load_state_dict_pre_hooks.clear()
