"""ImageNet-50 from a user's copy of ILSVRC 2012 (Russakovsky et al., 2015).

The 50 synsets and the split sizes are those of the ACE thesis (appendix B and chapter 5): the
official validation images are the test set, and 50 training images of each class are set aside
for validation and 50 for calibration.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable
from importlib import resources

from ace_ray.errors import InputError
from ace_ray.images.catalogue import Reading, Sample, canonical_key, grouped_by_path
from ace_ray.images.draws import shuffled
from ace_ray.images.io.archives import is_archive, list_archive
from ace_ray.images.io.files import File, is_clutter, list_folder, locate, read
from ace_ray.images.io.formats import has_image_suffix
from ace_ray.images.readers.names import split_in
from ace_ray.wording import some

SYNSETS = tuple(resources.files(__package__).joinpath("imagenet50.txt").read_text().split())
SET_ASIDE = 50

_SYNSET = re.compile(r"n\d{8}")
_VAL_NUMBER = re.compile(r"ILSVRC2012_val_(\d+)", re.IGNORECASE)


def read_imagenet50(root: str, reading: Reading) -> list[Sample]:
    if not root:
        raise InputError("Say where your copy of ILSVRC 2012 is: imagenet50:PATH.")
    files = list_folder(*locate(root), skip=_is_irrelevant)
    train, test = _training_images(files, reading), _validation_images(files, reading)
    for images, what, forms in [
        (train, "training", "train/<synset>/ or ILSVRC2012_img_train.tar"),
        (test, "validation", "val/ or ILSVRC2012_img_val.tar"),
    ]:
        if missing := [synset for synset in SYNSETS if not images[synset]]:
            raise InputError(f"{root} has no {what} images of {some(missing)}. Expected {forms}.")
    samples = []
    for number, synset in enumerate(SYNSETS):
        members = sorted(_samples(train[synset], synset, "train"), key=canonical_key)
        aside = min(SET_ASIDE, max(1, len(members) // 10))  # Fewer in a thinned-out copy.
        splits = ["val"] * aside + ["calibration"] * aside + ["train"] * len(members)
        order = shuffled(len(members), number)
        samples += [members[i]._replace(split=s) for i, s in zip(order, splits, strict=False)]
        samples += _samples(test[synset], synset, "val", split="test")
    return grouped_by_path(samples, reading.group)


def _is_irrelevant(name: str) -> bool:
    """Keeps the listing away from the other 1.2 million images."""
    if _SYNSET.match(name):
        return name[:9] not in SYNSETS
    return name in ("Annotations", "test") or is_clutter(name)


def _samples(files: Iterable[File], synset: str, folder: str, split: str = "") -> list[Sample]:
    by_name = {file.name: file for file in sorted(files)}  # A copy may hold an image twice.
    return [
        Sample(file._replace(path=f"{folder}/{synset}/{name}"), synset, split)
        for name, file in by_name.items()
    ]


def _in_synset_folders(files: list[File], *, validation: bool) -> defaultdict[str, list[File]]:
    found = defaultdict(list)
    for file in files:
        synset = file.path.rpartition("/")[0].rpartition("/")[2]
        is_member = synset in SYNSETS and has_image_suffix(file.path)
        if is_member and (split_in(file.path) == "val") == validation:
            found[synset].append(file)
    return found


def _unpacked(files: list[File], word: str, reading: Reading) -> list[File]:
    """The members of the archives with `word` in their name."""
    archives = [file for file in files if word in file.name.lower() and is_archive(file)]
    return [member for archive in archives for member in list_archive(archive, reading.cache)]


def _training_images(files: list[File], reading: Reading) -> dict[str, list[File]]:
    found = _in_synset_folders(files, validation=False)
    if len(found) < len(SYNSETS):
        for file in files + _unpacked(files, "img_train", reading):  # A tar of one tar per class.
            synset = file.name.removesuffix(".tar")
            if file.suffix == "tar" and synset in SYNSETS and not found[synset]:
                members = list_archive(file, reading.cache)
                found[synset] = [member for member in members if has_image_suffix(member.path)]
    return found


def _validation_images(files: list[File], reading: Reading) -> dict[str, list[File]]:
    found = _in_synset_folders(files, validation=True)
    if found:
        return found
    flat = _numbered(files) or _numbered(_unpacked(files, "img_val", reading))
    synsets = _validation_labels(files, reading) if flat else {}
    for number, file in flat.items():
        if number not in synsets:
            raise InputError(f"The validation labels do not cover {file.name}.")
        found[synsets[number]].append(file)
    return found


def _numbered(files: list[File]) -> dict[int, File]:
    matches = ((_VAL_NUMBER.match(f.name), f) for f in files if has_image_suffix(f.path))
    return {int(match[1]): file for match, file in matches if match}


def _validation_labels(files: list[File], reading: Reading) -> dict[int, str]:
    """The synset of each validation image, by its number."""
    from scipy.io import loadmat

    named = {file.name: file for file in files + _unpacked(files, "devkit_t12", reading)}
    if solution := named.get("LOC_val_solution.csv"):  # Kaggle's copy: image, then its boxes.
        rows = csv.reader(io.StringIO(read(solution).decode()))
        return {int(m[1]): row[1][:9] for row in rows if row and (m := _VAL_NUMBER.match(row[0]))}
    meta, truth = named.get("meta.mat"), named.get("ILSVRC2012_validation_ground_truth.txt")
    if not meta or not truth:
        raise InputError(
            "The validation images are in no class folders, and their labels are missing. "
            "Put ILSVRC2012_devkit_t12.tar.gz beside them."
        )
    try:
        # The devkit numbers the classes in an order of its own, which is not that of the synsets.
        table = loadmat(io.BytesIO(read(meta)), squeeze_me=True)["synsets"]
        synsets = {int(row[0]): str(row[1]) for row in table}
        return {n: synsets[int(label)] for n, label in enumerate(read(truth).split(), start=1)}
    except Exception as error:  # A parser fed the wrong file fails with any type.
        raise InputError(f"The ILSVRC 2012 devkit is damaged: {error!r}") from error
