"""MobileNets and their kin on an x86 CPU, steered clear of the gradients that have no fast kernel.

oneDNN differentiates a depthwise filter quickly only up to three columns wide, and in bfloat16 it
has no strided gradient for the input. Its fallbacks are ten to a hundred times slower.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

STRIP = 3  # columns of a filter

Pair = tuple[int, int]


def is_depthwise(conv: nn.Conv2d) -> bool:
    """Whether `QuickDepthwise` takes it."""
    one_each = 1 < conv.groups == conv.in_channels == conv.out_channels
    return one_each and conv.dilation == (1, 1) and not isinstance(conv.padding, str)


class QuickDepthwise(TorchFunctionMode):
    """Swaps calls and not layers, so that it also meets those that a model makes by itself."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d:
            match args:
                case maps, weight, bias, (_, _) as stride, (_, _) as padding, (1, 1), groups if (
                    maps.ndim == 4 and 1 < groups == len(weight) == maps.shape[1]
                ):
                    if maps.requires_grad or weight.requires_grad:
                        return _convolved(maps, weight, bias, stride, padding)
        elif func is Tensor.mean and args[1:] == ((2, 3),) and kwargs == {"keepdim": True}:
            return _average(args[0])
        elif func is functional.adaptive_avg_pool2d and args[1:] in ((1,), ((1, 1),)):
            return _average(args[0]) if args[0].ndim == 4 else func(*args)
        return func(*args, **kwargs or {})


def _average(maps: Tensor) -> Tensor:
    """A mean's gradient is written out in NCHW, after every squeeze-and-excite. A sum's is not."""
    return maps.sum((2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3])


def _convolved(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
) -> Tensor:
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
    output = _Depthwise.apply(maps.to(dtype), weight.to(dtype), stride, padding)
    return output if bias is None else output + bias.to(dtype)[:, None, None]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Pair, padding: Pair) -> Tensor:
        ctx.geometry = stride, padding
        ctx.save_for_backward(maps, weight)
        return functional.conv2d(maps, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        given: Any = _channels_last(grad), *ctx.saved_tensors, *ctx.geometry
        of_maps = _maps_gradient(*given) if ctx.needs_input_grad[0] else None
        return of_maps, _weight_gradient(*given) if ctx.needs_input_grad[1] else None, None, None


def _maps_gradient(
    grad: Tensor, maps: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    if max(stride) > 1:
        grad, weight = grad.float(), weight.float()
        maps = torch.empty_like(maps, dtype=torch.float32)  # only its shape is read
    return _gradient(0, grad, maps, weight, stride, padding)


def _weight_gradient(
    grad: Tensor, maps: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    width = weight.shape[3]
    if width <= STRIP:
        return _gradient(1, grad, maps, weight, stride, padding)
    top, left = padding
    reach = (grad.shape[3] - 1) * stride[1] + STRIP
    strip, whole = weight[..., :STRIP].contiguous(), torch.empty_like(weight)
    padded = functional.pad(maps, (left, left, top, top))
    for first in (*range(0, width - STRIP, STRIP), width - STRIP):
        seen = _channels_last(padded[..., first : first + reach])
        whole[..., first : first + STRIP] = _gradient(1, grad, seen, strip, stride, (0, 0))
    return whole


def _gradient(
    which: int, grad: Tensor, maps: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    """Of the maps (0) or the weight (1). `torch.nn.grad` would lose the channels-last layout."""
    wanted = [which == 0, which == 1, False]
    return torch.ops.aten.convolution_backward(
        grad, maps, weight, None, stride, padding, (1, 1), False, (0, 0), len(weight), wanted
    )[which]


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)
