"""How exactly torch computes float32 products, which is a global setting of each backend."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

_backends: Any = torch.backends


def exact_products() -> AbstractContextManager:
    """By default a GPU rounds the operands of a float32 convolution to ten bits."""
    return _set(_backends.cudnn.conv, "ieee")


def quick_products() -> AbstractContextManager:
    """Hands a CPU's matrix products to oneDNN, which may round their operands to bfloat16.

    It does so only where that is quicker. On Zen 5 it does not, yet is twice as fast as MKL.
    """
    return _set(_backends.mkldnn.matmul, "bf16")


@contextmanager
def _set(backend: Any, precision: str) -> Iterator[None]:
    before, backend.fp32_precision = backend.fp32_precision, precision
    try:
        yield
    finally:
        backend.fp32_precision = before
