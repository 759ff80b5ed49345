"""Score stages as Ray tasks. A task gives its CPU up while it waits for the counts that it asks
for, where a trial would hold on to it and deadlock."""

import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.actor import ActorHandle

from ace_ray.distributed.aggregator import gather, start_aggregator
from sweeps.execution.ray.resources import Request
from sweeps.execution.ray.trials import Watcher
from sweeps.stages import Score
from sweeps.work import explain, perform
from sweeps.work.context import Context, Gather


def run_scores(
    stages: Sequence[Score], context: Context, request: Request, watcher: Watcher
) -> None:
    aggregator = start_aggregator()
    shared = ray.put(context)
    waiting = list(reversed(stages))
    running: dict[ray.ObjectRef, Score] = {}
    while waiting or running:
        # Each waiting task keeps a process and a model, so no more start than could run.
        while waiting and len(running) < max(
            ray.cluster_resources().get("CPU", 0) // request.cpus, 1
        ):
            stage = waiting.pop()
            task = _score.options(num_cpus=request.cpus)
            running[task.remote(stage, shared, _Scatter(aggregator, request))] = stage
            watcher.started(stage)
        (done,), _ = ray.wait(list(running))
        try:
            failure = ray.get(done)
        except ray.exceptions.RayError as error:
            failure = explain(error)
        watcher.ended(running.pop(done), failure)
    ray.kill(aggregator)


@dataclass
class _Scatter:
    aggregator: ActorHandle
    request: Request
    nodes: set[str] = field(default_factory=set)

    def __call__(self, shards: Iterable[Any]) -> Gather:
        stored = [ray.put(shard) for shard in shards]

        def add_up(count: Any) -> Any:
            needs = {"num_cpus": self.request.cpus, "num_gpus": self.request.gpus}
            total, nodes = gather(count, stored, self.aggregator, **needs)
            self.nodes |= nodes
            return total

        return add_up


@ray.remote
def _score(stage: Score, context: Context, scatter: _Scatter) -> str | None:
    try:
        perform(stage, replace(context, scatter=scatter))
    except Exception as error:
        traceback.print_exc()
        return explain(error)
    return None
