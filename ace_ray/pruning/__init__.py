"""Structured pruning: `find_targets`, `rank` once, then `remove` for each ratio or budget.

The names load on first use, so that `names` and `statistics` can be imported without torch.
"""

from typing import TYPE_CHECKING

from ace_ray import lazy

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
__getattr__ = lazy.loader(__name__, _HOMES)
