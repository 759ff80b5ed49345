import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ace_ray.errors import InputError
from ace_ray.images import DEFAULT_SHARES, check, make_splits

PARTS = ["train", "val", "test", "calibration"]


def index_of(sizes, **columns):
    labels = np.repeat(range(len(sizes)), sizes)
    names = [f"{row}.png" for row in range(len(labels))]
    defaults = {"split": "", "group": "", "pixel_digest": names, "error": ""}
    return pd.DataFrame({"name": names, "label": labels} | defaults | columns)


def with_own(**sizes):
    splits = [name for name, size in sizes.items() for _ in range(size)]
    return index_of([len(splits)] * 2, split=splits * 2)


def split(index, shares=None, repeat=0, resplit=False, seed=0, by="content"):
    """The names in each part."""
    classes = list("abcde")[: index["label"].max() + 1]
    made = make_splits(
        index, classes, shares=shares, repeat=repeat, resplit=resplit, seed=seed, by=by
    )
    for rows in (getattr(made, part) for part in PARTS):
        assert rows.dtype == np.int64 and (np.diff(rows) > 0).all()
    parts = {part: set(index["name"].iloc[getattr(made, part)]) for part in PARTS}
    return parts | {"val_redrawn": made.val_redrawn}


def counts(index, parts):
    return [np.bincount(index["label"][index["name"].isin(parts[p])]).tolist() for p in PARTS]


def test_default_shares_are_stratified():
    index = index_of([100, 20])
    assert counts(index, split(index, by="order")) == [[70, 14], [10, 2], [15, 3], [5, 1]]


def test_a_seed_always_gives_the_same_images():
    assert split(index_of([10, 10]))["test"] == {"5.png", "7.png", "15.png"}
    assert split(index_of([10, 10]), by="order")["test"] == {"2.png", "3.png", "16.png", "18.png"}


def test_repeats_keep_test_unless_resplit():
    index = index_of([100, 100])
    first, second = split(index), split(index, repeat=1)
    assert first["test"] == second["test"] != split(index, repeat=1, resplit=True)["test"]
    assert first["val"] != second["val"] and first["val_redrawn"]
    assert first["test"] != split(index, seed=1)["test"]


def test_calibration_is_borrowed_from_train_when_none_is_held_out():
    index = index_of([4000, 1000])
    parts = split(index, {"train": 0.7, "val": 0.15, "test": 0.15, "calibration": 0}, by="order")
    assert counts(index, parts) == [[2800, 700], [600, 150], [600, 150], [2000, 500]]
    assert parts["calibration"] < parts["train"]
    tiny = index_of([3, 3])
    assert counts(tiny, split(tiny)) == [[1, 1]] * 4


def test_own_splits_are_kept_and_the_rest_is_carved_from_train():
    index = with_own(train=100, test=30)
    parts = split(index)
    assert counts(index, parts) == [[85, 85], [10, 10], [30, 30], [5, 5]]
    assert parts["test"] == set(index.query("split == 'test'")["name"])
    assert counts(index, split(index, DEFAULT_SHARES, by="order"))[2] == [20, 20]
    assert split(index, resplit=True)["test"] != parts["test"]
    assert not split(with_own(train=100, val=9, test=30))["val_redrawn"]


def test_without_a_test_split_val_is_held_out_as_test():
    assert split(with_own(train=100, val=30)) == split(with_own(train=100, test=30))


def test_a_change_to_test_changes_no_other_split():
    index = with_own(train=50, test=10)
    before = split(index)
    leaked = index.assign(pixel_digest=index["pixel_digest"].replace("55.png", "3.png"))
    for changed in (leaked, index.drop(55)):
        assert split(changed) == before | {"test": before["test"] - {"55.png"}}
    assert "test does without: 55.png" in str(check(leaked, "ab", skip_broken=False).notes)


def test_a_group_that_spans_own_splits_stays_in_train():
    index = with_own(train=20, val=5, test=5)
    index.loc[[0, 20, 25], "group"] = ["patient", "Patient", "patient"]
    parts = split(index)
    assert not {"20.png", "25.png"} & set().union(*(parts[part] for part in PARTS))
    with pytest.raises(InputError, match=r"Set data\.split"):
        split(index.assign(group="patient"))


@pytest.mark.parametrize("new", ["another picture", "7.png", "150.png"])
def test_editing_an_image_moves_no_unrelated_image(new):
    index = index_of([100, 100])
    edited = index.assign(pixel_digest=index["pixel_digest"].replace("40.png", new))
    for seed in range(5):
        before, after = (split(each, seed=seed, by="order") for each in (index, edited))
        assert all(before[part] ^ after[part] <= {"40.png", new} for part in PARTS)


@pytest.mark.parametrize(("by", "within"), [("order", 0.03), ("content", 0.06)])
def test_groups_of_mixed_classes_are_stratified(by, within):
    rng = np.random.default_rng(0)
    index = index_of([3000, 900, 100], group=rng.integers(0, 300, 4000).astype(str))
    shares = np.divide(counts(index, split(index, by=by)), [3000, 900, 100])
    np.testing.assert_allclose(shares.T, [list(DEFAULT_SHARES.values())] * 3, atol=within)


def test_every_class_is_near_its_share_of_test():
    sizes = np.array([3, 8, 20, 100, 1000])
    index = index_of(sizes)
    for seed in range(20):
        train, val, test, _ = counts(index, split(index, seed=seed))
        assert min(*train, *test) > 0 and val == [1, 1, 2, 10, 100]
        assert (abs(test - 0.15 * sizes) < np.maximum(3, 0.05 * sizes) + 1).all()


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("gone", [0.05, 0.3])
def test_images_keep_their_side_of_test_when_others_come_or_go(gone, grouped):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        index = index_of([900, 400, 200], group=rng.integers(0, 400, 1500).astype(str))
        index = index if grouped else index.assign(group="")
        fewer = index.sample(frac=1 - gone, random_state=seed)  # In another order, too.
        before, after = split(fewer, seed=seed)["test"], split(index, seed=seed)["test"]
        assert len((before ^ after) & set(fewer["name"])) <= len(before) / 20


def test_a_smaller_copy_joins_the_side_of_its_original():
    index = index_of([200, 200], width=9, height=9, picture=range(400))
    copies = index[::4].assign(width=5, pixel_digest=lambda rows: "copy of " + rows["name"])
    both = pd.concat([copies, index], ignore_index=True)
    assert split(both)["test"] == split(index)["test"]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (index_of([9, 2]), r"b \(2 distinct images\)"),
        (index_of([3, 3], pixel_digest=list("xyzwww")), r"b \(1 distinct image\)"),
        (index_of([3, 3], group=list("pqrppq")), r"b \(2 groups\)"),
        (index_of([3, 3], error=[""] * 3 + ["empty"] * 3), r"b \(0 distinct images\)"),
        (with_own(val=5, test=5), "no train split"),
    ],
)
def test_refusals(index, message):
    with pytest.raises(InputError, match=message):
        split(index)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.integers(15, 60), min_size=2, max_size=4),
    copies=st.sampled_from([0, 0.05, 0.4]),
    grouped=st.booleans(),
    own=st.booleans(),
    by=st.sampled_from(["content", "order"]),
    seed=st.integers(0, 10**6),
)
def test_nothing_leaks_and_broken_images_leave_no_trace(sizes, copies, grouped, own, by, seed):
    rng, total = np.random.default_rng(seed), sum(sizes)
    rows = np.arange(total)
    index = index_of(
        sizes,
        pixel_digest=np.where(rng.random(total) < copies, rows - rng.integers(1, 3, total), rows),
        group=np.where(grouped & (rng.random(total) < 0.3), rows // 3, "").astype(str),
        error=np.where(rng.random(total) < 0.1, "empty", ""),
        split=np.where(rows % 15 > 11, "test", "train") if own else "",
    )
    sound = index[index["error"] == ""]
    try:
        parts = split(index, seed=seed, by=by)
    except InputError:
        assert own and (copies or grouped)
        return
    assert parts == split(sound, seed=seed, by=by)
    assert parts["test"] == split(index, seed=seed, repeat=1, by=by)["test"]
    held = PARTS[:3] if parts["calibration"] <= parts["train"] else PARTS
    placed = pd.concat(sound[sound["name"].isin(parts[part])].assign(part=part) for part in held)
    assert placed["name"].is_unique and (own or len(placed) == len(sound))
    assert placed.groupby("pixel_digest")["part"].nunique().max() == 1
    assert (placed.query("group != ''").groupby("group")["part"].nunique() == 1).all()
    for part in ["train", "val"] if own else held:
        assert placed[placed["part"] == part]["label"].nunique() == len(sizes)


def test_broken_images_stop_a_run_unless_skipped():
    index = index_of([3, 3], error=["", "the file is empty", "", "", "", ""])
    with pytest.raises(InputError, match=r"(?s)1\.png: the file is empty.*data\.skip_broken: true"):
        check(index, "ab", skip_broken=False)
    assert check(index, "ab", skip_broken=True).skipped == {"1.png": "the file is empty"}


def test_duplicates_and_imbalance_are_reported():
    assert check(index_of([8, 2]), "ab", skip_broken=False).notes == []
    index = index_of([10, 2], pixel_digest=list("ppqrstuvwxyq"), split=["test"] + ["train"] * 11)
    copies, shared, mislabelled, _, imbalance, _ = check(index, "ab", skip_broken=False).notes
    assert "2 pictures in 4 files" in copies
    assert "own splits" in shared and "(0.png = 1.png)" in shared
    assert "two labels" in mislabelled and "(2.png = 11.png)" in mislabelled
    assert "a has 10 images and b has 2" in imbalance and "83%" in imbalance
