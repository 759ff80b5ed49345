"""Train, validation, test and calibration splits, as row positions in an index."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ace_ray.errors import InputError
from ace_ray.image_settings import SplitBy
from ace_ray.images.boundary import draw_by_lot, lots
from ace_ray.images.copies import with_pictures
from ace_ray.images.draws import Draw, Pool, draw_images, draw_units, link
from ace_ray.wording import count, some

DEFAULT_SHARES = {"train": 0.7, "val": 0.1, "test": 0.15, "calibration": 0.05}
BORROWED_CALIBRATION = 2500  # The size of the ACE thesis's calibration set.
_MANY_COPIES = (
    0.05  # Beyond this share, sets of copies are drawn as groups are, to meet the shares.
)

# Of two splits that share a picture or a group, the later gives it up. So test changes no other.
_PRECEDENCE = ("train", "calibration", "val", "test")


@dataclass(frozen=True, kw_only=True)
class Splits:
    """Ascending row positions. Disjoint, but calibration is part of train if none is held out."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    calibration: np.ndarray
    val_redrawn: bool  # Whether each repeat has other validation images.

    def describe(self) -> str:
        borrowed = " (from train)" if self.calibration[0] in self.train else ""
        return (
            f"train {len(self.train):,}, val {len(self.val):,}, test {len(self.test):,}, "
            f"calibration {len(self.calibration):,}{borrowed}"
        )


def make_splits(
    index: pd.DataFrame,
    classes: Sequence[str],
    *,
    shares: Mapping[str, float] | None,
    repeat: int,
    resplit: bool,
    seed: int,
    by: SplitBy = "content",
) -> Splits:
    """Pools and splits by `shares`. With None, keeps the source's splits and carves the rest.

    `resplit` always pools, since a source's own test split cannot be redrawn. Test is drawn `by`
    each picture's content, or like the other splits by its place in the order of the files.
    """
    index = with_pictures(index)
    sound = (index["error"] == "").to_numpy(dtype=bool)
    given = {} if shares or resplit else _own_splits(index, sound)
    rows = given.pop("train") if given else np.flatnonzero(sound)
    shares = shares or DEFAULT_SHARES
    if min(shares.get(name, 0) for name in ("train", "val", "test")) <= 0:
        raise InputError("data.split needs a share above 0 for each of train, val and test.")
    pool = replace(pool_of(index.iloc[rows], classes), rows=rows)
    sizes = pool.images_per_class()
    missing = [name for name in ("test", "val") if name not in given]
    _refuse_small_classes(pool, classes, ["train", *reversed(missing)], own=bool(given))

    keys = {
        "test": (seed, 0, repeat if resplit else 0),
        "val": (seed, 1, repeat),
        "calibration": (seed, 2, repeat),
    }
    draws = {}
    for step, name in enumerate(missing):
        wanted = np.maximum(_rounded(sizes * shares[name]), sizes > 0)
        draws[name] = Draw(wanted=wanted, spare=len(missing) - step, key=keys[name])
    wanted = _rounded(sizes * shares.get("calibration", 0))
    if "calibration" not in given and wanted[sizes > 0].all():
        draws["calibration"] = Draw(wanted=wanted, spare=1, key=keys["calibration"])

    masks, rest = {}, pool
    if by == "content" and (test := draws.pop("test", None)):
        lot = lots(index.iloc[rows], pool.units, test.key)
        masks["test"] = draw_by_lot(pool, lot, shares["test"], test.spare)
        rest = pool[~masks["test"]]
    if by == "content" and len(pd.unique(pool.units)) < (1 - _MANY_COPIES) * len(rows):
        rest = replace(rest, grouped=True)
    for name, drawn in zip(draws, draw_units(rest, list(draws.values())), strict=True):
        masks[name] = np.isin(rows, rest.rows[drawn])

    in_train = np.ones(len(rows), dtype=bool)
    for name, drawn in masks.items():
        if name == "calibration" and not pool[drawn].images_per_class()[sizes > 0].all():
            continue
        if not drawn.any():
            raise InputError(f"The groups are too few to hold any out for {name}.")
        given[name] = rows[drawn]
        in_train &= ~drawn
    if "calibration" not in given:
        given["calibration"] = _borrow(pool[in_train], keys["calibration"])
    return Splits(train=rows[in_train], **given, val_redrawn="val" in missing)


def pool_of(index: pd.DataFrame, classes: Sequence[str]) -> Pool:
    """All rows of an index. A unit is whatever copies and groups join, named by its first row."""
    groups = _groups(index)
    return Pool(
        rows=np.arange(len(index)),
        labels=index["label"].to_numpy(dtype=np.int64),
        units=link(pd.factorize(with_pictures(index)["picture"])[0], groups),
        classes=len(classes),
        grouped=bool((groups >= 0).any()),
    )


def leaking(index: pd.DataFrame) -> np.ndarray:
    """A mask of the images that the source's own splits must do without."""
    sound = (index["error"] == "").to_numpy(dtype=bool)
    leaks = sound & (index["split"] != "").to_numpy(dtype=bool)
    for rows in _without_leaks(with_pictures(index), sound).values():
        leaks[rows] = False
    return leaks


def _groups(index: pd.DataFrame) -> np.ndarray:
    return np.where(
        (index["group"] == "") | (index["error"] != ""),
        -1,
        pd.factorize(index["group"].str.lower())[0],
    )


def _without_leaks(index: pd.DataFrame, sound: np.ndarray) -> dict[str, np.ndarray]:
    # A near copy with another label is no leak: it may differ in the very defect that is sought.
    labelled = index.groupby(["picture", "label"]).ngroup().to_numpy()
    ties = [pd.factorize(index["pixel_digest"])[0], labelled, _groups(index)]
    kept = {}
    taken = np.zeros(len(index), dtype=bool)
    for name in _PRECEDENCE:
        if (members := sound & (index["split"] == name).to_numpy(dtype=bool)).any():
            for codes in ties:
                members &= ~np.isin(codes, codes[taken & (codes >= 0)])
            kept[name] = np.flatnonzero(members)
            taken |= members
    return kept


def _own_splits(index: pd.DataFrame, sound: np.ndarray) -> dict[str, np.ndarray]:
    given = _without_leaks(index, sound)
    advice = "Set data.split to pool the images and split them anew."
    if given and "train" not in given:
        raise InputError(f"The source has {' and '.join(given)} but no train split. {advice}")
    if emptied := [name for name, rows in given.items() if not len(rows)]:
        raise InputError(
            f"Every image of the source's {emptied[0]} split shares its picture or its group with "
            f"another split. {advice}"
        )
    if "test" not in given and "val" in given:
        given["test"] = given.pop("val")
    return given


def _refuse_small_classes(pool: Pool, classes: Sequence[str], parts: list[str], own: bool) -> None:
    units = pool.units_per_class()
    # A class that a source's train split lacks is reported, and keeps its label.
    small = np.flatnonzero((units < len(parts)) & ((units > 0) | (not own))).tolist()
    if small:
        noun = "group" if pool.grouped else "distinct image"
        named = some(f"{classes[label]} ({count(units[label], noun)})" for label in small)
        raise InputError(
            f"Too small to split: {named}. "
            f"A class needs {len(parts)}{' in train' if own else ''}, one for each of "
            f"{', '.join(parts)}. Copies count as one. Add images, or remove the class."
        )
    if np.count_nonzero(units) < 2:
        raise InputError("The train split holds only one class. A classifier needs two or more.")


def _borrow(train: Pool, key: tuple[int, ...]) -> np.ndarray:
    wanted = np.ceil(train.images_per_class() * BORROWED_CALIBRATION / len(train.rows))
    return train.rows[draw_images(train, wanted.astype(np.int64), key)]


def _rounded(sizes: np.ndarray) -> np.ndarray:
    return np.floor(sizes + 0.5).astype(np.int64)
