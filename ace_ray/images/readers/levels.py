"""Which level of nested folders holds the classes.

Subfolders that come again in every split are classes. Those that come again in every class, or
that each lie in one split, are parts of their class. Without splits, only their names can tell.
"""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto

from ace_ray.images.readers.names import (
    CONTAINER,
    are_batches,
    are_serial,
    are_views,
    count_up,
    is_a,
)
from ace_ray.images.readers.tree import Branch, Folder
from ace_ray.images.spelling import bare

Placed = tuple[Folder, str]  # The folders that could name an image's class, and its split.


class Level(Enum):
    UPPER = auto()
    LOWER = auto()
    EITHER = auto()


def class_labels(sizes: Mapping[Placed, int]) -> dict[Placed, str] | None:
    """The class of each folder, but for those above the classes; None if two readings remain."""
    keys = {placed: tuple(map(bare, _trimmed(placed[0]))) for placed in sizes}
    root = Branch.of((keys[placed], placed[1], size) for placed, size in sizes.items())
    if (level := _across_splits(root, keys)) is not Level.UPPER:
        return {p: _trimmed(p[0])[-1] for p in sizes} if level is Level.LOWER else None

    classes: set[Folder] = {(name,) for name in root.children}
    while True:
        lower = {c: _subfolders(root, c) for c in classes if root.at(c).only_holds_folders}
        if all(len(folders) < 2 for folders in lower.values()):
            break
        level = _level(root, classes, [inner for folders in lower.values() for inner in folders])
        if level is Level.EITHER:
            return None
        if level is Level.UPPER:
            break
        classes = classes.difference(lower).union(*lower.values())

    uses = Counter(folder[-1] for folder in classes)
    labels = {}
    for placed, key in keys.items():
        for depth in range(1, len(key) + 1):
            if key[:depth] in classes:  # Fruit/other and roots/other stay two classes.
                start = 0 if uses[key[depth - 1]] > 1 else depth - 1
                labels[placed] = "/".join(placed[0][start:depth])
    return labels


def _trimmed(folder: Folder) -> Folder:
    return _trimmed(folder[:-1]) if folder[1:] and is_a(folder[-1], CONTAINER) else folder


def _subfolders(root: Branch, folder: Folder) -> list[Folder]:
    """Where the folder forks; or its last subfolder, if it never does."""
    branch = root.at(folder)
    while len(branch.children) == 1 and branch.only_holds_folders:
        ((name, branch),) = branch.children.items()
        folder = (*folder, name)
    return [(*folder, name) for name in branch.children] if branch.only_holds_folders else [folder]


def _across_splits(root: Branch, keys: Mapping[Placed, Folder]) -> Level:
    """In split/patient/class, the splits share their last folders and not their first."""
    leaves = Branch.of((key[-1:], split, 1) for (_, split), key in keys.items())
    upper, lower = (_recurring(list(tree.children.values())) for tree in (root, leaves))
    if upper is None or lower is None or upper >= 2 / 3 or lower < 2 / 3:
        return Level.UPPER
    if len(leaves.children) < 2 or are_views(leaves.children) or are_batches(leaves.children):
        return Level.UPPER
    return Level.EITHER if upper else Level.LOWER


def _level(root: Branch, classes: set[Folder], inner: list[Folder]) -> Level:
    names = [folder[-1] for folder in inner]
    if are_views(names):
        return Level.UPPER
    shared = {name: uses for name, uses in Counter(names).items() if uses > 1}
    if 2 * sum(shared.values()) >= len(names):
        # The grids class/camera and camera/class look alike, but for their names and proportions.
        upside_down = _are_series({folder[-1] for folder in classes}) and not _are_series({*shared})
        many = len(shared) > len(classes) and not (are_serial(shared) or are_batches(shared))
        return Level.EITHER if len(shared) > 1 and (upside_down or many) else Level.UPPER
    recurring = _recurring([root.at(folder) for folder in inner])
    if recurring is None:
        return Level.UPPER if are_serial(names) or are_batches(names) else Level.EITHER
    if recurring <= 1 / 3:
        return Level.UPPER
    return Level.LOWER if recurring >= 2 / 3 and not are_batches(names) else Level.EITHER


def _are_series(names: set[str]) -> bool:
    return are_batches(names) or (are_serial(names) and not count_up(names))


def _recurring(branches: list[Branch]) -> float | None:
    """Of the folders in the lesser splits, the share that the main one has too; None if none."""
    uses = Counter(split for branch in branches for split in branch.below)
    main = max(sorted(uses), key=lambda split: (split == "train", uses[split]), default="")
    lesser = [main in branch.below for branch in branches if branch.below.keys() - {main}]
    return sum(lesser) / len(lesser) if lesser else None
