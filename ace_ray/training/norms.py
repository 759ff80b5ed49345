"""BatchNorm statistics that are right after a short training too.

They start at mean 0 and variance 1, and a running average takes long to forget that: MobileNets
and EfficientNets score chance after fifty steps, however well they have learnt.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import nn

USUAL_MOMENTUM = 0.1


@contextmanager
def catching_up(model: nn.Module) -> Iterator[Callable[[int], None]]:
    """Yields a function that sets each layer's momentum for a step, counted from 1."""
    norms = [
        (norm, norm.momentum, bool((norm.running_var == 1).all()))
        for norm in model.modules()
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d)
        and norm.momentum
        and norm.running_var is not None
    ]

    def prepare(step: int) -> None:
        # A slow layer averages over no more than a tenth of the steps so far.
        least = min(USUAL_MOMENTUM, 10 / step)
        for norm, momentum, untrained in norms:
            norm.momentum = max(momentum, least, 1 / step if untrained else 0)

    try:
        yield prepare
    finally:
        for norm, momentum, _ in norms:
            norm.momentum = momentum
