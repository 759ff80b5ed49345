"""What is wrong with a set of decoded images, said before any training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ace_ray.errors import InputError
from ace_ray.images.copies import with_pictures
from ace_ray.images.splits import leaking
from ace_ray.wording import count, some

HEAVY_IMBALANCE = 5  # The largest class over the smallest.
_BROKEN_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class ImageFindings:
    notes: list[str]
    skipped: dict[str, str]  # Each broken image's name, and its cause.


def check(
    index: pd.DataFrame, classes: Sequence[str], *, skip_broken: bool, bits: int | None = None
) -> ImageFindings:
    """Refuses broken images unless told to skip them, and reports what could bias a result."""
    is_broken = index["error"] != ""
    skipped = dict(zip(index["name"][is_broken], index["error"][is_broken], strict=True))
    if skipped and not skip_broken:
        lines = some((f"\n  {name}: {why}" for name, why in skipped.items()), _BROKEN_SHOWN)
        raise InputError(
            f"{count(len(skipped), 'image')} cannot be read:{lines}\n"
            "Repair or remove such files, or set data.skip_broken: true to go on without them."
        )
    sound = with_pictures(index)[~is_broken]
    notes = [f"Skipped {count(len(skipped), 'broken image')}: {some(skipped)}."] if skipped else []
    notes += [*_copies(sound), *_leaks(sound), *_balance(sound, classes)]
    notes += _depth(sound, bits) if bits else []
    return ImageFindings(notes=notes, skipped=skipped)


def _copies(index: pd.DataFrame) -> Iterator[str]:
    copies = index[index["picture"].duplicated(keep=False)]
    for same_in, column, least, what in [
        ("picture", "label", 1, "Duplicates and near copies, which are kept in one split"),
        ("picture", "split", 2, "Copies shared by the source's own splits"),
        ("pixel_digest", "label", 2, "Duplicates with two labels, of which one must be wrong"),
    ]:
        found = copies[copies.groupby(same_in)[column].transform("nunique") >= least]
        if len(found):
            names = found.groupby(same_in, sort=False)["name"].agg(list)
            examples = some((" = ".join(same[:3]) for same in names), 3)
            yield f"{what}: {count(len(names), 'picture')} in {len(found):,} files ({examples})."


def _leaks(index: pd.DataFrame) -> Iterator[str]:
    for split, names in index[leaking(index)].groupby("split")["name"]:
        yield (
            f"The source's {split} split has {count(len(names), 'image')} whose picture or group "
            f"is also in another split. Unless data.split is set, {split} does without: "
            f"{some(names)}."
        )


def _depth(index: pd.DataFrame, bits: int) -> Iterator[str]:
    deep = index[index["peak"] > 0]
    yield f"16-bit files ({len(deep):,}) are read as {bits}-bit: {2**bits - 1:,} is white."
    if (dark := deep["peak"] < 2**bits / 16).mean() > 0.5:
        yield (
            f"Most of them keep 16 grey levels or fewer, since the scale must also hold "
            f"{some(deep['name'][~dark])}. data.bits sets another."
        )


def _balance(index: pd.DataFrame, classes: Sequence[str]) -> Iterator[str]:
    sizes = np.bincount(index["label"], minlength=len(classes))
    largest, smallest = classes[int(sizes.argmax())], classes[int(sizes.argmin())]
    if sizes.max() >= HEAVY_IMBALANCE * sizes.min() > 0:
        yield (
            f"Uneven classes: {largest} has {count(int(sizes.max()), 'image')} and "
            f"{smallest} has {sizes.min():,}. Always answering the largest class "
            f"scores {sizes.max() / sizes.sum():.0%}."
        )
    for split, labels in index[index["split"] != ""].groupby("split")["label"]:
        if absent := sorted(set(range(len(classes))) - set(labels)):
            yield f"The source's {split} split has no image of {some(classes[c] for c in absent)}."
