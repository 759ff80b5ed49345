import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.copies import compare
from ace_ray.images.fingerprints import LENGTH, fingerprint


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def image_of(values):
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def scene(rng):
    return image_of(rng.integers(0, 256, (6, 6, 3))).resize((48, 48), Image.Resampling.BICUBIC)


def altered(image, rng):
    stream = io.BytesIO()
    image = ImageEnhance.Brightness(image).enhance(rng.uniform(0.8, 1.2))
    image.resize(tuple(rng.integers(32, 72, 2))).save(stream, "JPEG", quality=70)
    return Image.open(stream)


def part(rng, defect):
    """A washer under a camera's noise. A defect is always in one of four places."""
    values = rng.normal(60, 4, (48, 48, 3))
    values[abs(np.hypot(*np.mgrid[-24:24, -24:24]) - 14) < 5] += 120
    if defect:
        top, left = rng.choice([12, 32], 2)
        values[top : top + 3, left : left + 4] = 10
    return image_of(values)


def index_of(pictures, labels=0, **columns):
    facts = {
        "name": [f"{row}.png" for row in range(len(pictures))],
        "pixel_digest": [f"{hash(each.tobytes()) % 2**64:016x}" for each in pictures],
        "fingerprint": list(map(fingerprint, pictures)),
    }
    return pd.DataFrame(facts | {"label": labels, "split": "", "group": "", "error": ""} | columns)


def found(index, **options):
    return images.with_pictures(index, **options)["picture"].tolist()


def split(index):
    return images.make_splits(index, "ab", shares=None, repeat=0, resplit=False, seed=0)


def test_altered_copies_are_found_and_share_a_split(rng):
    originals = [scene(rng) for _ in range(60)]
    index = index_of([altered(o, rng) for o in originals for _ in range(4)], np.arange(240) // 120)
    assert found(index) == list(np.arange(240) // 4 * 4)
    assert len(set(found(index, copies="exact"))) == 240
    splits = split(index)
    for rows in (splits.train, splits.val, splits.test):
        assert set(np.bincount(rows // 4)) - {0} == {4}
    assert len(splits.val) == 24


def test_a_source_s_test_split_loses_copies_but_not_a_marked_twin(rng):
    pictures = [scene(rng) for _ in range(40)]
    marked = pictures[1].copy()
    marked.paste("black", (20, 20, 23, 23))
    index = index_of(
        [*pictures, altered(pictures[0], rng), marked],
        [0] * 15 + [1] * 15 + [0, 1] * 6,
        split=["train"] * 30 + ["test"] * 12,
    )
    assert found(index)[40:] == [0, 1]
    assert split(index).test.tolist() == [*range(30, 40), 41]


@pytest.mark.parametrize(("sound", "faulty"), [(15, 15), (300, 40)])
def test_parts_that_all_look_alike_are_no_copies(sound, faulty, rng):
    labels = [0] * sound + [1] * faulty
    index = index_of([part(rng, defect) for defect in labels], labels)
    assert len(set(found(index))) == len(labels)
    fresh = index_of([part(rng, defect) for defect in [0, 1] * 20])
    assert not images.Seen.of(index).among(fresh).any()


def test_flat_colours_and_digits_stay_apart(survey, indexed):
    flat = [Image.new("RGB", (9 + number, 9), (number, 0, 200)) for number in range(20)]
    assert len(set(found(index_of(flat)))) == 20
    assert len(set(found(indexed(survey("digits"))))) > 0.995 * 1797


def test_a_chain_of_look_alikes_swallows_nothing_and_hides_no_copies(rng):
    ends = [scene(rng) for _ in range(5)]
    video = [Image.blend(ends[n // 40], ends[n // 40 + 1], n % 40 / 40) for n in range(160)]
    others = [scene(rng) for _ in range(20)]
    index = index_of([*others, *(altered(o, rng) for o in others), *video], [0] * 40 + [1] * 160)
    assert found(index) == [*range(20), *range(20), *range(40, 200)]


def test_copies_are_found_among_more_images_than_are_compared_directly(rng):
    prints = rng.integers(-40, 41, (3001, LENGTH), dtype=np.int16)
    prints[-500:] = prints[:500] + rng.integers(-8, 9, (500, LENGTH))
    first = compare(prints, np.zeros(3001, dtype=int)).first
    assert (first[:-500] == np.arange(2501)).all() and (
        first[-500:] == np.arange(500)
    ).mean() > 0.98


def test_an_exporter_s_names_join_the_variants_of_one_original(rng):
    uuid = "0a1b2c3d-0000-4000-8000-0123456789a"
    names = {
        "train/a/IMG_1_jpg.rf.3f9a.jpg": 0,
        "valid/a/IMG_1_jpg.rf.77b0_jpg.rf.12cd.jpg": 0,
        "a/IMG_1.jpg": 0,
        "a/IMG_10_png.rf.aa01.jpg": 3,
        f"a/a_original_cat.jpg_{uuid}b.jpg": 4,
        f"a/a_original_cat.jpg_{uuid}c.jpg": 4,
        "a/monday/7.jpg": 6,
        "a/tuesday/7.jpg": 7,
        "b/IMG_1_jpg.rf.9c9c.jpg": 8,
    }
    index = index_of([scene(rng) for _ in names], [0] * 8 + [1], name=list(names))
    assert found(index) == list(names.values())
    common = index_of(
        [scene(rng) for _ in range(60)], name=[f"i_jpg.rf.{n}.jpg" for n in range(60)]
    )
    assert len(set(found(common))) == 60


def test_a_model_knows_its_images_and_their_copies_and_no_others(rng):
    pictures = [scene(rng) for _ in range(200)]
    index = index_of(pictures)
    seen = images.Seen.of(index[:60]) | images.Seen.of(index[40:100])
    text = seen.to_text()
    assert len(seen) == 100 and len(text) < 3300 and images.Seen.from_text(text) == seen
    assert seen.among(index).tolist() == [True] * 100 + [False] * 100
    copies = seen.among(index_of([altered(each, rng) for each in pictures]))
    assert copies[:100].mean() >= 0.95 and not copies[100:].any()
    assert not images.Seen.from_text("").among(index).any() and not images.Seen().to_text()
    for damaged in (text[:-8], "2" + text[1:], "1:é"):
        with pytest.raises(InputError, match="damaged"):
            images.Seen.from_text(damaged)


def test_stored_models_keep_knowing_their_images():
    """The text is as a model stored it. Only a new format number may change its meaning."""
    waves = np.sin(np.arange(48 * 48 * 3).reshape(48, 48, 3) ** 2 / 90_000) * 100 + 128
    index = index_of([image_of(waves)], pixel_digest="11" * 16)
    stored = "1:eJxjYACBKUUvDX23y8+cI8My/ZhkUYkgAEW/BwY="
    assert images.Seen.from_text(stored).among(index).all()
