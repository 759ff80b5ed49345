"""Calibration statistics, counted by one task per shard and added up by one actor.

Ray runs a task again when its worker dies, even after it has reported, so the actor counts each
shard once. It adds them in shard order, so that rounding never depends on who was first. If the
actor dies it restarts empty, and the shards that it lacks are counted again.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.actor import ActorHandle

from ace_ray.pruning.statistics import merge

ROUNDS = 4

Collected = tuple[list[int], Any, set[str]]


@dataclass
class _Tally:
    total: Any = None
    added: int = 0  # shards below this number are in the total
    early: dict[int, Any] = field(default_factory=dict)
    nodes: set[str] = field(default_factory=set)


class Aggregator:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._closed: set[str] = set()

    def add(self, name: str, shard: int, statistics: Any, node: str = "") -> None:
        if name in self._closed or shard < (tally := self._tallies[name]).added:
            return
        tally.early.setdefault(shard, statistics)
        tally.nodes.add(node)
        while tally.added in tally.early:
            part = tally.early.pop(tally.added)
            tally.total = merge(tally.total, part) if tally.added else part
            tally.added += 1

    def collect(self, name: str, shards: int) -> Collected:
        """The shards still missing; if none, also the total and the nodes that counted it."""
        tally = self._tallies[name]
        if missing := [n for n in range(tally.added, shards) if n not in tally.early]:
            return missing, None, set()
        self._closed.add(name)
        del self._tallies[name]
        return [], tally.total, tally.nodes


def start_aggregator() -> ActorHandle:
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Aggregator)
    return actor.remote()


@ray.remote
def _count(count: Callable, shard: Any, number: int, aggregator: ActorHandle, name: str) -> None:
    node = ray.util.get_node_ip_address()
    ray.get(aggregator.add.remote(name, number, count(shard), node))


def gather(
    count: Callable[[Any], Any], shards: Sequence[Any], aggregator: ActorHandle, **resources: float
) -> tuple[Any, set[str]]:
    """The sum of `count` over the shards, and the nodes that it ran on."""
    name = uuid.uuid4().hex
    task = _count.options(scheduling_strategy="SPREAD", **resources)
    missing: Sequence[int] = range(len(shards))
    for _ in range(ROUNDS):
        ray.get([task.remote(count, shards[n], n, aggregator, name) for n in missing])
        collected: ray.ObjectRef[Collected] = aggregator.collect.remote(name, len(shards))
        missing, total, nodes = ray.get(collected)
        if not missing:
            return total, nodes
    raise RuntimeError(f"the actor that adds up calibration statistics died {ROUNDS} times")
