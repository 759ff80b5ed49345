"""`data.layout`: the user's word on what each level of folders means."""

import re
from collections.abc import Collection
from typing import NamedTuple

from ace_ray.errors import InputError
from ace_ray.images.readers.names import around_split
from ace_ray.images.readers.tree import Folder
from ace_ray.images.spelling import bare

WORDS = ("class", "split", "group", "any", "...", "name")
FROM_NAME = "/"  # As a label: each file's own name gives it. No folder can be called this.


class Meaning(NamedTuple):
    """What a folder says about the images in it. Without a label, they are set aside."""

    label: str = ""
    split: str = ""
    group: str = ""


def pattern(folder: Folder, *levels: str) -> str:
    """The layout that reads `levels` inside `folder`."""
    return "/".join([*("any" if name in WORDS else name for name in folder), *levels])


def apply_layout(layout: str, folders: Collection[Folder], wrappers: int) -> dict[Folder, Meaning]:
    """The folders that fit. The layout may leave out the first `wrappers` levels."""
    levels = tuple(filter(None, layout.replace("\\", "/").removeprefix("./").split("/")))
    if ("class" in levels) == ("name" in levels) or "name" in levels[:-1]:
        raise InputError(
            f"data.layout {layout!r} must name a label file, or have a level called class, or end "
            "in name. Its other levels may be split, group, any, ... or a folder's own name, as "
            "in split/any/class."
        )
    if levels.count("...") > 1 or levels.count("split") > 1:
        raise InputError(f"data.layout {layout!r} may have split and ... only once each.")
    for start in range(wrappers, -1, -1):
        matches = ((folder, _match(levels, folder[start:])) for folder in folders)
        if found := {folder: meaning for folder, meaning in matches if meaning}:
            return found
    return {}


def label_in_name(name: str) -> str:
    """A file's name without its number: cat for cat.12.jpg, great_dane for great_dane_7.jpg."""
    return re.sub(r"[\W\d_]+$", "", name.rpartition(".")[0] or name)


def _match(levels: tuple[str, ...], folder: Folder) -> Meaning | None:
    if not levels or levels == ("name",):
        return Meaning(label=FROM_NAME if levels else "")
    level, later = levels[0], levels[1:]
    if level == "...":
        deepest_first = (_match(later, folder[depth:]) for depth in range(len(folder), -1, -1))
        return next((meaning for meaning in deepest_first if meaning), None)
    if not folder:
        return None
    name, inner = folder[0], folder[1:]
    if level == "split" and inner[1:] and inner[0] == name:  # seg_train/seg_train/forest
        inner = inner[1:]
    if (meaning := _match(later, inner)) is None:
        return None
    match level:
        case "class":
            return meaning._replace(label=f"{name}/{meaning.label}".rstrip("/"))
        case "group":
            return meaning._replace(group=f"{name}/{meaning.group}".rstrip("/"))
        case "split":
            split = around_split(name)[0]
            return meaning._replace(split=split) if split else None
    return meaning if level == "any" or bare(level) == bare(name) else None
