"""Reads classes and splits from the names of folders."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample, grouped_by_path
from ace_ray.images.files import File
from ace_ray.images.formats import is_image, refuse_unreadable
from ace_ray.images.wording import count, some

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
    """There are images, but their folders do not label them."""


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
        raise InputError(f"{reading.source} holds no images{held}.")

    top = _top_folder(list(images))
    below = {folder[len(top) :]: folder for folder in images if folder[: len(top)] == top}
    meanings = {below[folder]: meaning for folder, meaning in _meanings(list(below)).items()}
    prefix = sum(len(part) + 1 for part in top)
    samples = [
        Sample(File(file.path[prefix:], *file[1:]) if prefix else file, label, split)
        for folder, (label, split) in meanings.items()
        for file in images[folder]
    ]
    loose = sorted(file.path for folder in images.keys() - meanings for file in images[folder])
    if not samples or sum(not split_in(path) for path in loose) > len(samples):
        _refuse_loose(loose, top, reading)
    if top:
        reading.notes.append(f"Classes were read from {'/'.join(top)}/.")
    _note_ignored(files, list(images), loose, others, reading.notes)
    return grouped_by_path(samples, reading.group)


def _top_folder(folders: list[Folder]) -> Folder:
    """The folder that holds the classes or splits: the first with two subfolders of images."""
    top: Folder = ()
    while len(inner := {f[len(top)] for f in folders if len(f) > len(top)}) == 1:
        top = (*top, inner.pop())
    return top


def _meanings(folders: list[Folder]) -> dict[Folder, tuple[str, str]]:
    """The class and split of each folder that has a class."""
    folders = [folder for folder in folders if folder]
    names = {folder[0] for folder in folders}
    splits = {name: split for name in names if (split := split_named(name))}
    trains = [folder for folder in folders if splits.get(folder[0]) == "train"]
    nested = bool(trains) and all(len(folder) > 1 for folder in trains)
    if len(splits) == len(names) or len(set(splits.values())) > 1:
        return {
            folder: (inner[0], splits[folder[0]])
            for folder in folders
            # Kaggle's archives repeat the split's folder: seg_train/seg_train/forest.
            if folder[0] in splits
            and (inner := folder[2:] if folder[1:2] == folder[:1] and folder[2:] else folder[1:])
        }
    if all(len(folder) > 1 and split_named(folder[1]) for folder in folders):
        return {folder: (folder[0], split_named(folder[1])) for folder in folders}
    if nested and len({folder[1] for folder in trains}) > 1:
        raise InputError(
            f"{trains[0][0]}/ looks like a split, but {some(sorted(names - set(splits)))} beside "
            "it do not. If it is a split, give it as the source or name the others val and test. "
            "If it is a class, rename it."
        )
    return {folder: (folder[0], "") for folder in folders}


def _refuse_loose(loose: list[str], top: Folder, reading: Reading) -> None:
    where = f"only one class, {top[-1]}, or none" if top else "one class only, or none"
    raise NoClassFolders(
        f"{reading.source} holds {where}: it has {count(len(loose), 'image')} that no folder "
        f"tells apart ({some(loose, 3)}). A classifier needs two classes or more. Give the folder "
        "that holds one subfolder per class, or a CSV of paths and labels."
    )


def _note_ignored(
    files: list[File], used: list[Folder], loose: list[str], others: list[File], notes: list[str]
) -> None:
    filled = {folder[:depth] for folder in used for depth in range(len(folder) + 1)}
    listed = [PurePosixPath(file.path).parts for file in files if file.path.endswith("/")]
    empty = [
        "/".join(folder) for folder in listed if folder not in filled and folder[:-1] in filled
    ]
    for names, noun, why in [
        (loose, "image", "outside any class folder"),
        (empty, "folder", "without images"),
        ([file.path for file in others], "file", "of another kind"),
    ]:
        if names:
            notes.append(f"Ignored {count(len(names), noun)} {why}: {some(sorted(names))}.")
