"""Cuts units out of a model's tensors, and rebuilds a cut model from its state dict."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.graph import folding, indexing, widths
from ace_ray.pruning.graph.units import UnitMap, stored_tensors
from ace_ray.unwrapping import WRAPPER_NAMES, copy_of, plain

Keep = NDArray[np.bool_]
"""For each unit of a map, whether it stays."""


def cut(model: nn.Module, unit_map: UnitMap, keep: Keep) -> nn.Module:
    """A copy of the traced `model` with only the units to `keep`."""
    model = copy_of(model)
    tensors = stored_tensors(model)
    # A grouped weight is cut on axis 1 while it still has all of its rows.
    for (key, axis), ids in sorted(unit_map.slices.items(), key=lambda item: -item[0][1]):
        if not keep[ids].all():
            tensors[key].data = _take(tensors[key].data, axis, keep[ids])
            _persist(model, key)
    for key, ids in unit_map.selections.items():
        stays = torch.from_numpy(keep[ids]).to(tensors[key].device)
        index = tensors[key]
        tensors[key].data = (stays.cumsum(0) - 1)[index[stays[index]]]
        _persist(model, key)
    for attribute, ids in unit_map.widths.items():
        if not keep[ids].all():
            widths.set_width(model, attribute, int(keep[ids].sum()))
    _update_widths(model)
    return model


def restore(skeleton: nn.Module, state_dict: Mapping[str, Tensor]) -> nn.Module:
    """Reshapes a freshly built architecture to a pruned model's `state_dict`, and loads it.

    Use the returned module: `skeleton` is consumed.
    """
    if not isinstance(skeleton, nn.Module) or not skeleton.state_dict().keys() <= state_dict.keys():
        skeleton = plain(skeleton)
        state_dict = _unwrapped(state_dict, skeleton)
    try:
        skeleton = _rebuilt(skeleton, state_dict)
        for key, tensor in skeleton.state_dict(keep_vars=True).items():
            if key in state_dict and tensor.shape != state_dict[key].shape:
                tensor.grad, tensor.data = None, tensor.new_empty(state_dict[key].shape)
        _update_widths(skeleton)
        skeleton.load_state_dict(state_dict)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"These weights belong to another architecture. {error}") from error
    return skeleton


def _rebuilt(skeleton: nn.Module, state_dict: Mapping[str, Tensor]) -> nn.Module:
    """Repeats the changes of structure that the keys which `skeleton` lacks stand for."""
    present = skeleton.state_dict().keys()
    device = next(skeleton.parameters(), torch.empty(0)).device
    lookups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in state_dict.items():
        owner, _, name = key.rpartition(".")
        if name.startswith(widths.PREFIX):
            module, value = skeleton.get_submodule(owner), tensor.to(device, copy=True)
            widths.store_width(module, name.removeprefix(widths.PREFIX), value)
        elif key in present:
            continue
        elif name.startswith(indexing.PREFIX):
            lookups[owner][name.removeprefix(indexing.PREFIX)] = tensor.to(device, copy=True)
        elif name == folding.MARKER:
            folding.fold(skeleton.get_submodule(owner))
        else:
            _persist(skeleton, key)
    for owner, indices in lookups.items():
        skeleton = indexing.rewrite(skeleton, owner, indices)
    return skeleton


def _unwrapped(state_dict: Mapping[str, Tensor], skeleton: nn.Module) -> Mapping[str, Tensor]:
    """Without the prefixes of wrappers that the skeleton does not have."""
    for name in WRAPPER_NAMES:
        prefixed = state_dict and all(key.startswith(f"{name}.") for key in state_dict)
        if prefixed and not hasattr(skeleton, name):
            inner = {key.partition(".")[2]: tensor for key, tensor in state_dict.items()}
            return _unwrapped(inner, skeleton)
    return state_dict


def _persist(model: nn.Module, key: str) -> None:
    """A buffer that was cut must be saved, since the architecture's own no longer fits."""
    owner, _, name = key.rpartition(".")
    model.get_submodule(owner)._non_persistent_buffers_set.discard(name)


def _take(tensor: Tensor, axis: int, stays: Keep) -> Tensor:
    """`stays` is longer than the axis for the inputs of a grouped convolution."""
    masks = torch.from_numpy(stays).to(tensor.device).view(-1, tensor.shape[axis])
    parts = zip(tensor.chunk(len(masks)), masks, strict=True)
    return torch.cat([part.index_select(axis, mask.nonzero()[:, 0]) for part, mask in parts])


def _update_widths(model: nn.Module) -> None:
    """Makes each module's attributes agree with its tensors."""
    for module in model.modules():
        match module:
            case nn.Linear():
                module.out_features, module.in_features = module.weight.shape
            case nn.Conv1d() | nn.Conv2d() | nn.Conv3d():
                outputs, inputs = module.weight.shape[:2]
                if module.groups == module.in_channels > 1:
                    module.groups = max(1, outputs * module.groups // module.out_channels)
                module.out_channels, module.in_channels = outputs, inputs * module.groups
            case nn.modules.batchnorm._NormBase():
                per_channel = module.weight if module.affine else module.running_mean
                if per_channel is not None:
                    module.num_features = len(per_channel)
            case nn.GroupNorm(affine=True):
                module.num_channels = len(module.weight)
            case nn.LayerNorm(elementwise_affine=True):
                module.normalized_shape = tuple(module.weight.shape)
            case nn.PReLU():
                module.num_parameters = len(module.weight)
