import numpy as np
import pandas as pd
import pytest

from ace_ray import images
from ace_ray.errors import InputError


def drawn(sizes, seed=0, repeat=0, **columns):
    labels = np.repeat(range(len(sizes)), sizes)
    names = [f"{row}.png" for row in range(len(labels))]
    defaults = {"split": "", "group": "", "pixel_digest": names, "error": ""}
    index = pd.DataFrame({"name": names, "label": labels} | defaults | columns)
    classes = list("abcde")[: len(sizes)]
    splits = images.make_splits(
        index, classes, shares=None, repeat=repeat, resplit=False, seed=seed
    )
    return splits, images.pool_of(index, classes)


def folds_of(splits, pool, seen=None):
    return images.make_folds(splits, pool, pool.rows < 0 if seen is None else seen, seed=0)


def test_folds_are_the_splits_without_a_stratified_third():
    splits, pool = drawn([300, 100, 40])
    outside = np.setdiff1d(pool.rows, splits.test)
    for fold in folds_of(splits, pool):
        sizes = np.bincount(pool.labels[fold.test])
        assert (abs(sizes - np.bincount(pool.labels[outside]) / 3) < 1).all()
        for name in ("train", "val", "calibration"):
            rows = getattr(splits, name)
            np.testing.assert_array_equal(getattr(fold, name), np.setdiff1d(rows, fold.test))
            assert abs(len(getattr(fold, name)) - len(rows) * 2 / 3) <= 2


@pytest.mark.parametrize("seed", range(24))
def test_folds_partition_whole_units_and_every_training_keeps_every_class(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([3, 3, 4, 7, 30], size=rng.integers(2, 5))
    groups = (np.arange(3 * sizes.sum()) // 3).astype(str)
    splits, pool = drawn(sizes * 3, seed, group=groups) if seed % 2 else drawn(sizes, seed)
    folds = folds_of(splits, pool)
    held_out = np.sort(np.concatenate([fold.test for fold in folds]))
    np.testing.assert_array_equal(held_out, np.setdiff1d(pool.rows, splits.test))
    for fold in folds:
        used = np.concatenate([fold.train, fold.val, fold.calibration])
        assert not np.isin(pool.units[used], pool.units[[*fold.test, *splits.test]]).any()
        assert len(set(pool.labels[fold.train])) == len(sizes)
        assert len(fold.val) and len(fold.calibration)
        if len(set(pool.units[used])) > len(sizes):
            assert not np.isin(pool.units[fold.val], pool.units[fold.train]).any()


def test_the_only_image_of_a_class_always_trains():
    splits, pool = drawn([12, 2], split=["train"] * 8 + ["val"] * 2 + ["test"] * 3 + ["train"])
    assert all(13 in fold.train and 13 not in fold.test for fold in folds_of(splits, pool))


@pytest.mark.parametrize("past", ["same images", "last week", "another seed"])
def test_images_that_the_weights_have_seen_judge_nothing(past):
    splits, pool = drawn([600, 200])
    earlier = drawn([600, 200], seed=1)[0] if past == "another seed" else splits
    seen = ~np.isin(pool.rows, earlier.test)
    if past == "last week":
        seen[::10] = False
    moved = images.judged_on_unseen(splits, pool, seen, seed=0)
    for rows in (moved.val, moved.test, *(fold.test for fold in folds_of(moved, pool, seen))):
        assert not seen[rows].any()
    assert set(pool.labels[moved.val]) == set(pool.labels[moved.test]) == {0, 1}
    assert len(moved.test) >= 0.45 * (~seen).sum()
    assert sorted([*moved.train, *moved.val, *moved.test, *moved.calibration]) == list(range(800))
    again = images.judged_on_unseen(drawn([600, 200], repeat=1)[0], pool, seen, seed=0)
    np.testing.assert_array_equal(again.test, moved.test)
    if past == "last week":
        np.testing.assert_array_equal(moved.test, splits.test)
        assert not seen[moved.train].all()


def test_weights_that_have_seen_everything_are_refused():
    splits, pool = drawn([20, 20])
    assert images.judged_on_unseen(splits, pool, pool.rows < 0, seed=0) is splits
    with pytest.raises(InputError, match="40 of these 40 images"):
        images.judged_on_unseen(splits, pool, pool.rows >= 0, seed=0)
