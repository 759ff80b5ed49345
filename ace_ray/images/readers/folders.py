"""Reads classes and splits from the names of folders."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample, grouped_by_path
from ace_ray.images.io.files import File
from ace_ray.images.io.formats import is_image, refuse_unreadable
from ace_ray.wording import count, some

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
    **dict.fromkeys(["calibration", "calib"], "calibration"),
}
_FILLERS = r"set|data|dataset|images|imgs?|split|seg"
_SPLIT_NAME = re.compile(rf"(?:(?:{_FILLERS})[-_ ])?({'|'.join(SPLIT_WORDS)})[-_ ]?(?:{_FILLERS})?")

Folder = tuple[str, ...]


class NoClassFolders(InputError):
    """Folders do not label the images, though a table might."""


def split_named(name: str) -> str:
    """The split that a name such as Train, valid or test_set stands for, or ""."""
    match = _SPLIT_NAME.fullmatch(name.strip().casefold())
    return SPLIT_WORDS[match[1]] if match else ""


def split_in(path: str) -> str:
    """The split that the last telling word of a path names: data/test-00000-of-00001.parquet."""
    words = re.findall("[a-z]+", path.casefold())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), "")


def read_class_folders(files: list[File], reading: Reading) -> list[Sample]:
    images: defaultdict[Folder, list[File]] = defaultdict(list)
    others = []
    for file in files:
        if is_image(file):
            images[tuple(file.path.split("/")[:-1])].append(file)
        elif file.name:
            others.append(file)
    refuse_unreadable(others, (file for group in images.values() for file in group))
    if not images:
        held = f", only {some(sorted(file.path for file in others))}" if others else ""
        raise NoClassFolders(f"{reading.source} holds no images{held}.")

    top = _top_folder(list(images))
    if top and top[-1] in reading.known_classes:
        top = top[:-1]
    meanings = _meanings([folder[len(top) :] for folder in images if len(folder) > len(top)])
    prefix = sum(len(part) + 1 for part in top)
    samples = [
        Sample(File(file.path[prefix:], *file[1:]) if prefix else file, label, split)
        for folder, (label, split) in meanings.items()
        for file in images[top + folder]
    ]
    unplaced = images.keys() - {top + folder for folder in meanings}
    loose = sorted(file.path for folder in unplaced for file in images[folder])
    empty = _ignored(_empty_folders(files, list(images)), "folder", "without images")
    # An unlabelled test folder is usual. Elsewhere, so many loose images mean a misread layout.
    if not samples or sum(not split_in(path) for path in loose) > len(samples):
        advice = "Give a folder with a subfolder for each class, or a CSV of paths and labels."
        problem = (
            f"{reading.source} holds only one class, or images without one: {some(loose, 3)}. "
            "A classifier needs two classes or more."
        )
        raise NoClassFolders(" ".join([problem, *empty, advice]))
    if top:
        reading.notes.append(f"Classes were read from {'/'.join(top)}/.")
    reading.notes.extend(empty + _ignored(loose, "image", "outside any class folder"))
    reading.notes.extend(_ignored([file.path for file in others], "file", "of another kind"))
    return grouped_by_path(samples, reading.group)


def _top_folder(folders: list[Folder]) -> Folder:
    """The folder that holds the classes or splits: the first with two subfolders of images."""
    top: Folder = ()
    while len(inner := {f[len(top)] for f in folders if len(f) > len(top)}) == 1:
        top = (*top, inner.pop())
    return top


def _meanings(folders: list[Folder]) -> dict[Folder, tuple[str, str]]:
    """The class and split of each folder: split/class, class/split, or class alone."""
    inside: defaultdict[str, set[str]] = defaultdict(set)  # "" stands for loose images.
    for folder in folders:
        inside[folder[0]].add(folder[1] if folder[1:] else "")
    splits = {name: split for name in inside if (split := split_named(name))}
    if len(splits) == len(inside) or len(set(splits.values())) > 1:
        return {
            folder: (inner[0], splits[folder[0]])
            for folder in folders
            if folder[0] in splits and (inner := _within_split(folder))
        }
    if all(split_named(child) for children in inside.values() for child in children):
        return {folder: (folder[0], split_named(folder[1])) for folder in folders}
    for name, children in sorted(inside.items()):
        if len(set(map(split_named, children)) - {""}) > 1:
            raise InputError(
                f"{name}/ holds splits, but other images lie in none. "
                "Give that folder as the source, or move those images."
            )
        # With images of its own, train is a vehicle.
        if splits.get(name) == "train" and len(children) > 1 and "" not in children:
            raise InputError(
                f"{name}/ looks like a split, unlike {some(sorted(inside.keys() - splits))}. If it "
                "is one, give it as the source or name the others val and test. If it is a class, "
                "rename it."
            )
    return {folder: (folder[0], "") for folder in folders}


def _within_split(folder: Folder) -> Folder:
    """Kaggle's archives often repeat the split's folder: seg_train/seg_train/forest."""
    return folder[2:] if folder[2:] and folder[0] == folder[1] else folder[1:]


def _empty_folders(files: list[File], used: list[Folder]) -> list[str]:
    filled = {folder[:depth] for folder in used for depth in range(len(folder) + 1)}
    listed = [PurePosixPath(file.path).parts for file in files if file.path.endswith("/")]
    return ["/".join(folder) for folder in listed if folder not in filled and folder[:-1] in filled]


def _ignored(names: list[str], noun: str, why: str) -> list[str]:
    return [f"Ignored {count(len(names), noun)} {why}: {some(sorted(names))}."] if names else []
