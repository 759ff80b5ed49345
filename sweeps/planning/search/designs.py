"""One way to make a model, as stages and as the plain sweep file that gives the same stages."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from sweeps.planning.lineage import Lineage
from sweeps.planning.rows import ResultRow
from sweeps.planning.search.space import FIBERNET, Space
from sweeps.planning.variants import Variant
from sweeps.spec.loading import to_yaml
from sweeps.spec.pruning import PruneSettings
from sweeps.spec.training import TrainSettings

TEACHER = "teacher"
# In plain fine-tunings. A pupil overfits less, so it repays more epochs.
PUPIL_LENGTH, TUNING_LENGTH, SCRATCH_LENGTH = 2.5, 1.5, 2


@dataclass(frozen=True, kw_only=True)
class Design:
    name: str
    size: int
    teacher: Design | None = None
    kept: float | None = None  # the share of its multiply-adds, if it is pruned
    int8: bool = False

    @property
    def origin(self) -> Design | None:
        """Itself without its last step."""
        if self.int8:
            return replace(self, int8=False)
        if self.kept:
            return replace(self, kept=None)
        return replace(self, teacher=None) if self.teacher else None

    @property
    def network(self) -> Design:
        """As it is screened: its shapes before pruning and int8."""
        return Design(name=self.name, size=self.size)

    @property
    def ancestry(self) -> list[Design]:
        """The models that are made on the way to it, and itself."""
        before = self.origin if self.int8 or self.kept else self.teacher
        return [*(before.ancestry if before else []), self]


@dataclass(kw_only=True)
class Workshop:
    """Turns designs into stages."""

    space: Space
    variants: dict[str, Variant]
    lineage_of: Callable[..., Lineage]
    flips: bool = True
    _rows: dict[tuple[Design, int, int | None], ResultRow] = field(default_factory=dict)

    def lineage(self, design: Design) -> Lineage:
        (point,) = TrainSettings(**self._recipe(design)).points()
        teachers = {TEACHER: self.lineage(design.teacher)} if design.teacher else {}
        variant = self.variants[design.name]
        return self.lineage_of(variant=variant, size=design.size, point=point, teachers=teachers)

    def row(self, design: Design, repeat: int = 0, fold: int | None = None) -> ResultRow:
        if (design, repeat, fold) not in self._rows:
            lineage = replace(self.lineage(design), repeat=repeat, fold=fold)
            row = lineage.trained
            if design.kept:
                (row,) = lineage.pruned(PruneSettings(**self._pruning(design)))
            self._rows[design, repeat, fold] = lineage.quantized(row) if design.int8 else row
        return self._rows[design, repeat, fold]

    def sweep_file(self, design: Design) -> str:
        spec = self.space.spec
        sweep = yaml.safe_load(to_yaml(spec))
        for searched in ("effort", "train", "quantize"):
            sweep.pop(searched, None)
        sweep["data"].pop("size", None)
        teachers = [self._entry(design.teacher) | {"label": TEACHER}] if design.teacher else []
        sweep |= {"name": f"{spec.name[:90]}-winner", "models": [*teachers, self._entry(design)]}
        sweep |= {"prune": self._pruning(design)} if design.kept else {}
        sweep |= {"quantize": True} if design.int8 else {}
        return yaml.safe_dump(sweep, sort_keys=False, allow_unicode=True, default_flow_style=None)

    def _entry(self, design: Design) -> dict[str, Any]:
        options = self.variants[design.name].model.model_dump(exclude_unset=True)
        return options | {"size": design.size, "train": self._recipe(design)}

    def _recipe(self, design: Design) -> dict[str, Any]:
        length = (
            PUPIL_LENGTH if design.teacher else SCRATCH_LENGTH if design.name == FIBERNET else 1
        )
        recipe = self.space.recipe(design.name, self.flips, length)
        return recipe | ({"teacher": TEACHER} if design.teacher else {})

    def _pruning(self, design: Design) -> dict[str, Any]:
        recipe = self.space.recipe(design.name, self.flips, TUNING_LENGTH)
        finetune = {"epochs": recipe["epochs"], "schedule": "one-cycle"}
        finetune |= {} if design.teacher else {"distill": True}
        return {"budgets": [{"macs": design.kept}], "finetune": finetune}
