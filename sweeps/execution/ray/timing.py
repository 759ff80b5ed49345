"""Timing on a cluster's GPUs, all on the one kind of card that was chosen before any trial."""

from functools import cached_property
from typing import Any

import ray
from ray.actor import ActorHandle

from sweeps import machine
from sweeps.errors import SweepError, UnusableCard, explain
from sweeps.execution.ray.crashes import CRASHED, Crashes
from sweeps.execution.ray.resources import request
from sweeps.execution.ray.worker import cause_of
from sweeps.spec.schema import Resources
from sweeps.spec.timing import TimingSettings
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, WorkerCache
from sweeps.store.store import Store

KIND = "accelerator_type:"  # Ray's resource for a kind of card, such as A10G


class _CardHolder:
    def __init__(self) -> None:
        self._cache = WorkerCache()

    def describe(self, timing: TimingSettings) -> tuple[str, str]:
        return machine.timing_hardware(timing), ray.get_runtime_context().get_node_id()

    def time(self, stage: Stage, store: Store) -> None:
        stage.perform(Context(store=store, wants_gpu=True, cache=self._cache))


class CardTimer:
    """It holds a whole card from one timing to the next, until it is released."""

    def __init__(self, timing: TimingSettings, store: Store) -> None:
        self._timing, self._store = timing, store
        self._holder: ActorHandle | None = None
        self._kind: str | None = None
        self._crashes = Crashes()

    @cached_property
    def hardware(self) -> str:
        """The first by name of the kinds that are up, so that a resumed run chooses the same."""
        self._kind = min((kind for node in _gpu_nodes() for kind in _kinds(node)), default=None)
        self._holder = self._hold()
        hardware, node_id = self._describe(self._holder)
        node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
        self._kind = min(_kinds(node), default=None)
        return hardware

    def time(self, stage: Stage) -> str | None:
        """Returns why it failed, if it did."""
        while True:
            try:
                self._holder = self._holder or self._hold_the_chosen()
                ray.get(self._holder.time.remote(stage, self._store))
            except ray.exceptions.RayTaskError as error:
                self.release()  # an error on a card may have spoilt the process
                if isinstance(cause := cause_of(error), UnusableCard):
                    raise cause from None
                return explain(cause)
            except ray.exceptions.RayError:
                self.release()
                if not self._crashes.forgive(stage.key):
                    return CRASHED
            else:
                return None

    def release(self) -> None:
        if self._holder:
            ray.kill(self._holder)
        self._holder = None

    def _hold_the_chosen(self) -> ActorHandle:
        """One of Ray's kinds may cover several cards. The others are held, so none comes twice."""
        others: list[ActorHandle] = []
        try:
            while True:
                holder = self._hold()
                if (found := self._describe(holder)[0]) == self.hardware:
                    return holder
                others.append(holder)
                if len(others) >= self._most_holders():
                    raise SweepError(
                        f"models are timed on {self.hardware}, but the cluster now has only "
                        f"{found}: run again to time them all on that"
                    )
        finally:
            for other in others:
                ray.kill(other)

    def _most_holders(self) -> int:
        nodes = [node for node in _gpu_nodes() if not self._kind or self._kind in _kinds(node)]
        offers = [node["Resources"] for node in nodes]
        return sum(min(has["GPU"], has.get("CPU", 0) // self._timing.threads) for has in offers)

    def _hold(self) -> ActorHandle:
        asked = request(Resources(cpus=self._timing.threads, gpus=1), 1)
        holder: Any = ray.remote(num_cpus=asked.cpus, num_gpus=1)(_CardHolder)
        return holder.options(accelerator_type=self._kind).remote()

    def _describe(self, holder: ActorHandle) -> tuple[str, str]:
        try:
            answer: ray.ObjectRef = holder.describe.remote(self._timing)
            return ray.get(answer)
        except ray.exceptions.RayTaskError as error:
            raise cause_of(error) from None


def _gpu_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]


def _kinds(node: dict[str, Any]) -> list[str]:
    return [name.removeprefix(KIND) for name in node["Resources"] if name.startswith(KIND)]
