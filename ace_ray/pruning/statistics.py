"""What a shard of calibration images reports, and how two reports add up. Imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Statistics = dict[Any, Any]
"""Nested dicts whose leaves are numbers, arrays or `Carried`. A missing key counts as zero."""

Collector = Callable[[Any, Any], Statistics]
"""`collector(model, batches)`: picklable, and run once on each shard."""

Gather = Callable[[Collector], Statistics]
"""Runs a collector on every shard, and merges the results."""


@dataclass(frozen=True, kw_only=True)
class Carried:
    """Items that save a second pass over the images, all dropped once they outgrow `limit`.

    Whether they are dropped depends on the total size alone, not on the order of merging.
    """

    items: tuple[Any, ...] = ()
    size: int = 0
    limit: int = 256 * 2**20

    def __add__(self, other: Carried) -> Carried:
        size = self.size + other.size
        items = self.items + other.items if size <= self.limit else ()
        return Carried(items=items, size=size, limit=self.limit)


def merge(a: Any, b: Any) -> Any:
    """The statistics of two shards together. Neither argument is changed."""
    if not isinstance(a, dict):
        return a + b
    return a | {key: merge(a[key], value) if key in a else value for key, value in b.items()}
