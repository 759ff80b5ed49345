"""What a stage's body is given besides the stage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ace_ray.hardware import processor
from ace_ray.shards import Rows, Shards
from sweeps.store.store import Store

Gather = Callable[[Callable[[Any], Any]], Any]


@dataclass(frozen=True, kw_only=True)
class Table:
    shards: Shards
    row_bytes: int


@dataclass(frozen=True, kw_only=True)
class Context:
    store: Store
    threads: int = 1
    wants_gpu: bool = False
    tables: dict[str, Table] = field(default_factory=dict)  # by the key of the stage that made it
    rows: dict[tuple[int, str], Rows] = field(default_factory=dict)  # by a part's side and name
    # Called with each finished epoch.
    report: Callable[[dict[str, Any]], None] | None = None
    # Takes calibration shards, and gives a function that adds up a count over them.
    scatter: Callable[[Iterable[Any]], Gather] | None = None
    # The model that was last committed, by key, which the next stage need not read back.
    latest: dict[str, Any] = field(default_factory=dict)

    @property
    def device(self) -> str:
        """Torch decides, since a node may advertise a GPU that it does not have."""
        import torch

        return "cuda" if self.wants_gpu and torch.cuda.is_available() else "cpu"

    @property
    def hardware(self) -> str:
        import torch

        return torch.cuda.get_device_name() if self.device == "cuda" else processor()

    def prepare_torch(self) -> None:
        import torch

        torch.set_num_threads(self.threads)
