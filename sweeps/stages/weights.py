"""Starting weights, copied into the store since workers may reach nothing else."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

import models
from models import origins
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.locate import advising
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt

MODEL_FILE = "model.safetensors"


class WeightsFacts(BaseModel):
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightsStage(Stage[WeightsFacts]):
    KIND, RESULT, STEP, PLACE = "weights", WeightsFacts, "Fetching weights", Place.SIDE

    name: str
    source: str  # its origin, or the digest of a user's files
    origin: str | None = unkeyed(default=None)
    options: dict[str, Any] = unkeyed()

    @property
    def is_at_hand(self) -> bool:
        """Whether it needs no download."""
        return not self.origin or origins.is_cached(self.origin)

    def run(self, context: Context, attempt: Attempt) -> WeightsFacts:
        import safetensors.torch

        with advising():
            fetched = models.fetch_weights(origin=self.origin, **self.options)
        assert fetched
        state = {name: value.clone().contiguous() for name, value in fetched.state.items()}
        attempt.write(MODEL_FILE, safetensors.torch.save(state))
        return WeightsFacts(mean=fetched.mean, std=fetched.std)
