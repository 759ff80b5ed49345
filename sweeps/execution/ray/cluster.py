"""A running Ray, as the runner sees it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import ray

from ace_ray.distributed.aggregator import start_aggregator
from ace_ray.distributed.datasets import Streamed
from sweeps import machine
from sweeps.errors import SweepError, explain
from sweeps.execution.ray.resources import Request, await_workers, request
from sweeps.execution.ray.trials import Order, Watcher, cause_of, run_trials
from sweeps.planning.state import Job, SweepState
from sweeps.spec.schema import Resources
from sweeps.spec.timing import TimingSettings
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, OpenTable
from sweeps.stages.shards import Part, TableStage, shard_file
from sweeps.store.keys import within
from sweeps.store.store import Store

SHARED_SHARE = 0.4  # of the smallest object store; tables beyond it are streamed


class Cluster:
    def __init__(self, state: SweepState, scratch: Path, say: Callable[[str], None]) -> None:
        self._state, self._scratch, self._store = state, scratch, state.store
        self._tables: dict[str, ray.ObjectRef] = {}
        self._rows: dict[tuple[int, str], ray.ObjectRef] = {}
        self._requests: dict[int, Request] = {}  # by the size of a cohort
        await_workers(state.spec.resources, say)
        stores = [node["Resources"].get("object_store_memory", math.inf) for node in ray.nodes()]
        self._room = SHARED_SHARE * min(stores)
        request(state.spec.resources, 1)  # one that can never be met is refused before any work

    def perform(self, stage: Stage, ready: Sequence[Stage]) -> None:
        """In the driver. A fault here, such as an image that cannot be read, ends the sweep."""
        catalogue = self._state.data.catalogue
        with _unwrapped():
            stage.perform(Context(store=self._store, catalogue=catalogue, companions=tuple(ready)))

    def try_out(self, watcher: Watcher) -> None:
        """Runs trials for as long as the watcher has any that are ready."""
        run_trials(self._order, self._scratch, watcher)

    def timing_hardware(self) -> str:
        return self._timed_on

    def time(self, stage: Stage) -> str | None:
        timing = self._state.spec.timing
        try:
            ray.get(self._on_a_gpu(_time).remote(stage, timing, self._timed_on, self._store))
        except ray.exceptions.RayError as error:
            return explain(cause_of(error))
        return None

    @cached_property
    def _timed_on(self) -> str:
        return ray.get(self._on_a_gpu(machine.timing_hardware).remote(self._state.spec.timing))

    @cached_property
    def _aggregator(self) -> ray.actor.ActorHandle:
        return start_aggregator()

    def _on_a_gpu(self, function: Callable) -> Any:
        asked = request(Resources(cpus=self._state.spec.timing.threads, gpus=1), 1)
        return ray.remote(num_cpus=asked.cpus, num_gpus=1, max_calls=0)(function)

    def _order(self, job: Job) -> Order:
        """Tables and rows go into the object store once, however many trials read them."""
        readers = [reader for stage in job for reader in stage.readers]
        parts = {(part.side, part.name): part for each in readers for part in within(each, Part)}
        for name in parts.keys() - self._rows.keys():
            self._rows[name] = ray.put(self._state.data.rows(parts[name]))
        tables = {n.key: n for each in readers for n in each.needs if isinstance(n, TableStage)}
        for key in sorted(tables.keys() - self._tables.keys()):
            self._tables[key] = ray.put(self._open(tables[key]))
        if (cohort := self._state.cohort_size(job[0])) not in self._requests:
            self._requests[cohort] = request(self._state.spec.resources, cohort)
        return Order(
            job=job,
            store=self._store,
            request=self._requests[cohort],
            tables={key: self._tables[key] for key in tables},
            rows={name: self._rows[name] for name in parts},
            aggregator=self._aggregator if job[0].SCATTERS else None,
        )

    def _open(self, stage: TableStage) -> OpenTable:
        facts, files = stage.result(self._store), self._store[stage].files
        names = [shard_file(number) for number in range(facts.shards)]
        loaders = [self._store.loader(stage, name) for name in names]
        shards: Any = Streamed(loaders=loaders, shape=facts.shape, dtype=facts.dtype)
        if (size := sum(files[name]["size"] for name in names)) <= self._room:
            with _unwrapped():
                shards = shards.shared()
            self._room -= size
        row_bytes = math.prod(facts.shape) * np.dtype(facts.dtype).itemsize
        return OpenTable(shards=shards, row_bytes=row_bytes)


def _time(stage: Stage, timing: TimingSettings, hardware: str, store: Store) -> None:
    if (found := machine.timing_hardware(timing)) != hardware:
        raise SweepError(f"models are timed on {hardware}, but this node has {found}")
    stage.perform(Context(store=store, wants_gpu=True))


@contextmanager
def _unwrapped() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise cause_of(error) from None
