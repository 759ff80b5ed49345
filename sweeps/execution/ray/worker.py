"""What a trial does on its worker, and what it tells the driver."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import ray
from ray.actor import ActorHandle

from ace_ray.distributed.aggregator import Scattered
from analysis.records import Epoch
from sweeps.errors import UnusableCard, explain, fills_card, is_ours, spoils_process
from sweeps.execution.ray.resources import Request
from sweeps.stages.base import Stage
from sweeps.stages.context import Context, WorkerCache
from sweeps.store.outages import StoreAway
from sweeps.store.store import Damaged, Store

LOST = (ray.exceptions.ObjectLostError, ray.exceptions.RayActorError, ConnectionError, StoreAway)


@dataclass(frozen=True, kw_only=True)
class Order:
    """All that a trial is told."""

    job: list[Stage]
    store: Store
    request: Request
    tables: dict[str, ray.ObjectRef]
    rows: dict[tuple[int, str], ray.ObjectRef]
    aggregator: ActorHandle | None


class Blame(StrEnum):
    """What a stage's failure is due to, which decides what comes next."""

    STAGE = auto()
    CLUSTER = auto()
    DAMAGED_INPUT = auto()
    FULL_CARD = auto()
    UNUSABLE_CARD = auto()


def perform(order: Order, cache: WorkerCache, tell: Callable[[dict[str, Any]], None]) -> None:
    """It raises only so that Tune ends this worker, where that is no longer fit for use."""
    asked = order.request
    needs = {"CPU": asked.cpus, "GPU": asked.gpus}
    for step, stage in enumerate(order.job):

        def report(epoch: Epoch, step: int = step) -> None:
            tell({"step": step, "epoch": vars(epoch)})

        try:
            context = Context(
                store=order.store,
                threads=asked.threads,
                wants_gpu=asked.gpus > 0,
                cache=cache,
                tables={key: ray.get(table) for key, table in order.tables.items()},
                rows={name: ray.get(rows) for name, rows in order.rows.items()},
                report=report,
                scatter=Scattered(order.aggregator, needs) if order.aggregator else None,
            )
            stage.perform(context)
        except Exception as error:
            traceback.print_exc()
            cause = cause_of(error)
            tell({"step": step, "failure": explain(cause), "blame": _blame(cause).value})
            if spoils_process(cause) or (asked.gpus and not is_ours(cause)):
                raise RuntimeError("this worker is not to be used again") from None
            break
        tell({"step": step})
    cache.latest.clear()


def cause_of(error: BaseException) -> BaseException:
    """What our own code raised inside a task."""
    while isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    from_data = type(error).__name__ == "UserCodeException"
    return error.__cause__ if from_data and error.__cause__ else error


def _blame(error: BaseException) -> Blame:
    if isinstance(error, UnusableCard):
        return Blame.UNUSABLE_CARD
    if isinstance(error, Damaged):
        return Blame.DAMAGED_INPUT
    if isinstance(error, LOST):
        return Blame.CLUSTER
    return Blame.FULL_CARD if fills_card(error) else Blame.STAGE
