"""Pins a model's published weights to one revision, so that keys can hold it.

The answer is kept in the store. So a sweep plans offline, even on a machine with no cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import BaseModel

from models import OutOfReach, UnknownName, origins
from sweeps.errors import SweepError
from sweeps.spec.models import with_suggestion
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.store.store import Attempt


class Location(BaseModel):
    source: str  # hf:REPO, or a URL
    origin: str  # the same, at one commit


@dataclass(frozen=True, kw_only=True, eq=False)
class LocateStage(Stage[Location]):
    KIND, RESULT, STEP, PLACE = "locate", Location, "Finding weights", Place.SIDE

    source: str  # hf:REPO, or the name of a model whose library knows where its weights are

    def run(self, context: Context, attempt: Attempt) -> Location:
        with advising():
            is_repo = self.source.startswith("hf:")
            source = self.source if is_repo else origins.published(self.source)
            return Location(source=source, origin=origins.pinned(source))

    def stands(self, result: Location) -> bool:
        return not origins.is_superseded(result.source, result.origin)


@contextmanager
def advising() -> Iterator[None]:
    """Adds what to do to the errors that `models` cannot advise on."""
    try:
        yield
    except UnknownName as error:
        raise SweepError(with_suggestion(error)) from error
    except OutOfReach as error:
        advice = "Once there is a network, `ace-ray plan SWEEP --download` fetches all the weights."
        raise SweepError(f"{error} {advice}") from error
