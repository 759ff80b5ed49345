"""Content keys. Every field of a stage is hashed unless it is `unkeyed`, or newly `added`."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, ClassVar


def unkeyed(**options: Any) -> Any:
    """A field that says where something lies or what it is called, but not what it is."""
    return field(metadata={"keyed": False}, **options)


def digest(value: Any) -> str:
    text = json.dumps(canonical(value), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def canonical(value: Any) -> Any:
    if isinstance(value, Keyed):
        return value.key
    if is_dataclass(value):
        return {name: canonical(part) for name, part in _parts(value, keyed_only=True).items()}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class Keyed:
    """A piece of work whose output follows from its keyed fields."""

    KIND: ClassVar[str]  # its folder in the store
    VERSION: ClassVar[int] = 1  # raise it in a subclass when the same fields give another output

    title: str = unkeyed(default="")

    @property
    def subject(self) -> str:
        """What makes its folder readable. It must follow from the keyed fields."""
        return self.KIND

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {name: canonical(part) for name, part in _parts(self, keyed_only=True).items()}

    @cached_property
    def key(self) -> str:
        return digest([self.KIND, self.VERSION, self.settings])

    @cached_property
    def folder(self) -> str:
        subject = re.sub(r"[^A-Za-z0-9_]+", "-", self.subject)[:40]
        return f"{self.KIND}/{subject}-{self.key}"

    @cached_property
    def parents(self) -> list[Keyed]:
        """The stages that its key is built on."""
        return list(within(self, Keyed, keyed_only=True))


def _parts(value: Any, keyed_only: bool) -> dict[str, Any]:
    return {
        each.name: getattr(value, each.name)
        for each in fields(value)
        if not keyed_only or _is_keyed(each, getattr(value, each.name))
    }


def _is_keyed(declared: Field, value: Any) -> bool:
    as_before = declared.metadata.get("added") and value == declared.default
    return declared.metadata.get("keyed", True) and not as_before


def within[T](value: Any, kind: type[T], keyed_only: bool = False) -> Iterator[T]:
    """The values of one kind in a stage's fields, without looking inside other stages."""
    for part in value if isinstance(value, tuple) else _parts(value, keyed_only).values():
        if isinstance(part, kind):
            yield part
        elif isinstance(part, tuple) or (is_dataclass(part) and not isinstance(part, Keyed)):
            yield from within(part, kind, keyed_only)
