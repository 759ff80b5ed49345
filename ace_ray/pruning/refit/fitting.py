"""The least-squares update of one layer's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ace_ray.errors import InputError
from ace_ray.pruning.graph.calls import Call
from ace_ray.pruning.refit.regression import regress, regress_masked

MOST_STRETCH = 2.0
SPREAD_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Samples:
    """One row for each sampled position, with those of an image together."""

    inputs: Tensor
    wanted: Tensor
    """The original layer's output, in the original model."""
    drift: Tensor | None = None
    """What the shortcut that the output is added to has lost, if there is one."""
    per_image: int

    @property
    def held_out(self) -> int:
        """The rows of a fifth of the images decide how far to trust a fit."""
        return len(self.inputs) // self.per_image // 5 * self.per_image


def fit_channels(call: Call, original: Tensor, stays: Tensor, rows: Samples) -> None:
    """Gives the layer the `original` weights, on an estimate of the channels that they read.

    `rows` has the channels that the layer now gets and those that it got, of which `stays` masks
    the former. One map between them serves every tap, so it takes few images and little algebra.
    """
    _check_finite(call, rows)
    rows.wanted[:, stays] -= rows.inputs
    mixture = regress(rows.inputs[None], rows.wanted[None], rows.held_out)[0]
    call.weight.add_(torch.einsum("oc...,kc->ok...", original.float(), mixture))


def fit_layer(
    call: Call, norm: _BatchNorm | None, rows: Samples, *, masked: bool, weights: bool = True
) -> None:
    """Updates the layer's weights, and its bias or else the mean of the `norm` that follows it.

    Without `weights`, only each output's mean and spread are corrected.
    """
    _check_finite(call, rows)
    if call.axis != 1:
        norm = None  # it normalises positions, not this layer's units
    gain, weight = _gain(norm, rows.wanted), call.weight.flatten(1).float()
    bias = torch.zeros_like(gain) if call.bias is None else call.bias.float()

    def through(matrix: Tensor, patches: Tensor) -> Tensor:
        grouped = _by_group(patches, call) @ matrix.unflatten(0, (call.groups, -1)).mT
        return grouped.transpose(0, 1).flatten(1)

    errors = torch.sub(rows.wanted, through(weight, rows.inputs)).sub_(bias).mul_(gain)
    if rows.drift is not None:
        errors += rows.drift
    has_offset = call.bias is not None or norm is not None
    centre, shift = rows.inputs.mean(0, True) * has_offset, errors.mean(0) * has_offset
    mean = through(weight, centre)[0] + bias + shift / gain
    inputs = rows.inputs.sub_(centre)
    if weights:
        problem = _by_group(inputs, call), _by_group(errors.sub_(shift), call), rows.held_out
        weight = weight + _change(call, *problem, masked).mT.flatten(0, 1) / gain[:, None]
    if norm is not None:
        # A fit shrinks towards the mean, and over many layers the signal would fade.
        some = slice(None, None, -(-len(inputs) // SPREAD_ROWS))
        spreads = map(_spread, (rows.wanted[some], through(weight, inputs[some])))
        weight = weight * torch.div(*spreads).clamp(1 / MOST_STRETCH, MOST_STRETCH)[:, None]
    offset = mean - through(weight, centre)[0] - bias
    call.weight.copy_(weight.view(call.weight.shape))
    if call.bias is not None:
        call.bias.add_(offset)
    elif norm is not None and norm.running_mean is not None:
        norm.running_mean.sub_(offset)


def _check_finite(call: Call, rows: Samples) -> None:
    if not (rows.inputs.sum() + rows.wanted.sum()).isfinite():
        raise InputError(f"{call.name} meets NaN or inf, from the weights or the images.")


def _spread(rows: Tensor) -> Tensor:
    """Several times as fast as `std` along this axis."""
    return (rows - rows.mean(0)).square_().mean(0).sqrt() + 1e-12


def _by_group(rows: Tensor, call: Call) -> Tensor:
    return rows.view(len(rows), call.groups, -1).transpose(0, 1)


def _change(call: Call, inputs: Tensor, errors: Tensor, held_out: int, masked: bool) -> Tensor:
    """Of shape (groups, inputs, outputs)."""
    change = inputs.new_zeros(call.groups, inputs.shape[-1], errors.shape[-1])
    live = ((inputs.amax(1) > 0) | (inputs.amin(1) < 0)).any(0)
    if live.any():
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
