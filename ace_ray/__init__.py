"""The engine: shards, training, ACE, pruning, measuring and saving.

Names load on first use, so that the parts that need no torch start without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ace_ray.pruning import prune
    from ace_ray.shipping import load, save

__all__ = ["load", "prune", "save"]
_HOMES = {"prune": "pruning", "load": "shipping", "save": "shipping"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
