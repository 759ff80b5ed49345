"""A plan: the rows of the results, and the stages that may run on the way to them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from analysis.records import Run, SearchRecord
from sweeps.stages.base import Stage
from sweeps.stages.evaluate import EvaluateStage
from sweeps.stages.shards import Part
from sweeps.stages.time import TimeStage

Ended = Callable[[Stage], bool]  # whether it is done, or has failed


@dataclass(frozen=True, kw_only=True)
class ResultRow:
    """One row of the results."""

    run: Run
    evaluate: EvaluateStage
    time: TimeStage
    train: Part  # the images that its model first trained on
    folds: tuple[EvaluateStage, ...] = ()  # of its candidate, on the first repeat

    @property
    def stages(self) -> list[Stage]:
        return [self.evaluate, self.time, *self.folds]


@dataclass(kw_only=True)
class Plan:
    rows: list[ResultRow] = field(default_factory=list)
    settled: list[Stage] = field(default_factory=list)  # what may run, with all that it needs
    awaited: list[list[Stage]] = field(default_factory=list)  # once one list ends, draw again
    notes: list[str] = field(default_factory=list)
    # Of a search:
    search: SearchRecord | None = None
    rounds: list[str] = field(default_factory=list)  # in words, those to come too
    unplanned: float = 0  # the guessed seconds of stages that cannot be named yet
    unplanned_disk: int = 0  # and their bytes

    def add(self, rows: list[ResultRow], settled: bool) -> None:
        self.rows += rows
        if settled:
            self.settled += [stage for row in rows for stage in row.stages]

    def waits_for(self, stages: Iterable[Stage], ended: Ended) -> bool:
        if waiting := [stage for stage in stages if not ended(stage)]:
            self.awaited.append(waiting)
        return bool(waiting)


def with_needs(stages: Iterable[Stage]) -> list[Stage]:
    """The stages and all that they need, once, each after those that it needs."""
    found: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found:
            for need in stage.needs:
                visit(need)
            found[stage.key] = stage

    for stage in stages:
        visit(stage)
    return list(found.values())
