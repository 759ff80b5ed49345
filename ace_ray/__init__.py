"""The engine: shards, training, ACE, pruning, measuring and saving.

Names load on first use, so that the parts that need no torch start without it.
"""

from typing import TYPE_CHECKING

from ace_ray import lazy

if TYPE_CHECKING:
    from ace_ray.pruning import prune
    from ace_ray.shipping import load, save

__all__ = ["load", "prune", "save"]
_HOMES = {"prune": "pruning", "load": "shipping", "save": "shipping"}
__getattr__ = lazy.loader(__name__, _HOMES)
