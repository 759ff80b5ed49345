"""The `prune` section: criteria, amounts and layers."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from ace_ray.pruning.names import CRITERIA, LAYER_KINDS
from ace_ray.wording import suggestion
from models import user_code
from sweeps.spec.fields import Many, Section, Share, code_reference
from sweeps.spec.training import FinetuneSettings


class Budget(Section):
    """The share to keep, of one of the three."""

    macs: Annotated[Share, Field(gt=0)] | None = None
    params: Annotated[Share, Field(gt=0)] | None = None
    latency: Annotated[Share, Field(gt=0)] | None = Field(
        default=None, description="As measured under `timing`."
    )

    @model_validator(mode="after")
    def _one(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(
                "a budget is either {macs: SHARE}, {params: SHARE} or {latency: SHARE}"
            )
        return self


def _criterion(typed: Any) -> Any:
    if not isinstance(typed, str):
        return typed
    name = code_reference(typed)
    if user_code.is_reference(name):
        user_code.source_files(name)
        return name
    if (name := name.replace("_", "-")) not in CRITERIA:
        raise ValueError(f"there is no criterion {typed!r}. {suggestion(name, CRITERIA)}")
    return name


class PruneSettings(Section):
    criteria: Many[Annotated[str, BeforeValidator(_criterion)]] = ["ace-do"]
    ratios: Many[Share] | None = Field(default=None, description="Shares of units to remove.")
    budgets: Many[Budget] | None = None
    layers: Literal["all", "dense", "conv"] | list[str] = "all"
    refit: Many[bool] | None = Field(default=None, description="By default, for ace-do alone.")
    threshold: Many[float] = Field(default=[2.0], description="For ace: when a unit is on.")
    finetune: FinetuneSettings = FinetuneSettings()

    @field_validator("layers", mode="before")
    @classmethod
    def _kind_or_names(cls, typed: Any) -> Any:
        only = typed[0] if isinstance(typed, list) and len(typed) == 1 else typed
        if not isinstance(only, str):
            return typed
        if only is typed and (hint := suggestion(only, LAYER_KINDS)).startswith("Did"):
            if only.lower() not in LAYER_KINDS:
                raise ValueError(f"{only!r} is no kind of layer. {hint} Module names go in a list.")
            return only.lower()
        return [only]

    @property
    def amounts(self) -> list[float | Budget]:
        return [*(self.ratios or []), *(self.budgets or [])] or [0.5]

    def size(self) -> int:
        settings = sum(len(self.threshold) if each == "ace" else 1 for each in self.criteria)
        return settings * len(self.amounts) * len(self.refit or [None]) * self.finetune.size()
