"""The least-squares update of one layer's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ace_ray.errors import InputError
from ace_ray.pruning.graph.calls import Call
from ace_ray.pruning.refit.regression import regress, regress_masked

MOST_STRETCH = 2.0


@dataclass(frozen=True, kw_only=True)
class Samples:
    """One row for each sampled position, with those of an image together."""

    inputs: Tensor
    given: Tensor
    """The pruned layer's output."""
    wanted: Tensor
    """The original layer's output, in the original model."""
    drift: Tensor
    """What the shortcut that the output is added to has lost, if there is one."""
    per_image: int


def fit_layer(call: Call, norm: _BatchNorm | None, rows: Samples, *, masked: bool) -> None:
    """Updates the layer's weights, and its bias or else the mean of the `norm` that follows it."""
    if call.axis != 1:
        norm = None  # it normalises positions, not this layer's units
    gain = _gain(norm, rows.wanted)
    errors = (rows.wanted - rows.given) * gain + rows.drift
    if not (rows.inputs.sum() + errors.sum()).isfinite():
        raise InputError(f"{call.name} meets NaN or inf, from the weights or the images.")
    has_offset = call.bias is not None or norm is not None
    centre, shift = rows.inputs.mean(0) * has_offset, errors.mean(0) * has_offset
    inputs = _by_group(rows.inputs.sub_(centre), call)
    change = _change(call, inputs, _by_group(errors - shift, call), rows.per_image, masked)

    def through_change(patches: Tensor) -> Tensor:
        return (patches @ change).transpose(0, 1).flatten(1)

    offset = (shift - through_change(_by_group(centre[None], call))[0]) / gain
    weight = call.weight.flatten(1) + change.mT.flatten(0, 1) / gain[:, None]
    bias = torch.zeros_like(offset) if call.bias is None else call.bias.float()
    if norm is not None:
        # A fit shrinks towards the mean, and over many layers the signal would fade.
        fitted = rows.given + (through_change(inputs) + shift) / gain
        spreads = (side.std(0, correction=0) + 1e-12 for side in (rows.wanted, fitted))
        stretch = torch.div(*spreads).clamp(1 / MOST_STRETCH, MOST_STRETCH)
        weight *= stretch[:, None]
        offset += (stretch - 1) * (bias + offset - fitted.mean(0))
    call.weight.copy_(weight.view(call.weight.shape))
    if call.bias is not None:
        call.bias.add_(offset)
    elif norm is not None and norm.running_mean is not None:
        norm.running_mean.sub_(offset)


def _by_group(rows: Tensor, call: Call) -> Tensor:
    return rows.view(len(rows), call.groups, -1).transpose(0, 1)


def _change(call: Call, inputs: Tensor, errors: Tensor, per_image: int, masked: bool) -> Tensor:
    """Of shape (groups, inputs, outputs). A fifth of the images decide how far to trust the fit."""
    change = inputs.new_zeros(call.groups, inputs.shape[-1], errors.shape[-1])
    live = inputs.any(1).any(0)
    if live.any():
        held_out = inputs.shape[1] // per_image // 5 * per_image
        problem = inputs if live.all() else inputs[..., live], errors, held_out
        if masked:
            free = call.weight.flatten(1)[:, live].unflatten(0, (call.groups, -1)).mT != 0
            change[:, live] = regress_masked(*problem, free)
        else:
            change[:, live] = regress(*problem)
    return change


def _gain(norm: _BatchNorm | None, outputs: Tensor) -> Tensor:
    """What the BatchNorm multiplies each output by, kept away from zero so that it can divide."""
    ones = torch.ones_like(outputs[0])
    if norm is None or norm.running_var is None:
        return ones
    gamma = norm.weight.float() if norm.affine else ones
    floor = 0.1 * gamma.square().mean().sqrt() + 1e-6
    deviation = (norm.running_var.float() + norm.eps).sqrt()
    return gamma.abs().maximum(floor).copysign(gamma) / deviation
