"""Structured pruning: `find_targets`, `rank` once, then `remove` for each ratio or budget.

The names load on first use, so that `names` and `statistics` can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ace_ray.pruning.criteria import rank
    from ace_ray.pruning.ranking import Ranking
    from ace_ray.pruning.removal import Pruned, prune, remove
    from ace_ray.pruning.surgery import restore
    from ace_ray.pruning.targets import Targets, find_targets

__all__ = ["Pruned", "Ranking", "Targets", "find_targets", "prune", "rank", "remove", "restore"]

_HOMES = {
    "Pruned": "removal",
    "Ranking": "ranking",
    "Targets": "targets",
    "find_targets": "targets",
    "prune": "removal",
    "rank": "criteria",
    "remove": "removal",
    "restore": "surgery",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
