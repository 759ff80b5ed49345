"""From a sweep file and `key=value` overrides to a Spec, or to errors with their lines.

Scalars stay text until the field that they belong to reads them. YAML's own guesses would make
`1e-4` a string, `no` a boolean and `010` eight.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ace_ray.wording import suggestion
from sweeps import ready
from sweeps.errors import SweepError
from sweeps.spec.data import BUILT_IN_SIZES
from sweeps.spec.fields import Text
from sweeps.spec.schema import RESERVED_NAMES, Spec

MOST_VALUES = 100_000  # aliases can make a short file huge
DEEPEST = 12
SWEEP_SUFFIXES = (".yaml", ".yml", ".json", "")

Location = tuple[str | int, ...]


def load(sweep: str, overrides: Sequence[str] = ()) -> Spec:
    """`sweep` is a YAML file, the name of a ready-made sweep, or a source of images."""
    path, reader = Path(sweep).expanduser(), _Reader()
    if _is_source(sweep, path):
        given: Any = {"name": _name_of(sweep, path), "data": {"source": sweep}}
    else:
        folder = path.absolute().parent
        if not path.is_file():
            path, folder = ready.find(sweep), Path.cwd()
        given = reader.read(path.read_bytes(), sweep, folder, ())
        if not isinstance(given, dict):
            raise SweepError(f"{sweep} must hold keys and values, at least data.source")
        given.setdefault("name", path.stem)
    for override in overrides:
        reader.override(given, override)
    try:
        return Spec.model_validate(given)
    except ValidationError as error:
        problems = dict.fromkeys(reader.explain(each, sweep) for each in error.errors())
        raise SweepError("\n".join(list(problems)[:10])) from None


def _is_source(typed: str, path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() not in SWEEP_SUFFIXES
    if typed.lower() in ready.files():  # a folder of that name is ./NAME
        return False
    return path.is_dir() or "://" in typed or typed.lower().partition(":")[0] in BUILT_IN_SIZES


def _name_of(typed: str, path: Path) -> str:
    if path.exists():
        name = Path(os.path.abspath(path)).name  # noqa: PTH100, a link keeps its own name
    else:
        name = Path(typed.partition("?")[0] if "://" in typed else typed.partition(":")[0]).name
    if not path.is_dir():
        name = Path(name).stem.removesuffix(".tar")
    name = re.sub(r"[\\\x00-\x1f]", "-", name).lstrip(".")[:90] or "images"
    return f"{name}-images" if name.lower() in RESERVED_NAMES else name


def to_yaml(spec: Spec, defaults: bool = False) -> str:
    """The spec with absolute paths, as `load` reads it back from anywhere."""
    given = spec.model_dump(mode="json", exclude_unset=not defaults, exclude_none=True)
    if not spec.models:  # and what a search is not told, it chooses
        given["train"] = spec.train.model_dump(mode="json", exclude_unset=True)
    if spec.prune:  # what fine-tuning leaves out is inherited, not defaulted
        given["prune"]["finetune"] = spec.prune.finetune.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(
        given,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
    )


def _key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


@dataclass
class _Reader:
    places: dict[Location, str] = field(default_factory=dict)
    values: int = 0

    def read(self, text: bytes | str, origin: str, folder: Path, at: Location) -> Any:
        def place(mark: Any) -> str:
            return origin if at else f"{origin}, line {mark.line + 1}"

        def convert(node: yaml.Node, location: Location) -> Any:
            self.values += 1
            if self.values > MOST_VALUES or len(location) > DEEPEST:
                raise SweepError(f"{origin} is too large or too deeply nested for a sweep file")
            self.places.setdefault(location, place(node.start_mark))
            if isinstance(node, yaml.SequenceNode):
                return [convert(item, (*location, n)) for n, item in enumerate(node.value)]
            if isinstance(node, yaml.ScalarNode):
                scalar = Text(node.value.strip())
                scalar.folder = folder
                return None if node.tag.endswith(":null") else scalar
            mapping = {}
            for name, value in node.value:
                if not isinstance(name, yaml.ScalarNode):
                    raise SweepError(f"{place(name.start_mark)}: a key must be a single word")
                key = _key(name.value)
                if key in mapping:
                    raise SweepError(f"{place(name.start_mark)}: {key} is given twice")
                self.places[(*location, key)] = place(name.start_mark)
                mapping[key] = convert(value, (*location, key))
            return {key: value for key, value in mapping.items() if value is not None}

        try:
            root = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise SweepError(f"{place(error.problem_mark)}: not YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise SweepError(f"{origin} is not YAML text in UTF-8: {error}") from None
        return root and convert(root, at)

    def override(self, given: dict[str, Any], override: str) -> None:
        dotted, equals, text = override.partition("=")
        if not equals:
            raise SweepError(f"{override!r} must be key=value, as in train.epochs=5")
        *sections, last = at = tuple(map(_key, dotted.split(".")))
        for depth, section in enumerate(sections, 1):
            self.places.setdefault(at[:depth], override)
            given = given.setdefault(section, {})
            if not isinstance(given, dict):
                raise SweepError(f"{override}: {section} has no keys; give it whole")
        self.places = {key: line for key, line in self.places.items() if key[: len(at)] != at}
        # The shell has taken the quotes off, so only a list or a mapping is parsed.
        if not text.lstrip().startswith(("[", "{", '"', "'")) and text not in ("", "null"):
            text = yaml.safe_dump(text)
        given[last] = self.read(text, override, Path.cwd(), at)
        if given[last] is None:
            del given[last]

    def explain(self, error: ErrorDetails, origin: str) -> str:
        facts = error.get("ctx", {})
        location = (*error["loc"], facts["key"]) if "key" in facts else error["loc"]
        known = (location[:depth] for depth in range(len(location), 0, -1))
        place = next((self.places[each] for each in known if each in self.places), origin)
        name = ".".join(part for part in location if isinstance(part, str) and "[" not in part)
        return ": ".join(filter(None, [place, name, _problem(error)]))


def _problem(error: ErrorDetails) -> str:
    facts, given = error.get("ctx", {}), error["input"]
    match error["type"]:
        case "value_error":
            return str(facts["error"])
        case "unknown_key":
            return error["msg"]
        case "missing":
            return "this key is required"
        case "model_type":
            return f"expected keys and values, not {given!r}"
        case "too_short":
            return "the list is empty"
        case "literal_error":
            choices = facts["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{given!r} is not known. {suggestion(str(given), choices)}"
        case "float_parsing" | "int_parsing" if "," in given:
            return f"{given!r} is not a number. Write decimals with a point, and lists as [a, b]."
    return f"{error['msg'].replace('Input should', 'must')}, not {str(given)[:60]!r}"
