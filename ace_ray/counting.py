"""Counts that depend on the model alone, and not on the hardware."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ace_ray.running import evaluating, for_model
from ace_ray.unwrapping import plain


def count_params(model: nn.Module) -> int:
    """Frozen parameters count too, and tied ones count once."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_macs(model: nn.Module, example: Tensor) -> int:
    """Multiply-adds per image in convolutions and matrix products. `example` is a batch."""
    model = plain(model)
    with evaluating(model), _unfused_attention(), FlopCounterMode(display=False) as counter:
        model(for_model(example[:1], model))
    return counter.get_total_flops() // 2


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """The counter does not see into the CPU's fused attention kernels."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)
