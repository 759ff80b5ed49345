import os
import subprocess
import sys
import unicodedata

import pytest

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.io import cache as cache_module

RENAMINGS = {
    "split names": lambda p: p.replace("train/", "Train/").replace("val/", "validation/"),
    "split suffixes": lambda p: p.replace("/", "_set/", 1),
    "upper-case extension": lambda p: p.replace(".png", ".PNG"),
    "wrong extension": lambda p: p.replace(".png", ".jpg"),
    "no extension": lambda p: p.removesuffix(".png"),
    "nested": lambda p: f"/day {9 - int(p[-5])}/".join(p.rsplit("/", 1)),
    "top folders": lambda p: f"Fotos [2024]/espécies (v2)/{p}",
    "repeated split folder": lambda p: f"{p.split('/')[0]}/{p}",
    "class above split": lambda p: "{1}/{0}/{2}".format(*p.split("/")),
    "class case differs by split": lambda p: p.replace("test/ant", "test/Ant"),
}


def test_classes_splits_and_order(clean):
    assert clean.classes == ["ant", "bee"]
    assert clean.entries["label"].tolist() == [0] * 10 + [1] * 10
    assert clean.entries["split"].tolist() == (["train"] * 6 + ["val"] * 2 + ["test"] * 2) * 2
    assert clean.entries["name"][0] == "train/ant/ant00.png"
    assert clean.local
    assert clean.notes == []


@pytest.mark.parametrize("rename", RENAMINGS.values(), ids=RENAMINGS)
def test_other_layouts_give_the_clean_result(rename, photos, write, survey, clean):
    assert (
        survey(write({rename(path): data for path, data in photos.items()})).digest == clean.digest
    )


def test_clutter_is_neither_image_nor_class(photos, write, survey, clean, picture):
    clutter = [
        *(".DS_Store", "train/ant/._ant00.png", "__MACOSX/train/ant/a.png", "train/ant/Thumbs.db"),
        *("train/@eaDir/a.png", "train/ant/@eaDir/a.png", "train/.ipynb_checkpoints/a.png"),
    ]
    found = survey(write(photos | dict.fromkeys(clutter, picture(0))))
    assert (found.digest, found.notes) == (clean.digest, [])


def test_what_is_ignored_is_noted(photos, write, survey, clean, picture):
    root = write(photos | {"cover.png": picture(0), "README.md": "hello", "test/7.png": picture(1)})
    (root / "train" / "wasp").mkdir()
    found = survey(root)
    assert found.digest == clean.digest
    assert all(
        n in str(found.notes) for n in ["cover.png", "README.md", "test/7.png", "train/wasp"]
    )


def test_links_are_followed_but_not_in_circles(photos, write, survey, clean, tmp_path):
    real, root = write(photos), tmp_path / "links"
    (root / "train" / "bee").mkdir(parents=True)
    for name in ["val", "test", "train/ant", *(p for p in photos if p.startswith("train/bee"))]:
        (root / name).symlink_to(real / name)
    (root / "train" / "bee" / "up").symlink_to(root)
    assert survey(root).digest == clean.digest


def test_a_dangling_link_is_a_broken_image(photos, write, survey, indexed):
    root = write(photos)
    (root / "train/ant/gone.png").symlink_to(root / "nowhere.png")
    index = indexed(survey(root)).set_index("name")
    assert index["error"]["train/ant/gone.png"] == "the file is missing"


def test_a_home_inside_the_source_is_no_class(write, picture):
    root = write({f"{label}/1.png": picture(label) for label in ["ant", "bee", "runs"]})
    assert images.survey(str(root), root / "runs" / "cache").classes == ["ant", "bee"]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["bus", "train"], ["bus", "train"]),
        (["train/bus", "train/train", "test/bus", "test/train"], ["bus", "train"]),
        (["A", "a"], ["A", "a"]),
        (["train/b", f"train/{unicodedata.normalize('NFD', 'é')}", "test/é"], ["b", "é"]),
    ],
)
def test_class_names(folders, classes, write, survey, picture):
    assert survey(write({f"{name}/1.png": picture(name) for name in folders})).classes == classes


def test_a_class_missing_from_a_split_shifts_no_label(photos, write, survey, indexed):
    found = survey(write({p: data for p, data in photos.items() if "test/ant" not in p}))
    assert found.entries.query("split == 'test'")["label"].tolist() == [1, 1]
    notes = images.check(indexed(found), found.classes, skip_broken=False).notes
    assert notes == ["The source's test split has no image of ant."]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no images"),
        (["ant/1.png", "ant/2.png"], "only one class"),
        (["train/ant/1.png", "test/ant/2.png"], "only one class, ant"),
        (["1.png", "2.png"], "subfolder for each class"),
        (["train/1.png", "test/2.png"], "subfolder for each class"),
        (["ant/1.png", "bee/1.png", "bee/IMG_7.HEIC"], "HEIC cannot be read.*bee/IMG_7.HEIC"),
        (["train/ant/1.png", "train/bee/1.png", "extra/1.png"], "train/ looks like a split"),
        (["ant/train/1.png", "ant/test/1.png", "bee/1.png"], "ant/ holds splits"),
        ([os.fsdecode(b"ant/caf\xe9.png"), "bee/1.png"], "not valid UTF-8"),
    ],
)
def test_refusals(paths, message, write, survey, picture):
    with pytest.raises(InputError, match=message):
        survey(write({path: picture(0) for path in paths}))


def test_raw_beside_its_jpeg_is_only_noted(photos, write, survey, clean):
    found = survey(write(photos | {"train/ant/ant00.NEF": b"II*\0"}))
    assert found.digest == clean.digest
    assert "ant00.NEF" in found.notes[0]


def test_a_missing_path_gets_a_suggestion(photos, write, survey, tmp_path):
    root = write(photos)
    with pytest.raises(InputError, match=f"Did you mean {root}/train"):
        survey(tmp_path / "Photo" / "train")
    with pytest.raises(InputError, match="Did you mean cifar10"):
        survey(tmp_path / "CIFAR-10")


def test_the_digest_follows_content_alone(photos, write, survey, picture, tmp_path):
    root = write(photos)
    first = survey(root).digest
    root = root.rename(tmp_path / "moved")
    image = root / "train/ant/ant00.png"
    os.utime(image, (1, 1))
    digests = [survey(root).digest]
    assert digests == [first]
    for edit in [
        lambda: (image.write_bytes(picture("new")), os.utime(image, (1, 1))),
        lambda: (root / "val/ant/z.png").write_bytes(picture("added")),
        lambda: (root / "val/ant/z.png").rename(root / "test/ant/z.png"),
        lambda: (root / "test/ant/z.png").rename(root / "test/bee/z.png"),
        lambda: [(split / "bee").rename(split / "wasp") for split in root.iterdir()],
    ]:
        edit()
        digests.append(survey(root).digest)
    digests.append(survey(root, group=r"\d+|$").digest)
    assert len(set(digests)) == 7


def test_a_second_survey_reads_only_what_changed(photos, write, survey, picture, monkeypatch):
    root = write(photos)
    survey(root)
    read, real = [], cache_module.read_many
    monkeypatch.setattr(cache_module, "read_many", lambda files: read.extend(files) or real(files))
    (root / "val/bee/bee06.png").write_bytes(picture("new") + b"\0")
    survey(root)
    assert [file.path for file in read] == ["val/bee/bee06.png"]


def test_groups_come_from_the_path(photos, write, survey):
    root = write(photos)
    assert survey(root, group=r"0(\d)\.png").entries["group"].tolist() == list("0123456789") * 2
    with pytest.raises(InputError, match=r"does not match.*test/bee/bee08"):
        survey(root, group=r"ant\d+")
    with pytest.raises(InputError, match="no regular expression"):
        survey(root, group="(")


def test_per_class_keeps_a_fixed_subset_in_proportion(photos, write, survey):
    entries = survey(write(photos), per_class=5).entries
    sizes = entries.groupby(["label", "split"]).size().unstack()
    assert sizes.to_dict("list") == {"train": [3, 3], "val": [1, 1], "test": [1, 1]}
    assert survey(write(photos, "copy"), per_class=5).entries["name"].equals(entries["name"])
    assert len(survey(write(photos), per_class=11).entries) == 20


def test_digits(survey):
    found = survey("digits")
    assert (found.classes, len(found.entries)) == (list("0123456789"), 1797)
    top_row = images.decode_entries(found.entries[:1], 8).pixels[0, 0, :, 0]
    assert top_row.tolist() == [0, 0, 80, 207, 143, 16, 0, 0]  # 0 0 5 13 9 1 0 0, out of 16


def test_the_package_is_light_to_import():
    code = (
        "import sys, ace_ray.images; print({'torch', 'ray', 'sklearn', 'scipy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
