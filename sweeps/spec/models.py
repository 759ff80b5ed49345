"""The `models` section: which networks, with which options."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    field_serializer,
    field_validator,
    model_validator,
)

from ace_ray.wording import closest
from models import UnknownName, names
from sweeps.spec.data import Side
from sweeps.spec.fields import Many, Section, Word, anchored, code_reference
from sweeps.spec.training import TrainSettings


def with_suggestion(error: UnknownName) -> str:
    close = closest(error.typed, error.known)
    return f"{error} Did you mean {close}?" if close else str(error)


class ModelSettings(Section):
    """Each combination of its options is a model of its own."""

    name: Annotated[str, BeforeValidator(lambda v: code_reference(v) if isinstance(v, str) else v)]
    label: str | None = Field(default=None, description="Its name in results.")
    size: Many[Side] | None = Field(default=None, description="In place of `data.size`.")
    train: TrainSettings | None = Field(
        default=None, description="Settings that replace the sweep's for this model."
    )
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

    @field_serializer("train")
    def _as_given(self, train: TrainSettings | None) -> dict[str, Any] | None:
        """What it leaves out is the sweep's, not the default."""
        return train.model_dump(mode="json", exclude_unset=True) if train else None

    @model_validator(mode="after")
    def _exists(self) -> Self:
        for options in self.points():
            try:
                names.check_options(self.name, options)
            except UnknownName as error:
                raise ValueError(with_suggestion(error)) from None
            for size in self.size or []:
                names.check(self.name, size, options)
        return self

    def training(self, sweeps: TrainSettings) -> TrainSettings:
        """The sweep's settings, with its own laid over them."""
        own = self.train.model_fields_set if self.train else set()
        return sweeps.model_copy(update={name: getattr(self.train, name) for name in own})

    def points(self) -> Iterator[dict[str, Any]]:
        options = self._options()
        return (dict(zip(options, p, strict=True)) for p in itertools.product(*options.values()))

    def axes(self) -> list[str]:
        return [name for name, values in self._options().items() if len(values) > 1]

    def count(self) -> int:
        """Of its points."""
        return math.prod(map(len, self._options().values()))

    def _options(self) -> dict[str, list[Any]]:
        return {name: given for name, given in self if isinstance(given, list) and name != "size"}
