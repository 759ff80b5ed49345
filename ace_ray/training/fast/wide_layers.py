"""SGD for wide dense layers on a CPU, without ever storing their whole gradient.

A step of VGG-16's head waits on memory: 400 MB of gradient are allocated, written and read back.
That gradient is a product of two thin matrices, so it can be made and used a block at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.training.fast.swapping import swapped_forward
from ace_ray.training.optimizers import FusedOptimizer

WIDE = 1 << 20  # weights, which are also a block that stays in the cache

Factors = dict[Tensor, list[tuple[Tensor, Tensor]]]  # by weight: each call's gradient and input


@contextmanager
def stepped_directly(model: nn.Module, optimizer: FusedOptimizer) -> Iterator[Callable[[], None]]:
    """Yields a function to call between the backward pass and the optimiser's step."""
    factors: Factors = defaultdict(list)
    with ExitStack() as stack:
        for layer in model.modules():
            if _suits(layer, optimizer):
                stack.enter_context(swapped_forward(layer, partial(_forward, layer, factors)))
        yield partial(_update, optimizer, factors)


def _suits(layer: nn.Module, optimizer: FusedOptimizer) -> TypeGuard[nn.Linear]:
    return (
        type(layer) is nn.Linear
        and "momentum_buffer" in optimizer.moments.get(layer.weight, ())
        and not optimizer.scaling
        and layer.weight.is_cpu
        and layer.weight.numel() >= WIDE
        and all(isinstance(p, nn.Parameter) and p.requires_grad for p in (layer.weight, layer.bias))
    )


def _forward(layer: nn.Linear, factors: Factors, input: Tensor) -> Tensor:
    rows = input.reshape(-1, input.shape[-1])
    output = functional.linear(rows, layer.weight.detach(), layer.bias)
    if output.requires_grad:
        output.register_hook(lambda grad: factors[layer.weight].append((grad, rows)))
    return output.view(*input.shape[:-1], -1)


@torch.no_grad()
def _update(optimizer: FusedOptimizer, factors: Factors) -> None:
    recipe = optimizer.recipe
    while factors:
        weight, calls = factors.popitem()
        grads, inputs = (torch.cat(part).to(weight.dtype) for part in zip(*calls, strict=True))
        if weight.grad is not None:  # other code reads the weight too
            weight.grad.addmm_(grads.T, inputs)
            continue
        state = optimizer.moments[weight]
        rows, units = max(WIDE // weight.shape[1], 1), grads.T.contiguous()
        blocks = (whole.split(rows) for whole in (weight, state["momentum_buffer"], units))
        for block, momentum, thin in zip(*blocks, strict=True):
            torch.add(thin @ inputs, momentum, alpha=recipe.momentum, out=momentum)
            if recipe.weight_decay:
                momentum.add_(block, alpha=recipe.weight_decay)
            block.add_(momentum, alpha=-float(optimizer.rate))
