"""A sweep's images, from its spec to the parts that stages read. Decoding runs in this process."""

import numpy as np
import pytest

from ace_ray import images
from ace_ray.shards import lay_out
from sweeps.errors import SweepError
from sweeps.home import Home
from sweeps.planning.data import SweepData
from sweeps.spec.loading import load
from sweeps.stages.shards import FACTS_FILE


@pytest.fixture(scope="module")
def photos(new_project):
    sweep = "data: {source: photos, size: 8}\nmodels: net.py:build\nrepeats: 2"
    return new_project().with_photos().write("sweep.yaml", sweep)


@pytest.fixture
def opened(photos, tmp_path):
    def opened(*overrides, decoded=True):
        home = Home(tmp_path)
        spec, store = load(str(photos.folder / "sweep.yaml"), overrides), home.store()
        data = SweepData(spec, store, home.cache)
        if decoded and not data.decoded:
            attempt, facts = store.attempt(data.table(8)), facts_of(data)
            attempt.write(FACTS_FILE, facts.to_parquet())
            attempt.commit({})
        return data

    return opened


def facts_of(data):
    return images.decode_entries(data.catalogue.entries, []).facts


def ids(data, split, repeat=0, fold=None):
    return set(data.rows(data.part(8, split, repeat, fold)).ids)


def test_only_a_margin_or_the_setting_crops(opened):
    def stored(size, *overrides):
        table = opened(*overrides, decoded=False).table(size)
        return table.side, table.fit

    assert stored(8) == stored(8, "data.resize=8") == (8, "whole")
    assert stored(96) == (96, "whole") and stored(8, "data.fit=crop") == (8, "crop")
    assert stored(8, "data.resize=10") == (10, "crop")
    assert stored(96, "data.resize=10") == (120, "crop")
    with pytest.raises(SweepError, match="asks for a crop"):
        stored(8, "data.resize=10", "data.fit=whole")


def test_it_is_described_before_and_after_decoding(opened):
    before = opened(decoded=False)
    opening, roughly = before.describe()
    assert opening == "120 images in 3 classes: blue 40, green 40, red 40"
    assert roughly.startswith("Splits, roughly: train ")
    assert before.table(224).disk >= 120 * 3 * 224**2
    after = opened()
    sizes = (f"{split} {size}" for split, size in after.record().splits.items())
    assert after.describe() == [opening, f"Splits: {', '.join(sizes)}"]


def test_folds_hold_out_everything_outside_test_once(opened):
    data = opened()
    held_out = [ids(data, "held_out", fold=fold) for fold in range(images.FOLDS)]
    assert sorted([*ids(data, "test"), *(row for rows in held_out for row in rows)]) == [
        *range(120)
    ]
    assert ids(data, "train", fold=1) == ids(data, "train") - held_out[1]
    assert data.part(8, "train", 0, 1).content != data.part(8, "train", 0).content


def test_what_the_starting_weights_have_seen_only_trains(opened):
    data = opened()
    met = set(range(0, 120, 2))
    assert ids(data, "test") & met
    data.start_from({"mine": images.Seen.of(facts_of(data)[::2]), "theirs": None})
    judging = [ids(data, split, repeat) for split in ("val", "test") for repeat in (0, 1)]
    judging += [ids(data, "held_out", fold=fold) for fold in range(images.FOLDS)]
    assert all(rows and not rows & met for rows in judging)
    moved, unknown = data.record().notes
    assert (
        "60 images" in moved and "cannot know which images trained the weights of theirs" in unknown
    )


def test_the_shards_of_a_larger_side_lie_within_those_of_a_smaller():
    splits = ["train"] * 5003 + ["test"] * 70
    small, large = (lay_out(splits, 3 * side**2)[0] for side in (64, 1000))
    assert small.max() < large.max() == len(np.unique([small, large], axis=1).T) - 1
