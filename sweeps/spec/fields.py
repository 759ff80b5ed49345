"""The kinds of value in a sweep file, each read as people type it."""

import itertools
import math
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from ace_ray.wording import suggestion

T = TypeVar("T")


class Text(str):
    """A scalar as typed, with the folder that a path in it is relative to."""

    folder: Path


def anchored(path: str, typed: str) -> str:
    """`path`, a part of the scalar `typed`, made absolute."""
    folder = typed.folder if isinstance(typed, Text) else Path.cwd()
    return str((folder / Path(path).expanduser()).absolute())


def code_reference(typed: str) -> str:
    """`file.py:function` with its file made absolute; any other name in lower case."""
    file, colon, function = typed.rpartition(":")
    if colon:
        return f"{anchored(file, typed)}:{function}"
    return typed if typed.endswith(".py") else typed.lower()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct[T](values: list[T]) -> list[T]:
    return [value for n, value in enumerate(values) if value not in values[:n]]


def _from_percent(value: Any) -> Any:
    if isinstance(value, str) and value.endswith("%"):
        try:
            return float(Decimal(value[:-1].strip()) / 100)
        except InvalidOperation:
            pass
    return value


def _below_one(value: float) -> float:
    if value >= 1:
        hint = f" Did you mean {value:g}%?" if value < 100 else ""
        raise ValueError(f"a share must be below 1, not {value:g}.{hint}")
    return value


def _word(value: Any) -> Any:
    return value.lower().replace("_", "-") if isinstance(value, str) else value


def _or_single(schema: dict[str, Any]) -> None:
    many = {
        key: schema.pop(key) for key in ("type", "items", "minItems", "maxItems") if key in schema
    }
    if "items" in many:
        schema["anyOf"] = [many["items"], many]


Many = Annotated[
    list[T],
    Field(min_length=1, max_length=5000, json_schema_extra=_or_single),
    BeforeValidator(_listed),
    AfterValidator(_distinct),
]
Word = Annotated[T, BeforeValidator(_word)]
Share = Annotated[
    float,
    Field(ge=0),
    BeforeValidator(_from_percent, json_schema_input_type=float | str),
    AfterValidator(_below_one),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                facts = {"key": key, "hint": suggestion(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", facts)
        return given


class Grid(Section):
    """A section in which every list is a grid axis."""

    def _lists(self) -> dict[str, list[Any]]:
        return {name: values for name, values in self if isinstance(values, list)}

    def axes(self) -> list[str]:
        return [name for name, values in self._lists().items() if len(values) > 1]

    def size(self) -> int:
        return math.prod(map(len, self._lists().values()))

    def points(self) -> Iterator[dict[str, Any]]:
        lists = self._lists()
        return (
            dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values())
        )
