"""A running Ray, as the runner sees it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray

from ace_ray.distributed.datasets import Streamed, decode_shards
from sweeps import machine
from sweeps.errors import SweepError
from sweeps.execution.ray.resources import Request, await_workers, request
from sweeps.execution.ray.scoring import run_scores
from sweeps.execution.ray.trials import Watcher, run_trials
from sweeps.ledger import Ledger
from sweeps.spec.schema import Resources, Timing
from sweeps.stages import FACTS_FILE, Features, Part, Prune, Score, Shards, Time, shard_file
from sweeps.store.keys import Stage, parts_of
from sweeps.store.store import Attempt, Store
from sweeps.work import perform
from sweeps.work.context import Context, Table

SHARED_SHARE = 0.4  # of the smallest object store; tables beyond it are streamed


class Cluster:
    def __init__(self, ledger: Ledger, scratch: Path, say: Callable[[str], None]) -> None:
        self._ledger, self._scratch = ledger, scratch
        self._store = ledger.store
        self._tables: dict[str, Table] = {}
        await_workers(ledger.spec.resources, say)
        stores = [node["Resources"].get("object_store_memory", math.inf) for node in ray.nodes()]
        self._room = SHARED_SHARE * min(stores)
        request(ledger.spec.resources, 1)  # one that can never be met is refused before any work

    def decode(self, stage: Shards) -> None:
        catalogue, attempt = self._ledger.data.catalogue, self._store.attempt(stage)
        shard, _ = self._ledger.data.layout(stage.side)
        write = partial(_write_shard, attempt)
        try:
            decoded = list(
                decode_shards(catalogue.entries, shard, stage.side, write, catalogue.local)
            )
        except ray.exceptions.RayTaskError as error:
            raise _root_of(error) from None
        attempt.files |= {shard_file(number): written for number, written, _ in decoded}
        facts = pd.concat(facts for _, _, facts in decoded).sort_index()
        attempt.write(FACTS_FILE, facts.to_parquet(index=False))
        attempt.commit({"shards": len(decoded), "shape": [stage.side] * 2 + [3], "dtype": "uint8"})

    def try_out(self, jobs: Sequence[Sequence[Stage]], planned: int, watcher: Watcher) -> None:
        """`planned` counts the phase's trials that are already in the store too."""
        asked = request(self._ledger.spec.resources, planned)
        context = self._context([stage for job in jobs for stage in job], asked)
        run_trials(jobs, context, asked, self._scratch, watcher)

    def score(self, stages: Sequence[Score], watcher: Watcher) -> None:
        # Shards make many tasks of even one stage, so by default each takes one CPU.
        resources = self._ledger.spec.resources
        asked = request(resources.model_copy(update={"cpus": resources.cpus or 1}), 1)
        run_scores(stages, self._context(stages, asked), asked, watcher)

    def timing_hardware(self) -> str:
        return ray.get(self._on_a_gpu(machine.timing_hardware).remote(self._ledger.spec.timing))

    def time(self, stage: Time) -> BaseException | None:
        try:
            ray.get(self._on_a_gpu(_time).remote(stage, self._ledger.spec.timing, self._store))
        except ray.exceptions.RayError as error:
            return error
        return None

    def _on_a_gpu(self, function: Callable) -> Any:
        asked = request(Resources(cpus=self._ledger.spec.timing.threads, gpus=1), 1)
        return ray.remote(num_cpus=asked.cpus, num_gpus=1, max_calls=0)(function)

    def _context(self, stages: Sequence[Stage], asked: Request) -> Context:
        # Pruning calibrates on the images that its score did.
        readers = [*stages, *(stage.score for stage in stages if isinstance(stage, Prune))]
        parts = {(p.side, p.name): p for stage in readers for p in parts_of(stage, Part)}
        needs = (need for stage in readers for need in stage.needs)
        tables = {need.key: need for need in needs if isinstance(need, Shards | Features)}
        return Context(
            store=self._store,
            threads=asked.threads,
            wants_gpu=asked.gpus > 0,
            tables={key: self._table(stage) for key, stage in tables.items()},
            rows={name: self._ledger.data.rows(part) for name, part in parts.items()},
        )

    def _table(self, stage: Stage) -> Table:
        if stage.key not in self._tables:
            manifest = self._store[stage]
            shape, dtype = manifest.result["shape"], manifest.result["dtype"]
            names = [shard_file(number) for number in range(manifest.result["shards"])]
            loaders = [self._store.loader(stage, name) for name in names]
            shards: Any = Streamed(loaders=loaders, shape=shape, dtype=dtype)
            if (size := sum(manifest.files[name]["size"] for name in names)) <= self._room:
                try:
                    shards = shards.shared()
                except ray.exceptions.RayTaskError as error:
                    raise _root_of(error) from None
                self._room -= size
            row_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            self._tables[stage.key] = Table(shards=shards, row_bytes=row_bytes)
        return self._tables[stage.key]


def _write_shard(attempt: Attempt, number: int, data: pa.Buffer) -> dict[str, Any]:
    return attempt.write(shard_file(number), data)


def _time(stage: Time, timing: Timing, store: Store) -> None:
    if (found := machine.timing_hardware(timing)) != stage.hardware:
        raise SweepError(f"models are timed on {stage.hardware}, but this node has {found}")
    perform(stage, Context(store=store, wants_gpu=True))


def _root_of(error: BaseException) -> BaseException:
    """What our own code raised inside a Ray Data task."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    return (
        error.__cause__
        if type(error).__name__ == "UserCodeException" and error.__cause__
        else error
    )
