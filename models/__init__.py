"""Architectures by name: FiberNet, torchvision's classifiers, or a user's own.

Importing this package does not import torch, so that a sweep file is checked at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from models.errors import ModelError

if TYPE_CHECKING:
    from models.building import architecture, build, skeleton
    from models.weights import Weights, fetch_weights, load_weights, normalisation

__all__ = [
    "ModelError",
    "Weights",
    "architecture",
    "build",
    "fetch_weights",
    "load_weights",
    "normalisation",
    "skeleton",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "building" if name in ("architecture", "build", "skeleton") else "weights"
    return getattr(import_module(f"models.{home}"), name)
