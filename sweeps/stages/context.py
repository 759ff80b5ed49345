"""What a stage's body is given besides the stage."""

import ctypes
import gc
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Protocol

import psutil

from ace_ray.hardware import processor
from ace_ray.shards import Rows, Shards
from analysis.records import Epoch
from sweeps import environment
from sweeps.errors import UnusableCard, explain, fills_card
from sweeps.store.keys import Keyed
from sweeps.store.store import Store

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.images import Catalogue
    from ace_ray.measuring import Patience

LARGE_BYTES = 5 << 28
LOGICAL_GPUS = "ACE_RAY_LOGICAL_GPUS"  # set on a node that advertises GPUs that it does not have
LEAST_DRIVERS = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version

Gather = Callable[[Callable[[Any], Any]], Any]


class Scatter(Protocol):
    nodes: set[str]  # that have counted so far

    def __call__(self, shards: Iterable[Any]) -> Gather:
        """Takes calibration shards, and gives a function that adds up a count over them."""


@dataclass(frozen=True, kw_only=True)
class OpenTable:
    shards: Shards
    row_bytes: int


@dataclass
class WorkerCache:
    """What one worker keeps from stage to stage."""

    latest: dict[str, nn.Module] = field(default_factory=dict)  # just committed, by key
    lent: dict[tuple[str, str, str], nn.Module] = field(default_factory=dict)
    code: dict[str, TemporaryDirectory] = field(default_factory=dict)  # copies, by digest
    converted: dict[str, bytes] = field(default_factory=dict)  # just timed, by architecture
    patience: Patience | None = None  # with a busy machine, for all timings together

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return WorkerCache, ()  # another process starts its own


@dataclass(frozen=True, kw_only=True)
class Context:
    store: Store
    threads: int = 1
    wants_gpu: bool = False
    cache: WorkerCache = field(default_factory=WorkerCache)
    # In a trial:
    tables: dict[str, OpenTable] = field(default_factory=dict)  # by the key of their stage
    rows: dict[tuple[int, str], Rows] = field(default_factory=dict)  # by a part's side and name
    report: Callable[[Epoch], None] | None = None
    scatter: Scatter | None = None
    # In the driver:
    catalogue: Catalogue | None = None
    companions: tuple[Keyed, ...] = ()  # all that are ready, for a body that can do them at once

    @property
    def device(self) -> str:
        return "cuda" if self.wants_gpu and not os.environ.get(LOGICAL_GPUS) else "cpu"

    def prepare_torch(self) -> str:
        """Returns the name of the hardware that it will use."""
        environment.for_users_code()
        import torch

        torch.set_num_threads(self.threads)
        # Traced models sit in reference cycles, and Python collects by count, not by size.
        if psutil.Process().memory_info().rss > LARGE_BYTES:
            gc.collect()
            if platform.libc_ver()[0] == "glibc":  # which would keep the largest stage's heap
                ctypes.CDLL(None).malloc_trim(0)
        return _working_card() if self.device == "cuda" else processor()


def _working_card() -> str:
    """Ray counts every card that the driver lists, whether or not torch can run on it."""
    import torch

    setting = "or set resources.gpus=0 to work on the CPU"
    where = f"{platform.node()} has a GPU that torch {torch.__version__} cannot use"
    if not (cuda := torch.version.cuda):
        raise UnusableCard(f"{where}: install a torch that is built for CUDA, {setting}")
    try:
        torch.cuda.empty_cache()  # of what earlier stages left, for the card's other trials
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if fills_card(error):
            raise
        series = LEAST_DRIVERS.get(cuda.partition(".")[0])
        driver = f"an NVIDIA driver of series {series} or later" if series else "a newer driver"
        raise UnusableCard(
            f"{where}. It is built for CUDA {cuda}, which needs {driver}, and a card that this "
            f"CUDA still supports. Upgrade the driver, install a torch for an older CUDA, "
            f"{setting}. ({explain(error)})"
        ) from error
    return torch.cuda.get_device_name()
