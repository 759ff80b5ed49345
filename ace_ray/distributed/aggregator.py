"""Calibration statistics, counted shard by shard across the cluster and added up by one actor.

Ray runs a task again when its worker dies, even after it has reported, so the actor counts each
shard once. It adds them in shard order, so that rounding never depends on who was first. If the
actor dies it restarts empty, and the shards that it lacks are counted again.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray.actor import ActorHandle

from ace_ray.pruning.statistics import merge

ROUNDS = 5
WORTH_SECONDS = 8  # of counting, below which a task would spend longer importing torch
PATIENCE_SECONDS = 30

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
    """On the caller's node: on a worker, it would keep that one from being stopped when idle."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Aggregator)
    return actor.options(label_selector=here).remote()


def _count(count: Callable, shards: dict[int, Any], aggregator: ActorHandle, name: str) -> None:
    node = ray.util.get_node_ip_address()
    for number, shard in shards.items():
        ray.get(aggregator.add.remote(name, number, count(shard), node))


@dataclass
class Scattered:
    """Counts over shards, with the help of tasks wherever `needs` are free."""

    aggregator: ActorHandle
    needs: dict[str, float]  # of one task, by Ray's name for the resource
    worth_seconds: float = WORTH_SECONDS
    nodes: set[str] = field(default_factory=set)  # that have counted

    def __call__(self, shards: Iterable[Any]) -> Callable[[Callable[[Any], Any]], Any]:
        return partial(self.gather, shards=list(shards))

    def gather(self, count: Callable[[Any], Any], shards: Sequence[Any]) -> Any:
        """The sum of `count` over the shards. No task is waited on for long, so none deadlocks."""
        name, began = uuid.uuid4().hex, time.monotonic()
        _count(count, {0: shards[0]}, self.aggregator, name)
        seconds = (time.monotonic() - began) * len(shards)
        if seconds >= self.worth_seconds and (helpers := min(self._room(), len(shards) - 1)):
            gpus = self.needs.get("GPU", 0)
            task = ray.remote(
                num_cpus=self.needs["CPU"],
                num_gpus=gpus,
                max_calls=1 if gpus else 0,  # only a process that ends gives back all of a card
                scheduling_strategy="SPREAD",
            )(_count)
            rest = list(enumerate(shards))[1:]
            *theirs, ours = (dict(rest[first :: helpers + 1]) for first in range(helpers + 1))
            tasks = [task.remote(count, share, self.aggregator, name) for share in theirs]
            _count(count, ours, self.aggregator, name)
            for late in ray.wait(tasks, num_returns=len(tasks), timeout=PATIENCE_SECONDS)[1]:
                ray.cancel(late)
        for _ in range(ROUNDS):
            collected: ray.ObjectRef[Collected] = self.aggregator.collect.remote(name, len(shards))
            missing, total, nodes = ray.get(collected)
            if not missing:
                self.nodes |= nodes
                return total
            _count(count, {n: shards[n] for n in missing}, self.aggregator, name)
        raise RuntimeError("the actor that adds up calibration statistics keeps dying")

    def _room(self) -> int:
        free = ray.available_resources()
        return int(min(free.get(name, 0) // need for name, need in self.needs.items() if need))
