"""The rounds before the finals: who has entered them, and how each stands.

They are judged on one fold, which costs a fifth of a finalist.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sweeps.planning.judging import Judging, score_of
from sweeps.planning.rows import ResultRow
from sweeps.planning.search.designs import Design, Workshop
from sweeps.planning.search.picking import Standing
from sweeps.stages.base import Stage
from sweeps.stages.screen import ScreenStage
from sweeps.stages.time import FOR_SEARCH, TimeStage
from sweeps.store.store import Store

SCREEN, TUNE, TEACH, PRUNE, INT8, FINALS = ROUNDS = (
    *("Screening", "Fine-tuning", "Teaching", "Pruning", "Int8", "Finals"),
)

Standings = dict[Design, Standing]


@dataclass(kw_only=True)
class Heats:
    workshop: Workshop
    store: Store
    judging: Judging
    screens: dict[Design, ScreenStage] = field(default_factory=dict)
    screened: Standings = field(default_factory=dict)
    entered: dict[Design, str] = field(default_factory=dict)  # in which round it was trained
    tried: Standings = field(default_factory=dict)  # on the first fold

    def row(self, design: Design) -> ResultRow:
        """The training by which it is judged before the finals."""
        return self.workshop.row(design, fold=0 if self.judging.in_folds else None)

    def enter(self, name: str, designs: list[Design]) -> list[Stage]:
        self.entered |= dict.fromkeys(designs, name)
        return [self.row(design).evaluate for design in designs]

    def take(self, designs: Iterable[Design]) -> None:
        for design in designs:
            stage = self.row(design).evaluate
            if self.store.find(stage) and all(map(self.store.find, self.timing(design))):
                judged = stage.predictions(self.store)["test" if self.judging.in_folds else "val"]
                accuracy = score_of(judged, self.judging.balanced)
                self.tried[design] = Standing(accuracy, self.cost(design))

    def timing(self, design: Design) -> list[TimeStage]:
        spec = self.workshop.space.spec
        if spec.recommend.cost != "latency":
            return []
        row = self.row(design if design.kept or design.int8 else design.network)
        model = row.evaluate.model if design.kept or design.int8 else row.evaluate.model.origin
        return [TimeStage.of(model, FOR_SEARCH, spec.timing, row.time.hardware, self.store)]

    def cost(self, design: Design) -> float:
        kind = self.workshop.space.spec.recommend.cost
        for stage in self.timing(design):
            return stage.result(self.store).latency_ms if self.store.find(stage) else float("inf")
        if design in self.screens:
            screened = self.screens[design].result(self.store)
            return screened.macs if kind == "macs" else 4 * screened.params
        made = self.row(design).evaluate.model.result(self.store)
        return made.macs if kind == "macs" else made.bytes
