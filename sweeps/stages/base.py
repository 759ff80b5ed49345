"""What every kind of stage declares: its key's fields, its result, its body and where it runs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar

from pydantic import BaseModel

from sweeps.stages.context import Context
from sweeps.store.keys import Keyed, unkeyed, within
from sweeps.store.store import Attempt, Store


class Place(Enum):
    """In the order in which ready stages are taken."""

    SIDE = auto()  # in the process beside the driver, which can reach the user's files
    DRIVER = auto()  # with Ray running, to hand the work to Ray Data
    TRIAL = auto()  # through Tune
    ALONE = auto()  # while nothing else runs


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage[R: BaseModel](Keyed, ABC):
    RESULT: ClassVar[type[BaseModel]]
    STEP: ClassVar[str] = "Running trials"  # what the display says meanwhile
    PLACE: ClassVar[Place] = Place.TRIAL
    FOLLOWS: ClassVar[bool] = False  # whether it joins the trial that makes what it waits for
    SCATTERS: ClassVar[bool] = False  # whether its context is to have a `scatter`

    seconds: float = unkeyed(default=0)  # on one core, roughly: for the order and the estimate
    memory: int = unkeyed(default=0)  # bytes on a GPU, roughly; by default, as what it needs
    disk: int = unkeyed(default=0)  # the bytes that it adds to the store, roughly

    @abstractmethod
    def run(self, context: Context, attempt: Attempt) -> R:
        """Writes the stage's files into `attempt`, and returns what its manifest is to say."""

    def perform(self, context: Context) -> None:
        """Runs the stage and commits it, unless it is done already."""
        if not context.store.find(self):
            attempt = context.store.attempt(self)
            in_torch = self.PLACE is not Place.DRIVER
            hardware = context.prepare_torch() if in_torch else ""
            attempt.commit(self.run(context, attempt).model_dump(mode="json"), hardware)

    def result(self, store: Store) -> R:
        """Of a stage that is done."""
        return self.RESULT.model_validate(store[self].result)  # type: ignore[return-value]

    def stands(self, result: R) -> bool:
        """Whether an earlier run's result is still good. If not, a new run makes it again."""
        return True

    @cached_property
    def needs(self) -> list[Stage]:
        """The stages that must be done before it can run."""
        return list(within(self, Stage))  # type: ignore[type-abstract]

    @property
    def readers(self) -> list[Stage]:
        """The stages whose images and tables its body reads."""
        return [self]

    @property
    def cohort(self) -> str:
        """The kind whose number in the plan decides how many CPUs its trial gets."""
        return self.KIND

    @property
    def epochs(self) -> int:
        """How many its body may report."""
        return 0
