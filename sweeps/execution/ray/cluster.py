"""A running Ray, as the runner sees it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import ray

from ace_ray.distributed.aggregator import start_aggregator
from ace_ray.distributed.datasets import Streamed
from ace_ray.shards import Shards, Stored
from sweeps.execution.ray.crashes import Crashes
from sweeps.execution.ray.packing import Packer, smallest_card
from sweeps.execution.ray.resources import Request, await_workers, request
from sweeps.execution.ray.timing import CardTimer
from sweeps.execution.ray.trials import Watcher, run_trials
from sweeps.execution.ray.worker import Order, cause_of
from sweeps.planning.state import Job, SweepState
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, OpenTable
from sweeps.stages.shards import Part, TableStage, shard_file
from sweeps.store.keys import within

SHARED_SHARE = 0.4  # of the smallest object store; tables beyond it are streamed
SHARED_BYTES_A_CPU = 640 << 20  # few trials at once save little by sharing


class Cluster:
    def __init__(self, state: SweepState, scratch: Path, say: Callable[[str], None]) -> None:
        self._state, self._scratch, self._store = state, scratch, state.store
        self.crashes = Crashes()
        self._timer = CardTimer(state.spec.timing, state.store)
        self._tables: dict[str, ray.ObjectRef] = {}  # by attempt, since one may be made again
        self._rows: dict[tuple[int, str], ray.ObjectRef] = {}
        self._requests: dict[int, Request] = {}  # by the size of a cohort
        await_workers(state.spec.resources, say)
        self._room = min(_room_on(node["Resources"]) for node in ray.nodes())
        request(state.spec.resources, 1)  # one that can never be met is refused before any work

    def perform(self, stage: Stage, ready: Sequence[Stage]) -> None:
        """In the driver. A fault here, such as an image that cannot be read, ends the sweep."""
        catalogue = self._state.data.catalogue
        with _unwrapped():
            stage.perform(Context(store=self._store, catalogue=catalogue, companions=tuple(ready)))

    def try_out(self, watcher: Watcher) -> None:
        """Runs trials for as long as the watcher has any that are ready."""
        self._timer.release()
        run_trials(self, self._scratch, watcher)

    def timing_hardware(self) -> str:
        return self._timer.hardware

    def time(self, stage: Stage) -> str | None:
        return self._timer.time(stage)

    def enlarge(self, stage: Stage, share: float) -> bool:
        """For a stage that ran out of a card's memory: whether it will get more of the card."""
        return self._state.spec.resources.gpus is None and self._packer.ran_out(stage, share)

    @cached_property
    def _packer(self) -> Packer:
        return Packer(smallest_card())

    @cached_property
    def _aggregator(self) -> ray.actor.ActorHandle:
        return start_aggregator()

    def order(self, job: Job) -> Order:
        """Tables and rows go into the object store once, however many trials read them."""
        readers = [reader for stage in job for reader in stage.readers]
        parts = {(part.side, part.name): part for each in readers for part in within(each, Part)}
        for name in parts.keys() - self._rows.keys():
            self._rows[name] = ray.put(self._state.data.rows(parts[name]))
        tables = {n.key: n for each in readers for n in each.needs if isinstance(n, TableStage)}
        made = {key: self._store[table].attempt for key, table in sorted(tables.items())}
        for key, attempt in made.items():
            if attempt not in self._tables:
                self._tables[attempt] = ray.put(self._open(tables[key]))
        return Order(
            job=job,
            store=self._store,
            request=self._request(job),
            tables={key: self._tables[attempt] for key, attempt in made.items()},
            rows={name: self._rows[name] for name in parts},
            aggregator=self._aggregator if job[0].SCATTERS else None,
        )

    def _request(self, job: Job) -> Request:
        asked = self._state.spec.resources
        if (cohort := self._state.cohort_size(job[0])) not in self._requests:
            self._requests[cohort] = request(asked, cohort)
        least = self._requests[cohort]
        return (
            self._packer.sized(least, job) if asked.gpus is None and 0 < least.gpus < 1 else least
        )

    def _open(self, stage: TableStage) -> OpenTable:
        facts, files = stage.result(self._store), self._store[stage].files
        names = [shard_file(number) for number in range(facts.shards)]
        loaders = [self._store.loader(stage, name) for name in names]
        stored = Stored(loaders=loaders, shape=facts.shape, dtype=facts.dtype)
        streamed = Streamed(**vars(stored))
        # From a folder, reading tasks would only add two copies and a process each.
        shards: Shards = stored if self._store.local else streamed
        if (size := sum(files[name]["size"] for name in names)) <= self._room:
            with _unwrapped():
                shards = streamed.shared()
            self._room -= size
        row_bytes = math.prod(facts.shape) * np.dtype(facts.dtype).itemsize
        return OpenTable(shards=shards, row_bytes=row_bytes)


def _room_on(resources: dict[str, float]) -> float:
    """Bytes for shared tables. A head that runs no trials has no CPUs to Ray."""
    store, cpus = (resources.get(name, math.inf) for name in ("object_store_memory", "CPU"))
    return min(SHARED_SHARE * store, SHARED_BYTES_A_CPU * cpus)


@contextmanager
def _unwrapped() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise cause_of(error) from None
