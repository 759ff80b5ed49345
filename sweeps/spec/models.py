"""The `models` section: which networks, with which options."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from models import names
from sweeps.spec.fields import Grid, Many, Word, anchored, code_reference


class ModelSettings(Grid):
    name: Annotated[str, BeforeValidator(lambda v: code_reference(v) if isinstance(v, str) else v)]
    label: str | None = Field(default=None, description="Its name in results.")
    pretrained: Many[bool] | None = None
    weights: Many[str] | None = Field(default=None, description="A file, or hf:OWNER/REPO.")
    t: Many[int] | None = None
    schedule: Many[Word[Literal["first", "cheapest"]]] | None = None
    reduce: Many[Word[Literal["defiber", "maxpool", "avgpool"]]] | None = None

    @field_validator("weights", mode="before")
    @classmethod
    def _located(cls, typed: Any) -> Any:
        if isinstance(typed, list):
            return [cls._located(each) for each in typed]
        if not isinstance(typed, str):
            return typed
        path, repo = anchored(typed, typed), names.hub_repo(typed)
        return f"hf:{repo}" if repo and not Path(path).exists() else path

    @model_validator(mode="after")
    def _exists(self) -> Self:
        for options in self.points():
            names.check_options(self.name, options)
        return self
