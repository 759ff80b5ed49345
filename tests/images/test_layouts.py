import random
import shutil

import pytest

from ace_ray.errors import InputError
from ace_ray.images.sources import image_files
from tests.images.sketches import offers, pictures, summary

BOTH = {"train": 6, "test": 6}
PROVEN = {
    "groups above classes": (
        ["{train,test}/{fruit/fig,fruit/kiwi,roots/yam}/"],
        ("fig kiwi yam", {"train": 9, "test": 9}),
    ),
    "GroceryStoreDataset": (
        [
            "dataset/{train,test}/{Fruit/Apple/Gala,Fruit/Apple/Pink,Fruit/Kiwi,Veg/Leek,Veg/Pea}/",
            "dataset/val/Fruit/Apple/Gala/",
            "dataset/iconic-images-and-descriptions/Fruit/Kiwi/Kiwi_Iconic.jpg",
            "sample_images/{iconic,natural}/1.jpg",
        ],
        ("Gala Kiwi Leek Pea Pink", {"train": 15, "test": 15, "val": 3}),
    ),
    "one name in two groups": (
        ["{train,test}/{fruit/fig,fruit/kiwi,fruit/other,roots/yam,roots/other}/"],
        ("fig fruit/other kiwi roots/other yam", {"train": 15, "test": 15}),
    ),
    "a cover among the classes": (
        ["{train,test}/{fruit/fig,fruit/kiwi,roots/yam}/", "train/fruit/cover.jpg"],
        ("fig kiwi yam", {"train": 9, "test": 9}),
    ),
    "splits below groups": (
        ["{fruit/fig,fruit/kiwi,roots/yam}/{train,test}/"],
        ("fig kiwi yam", {"train": 9, "test": 9}),
    ),
    "Fruits-360": (
        ["{Training,Test}/{Apple 1,Kiwi}/", "test-multiple_fruits/", "papers/figures/1.png"],
        ("Apple 1 Kiwi", BOTH),
    ),
    "Intel scenes": (
        ["{seg_train/seg_train,seg_test/seg_test}/{sea,street}/", "seg_pred/seg_pred/"],
        ("sea street", BOTH),
    ),
    "Food-11": (["{training,validation,evaluation}/{egg,rice}/"], ("egg rice", BOTH | {"val": 6})),
    "a prefix": (["bugs_{train,test}/{ant,bee}/"], ("ant bee", BOTH)),
    "a glued prefix": (["bugs{train,test}/{ant,bee}/"], ("ant bee", BOTH)),
    "camel case": (["{TrainSet,TestSet}/{ant,bee}/"], ("ant bee", BOTH)),
    "unlike names": (["{ILSVRC2012_img_train,final_test_v2}/{ant,bee}/"], ("ant bee", BOTH)),
    "a year": (["{train2017,val2017}/{ant,bee}/"], ("ant bee", {"train": 6, "val": 6})),
    "trainval": (["{train_val2018,test2018}/{ant,bee}/"], ("ant bee", BOTH)),
    "wrappers in splits": (["{Final_Training,Final_Test}/Images/{ant,bee}/"], ("ant bee", BOTH)),
    "named splits in classes": (
        ["ant/ant_{train,test}/", "bee/bee_{train,test}/"],
        ("ant bee", BOTH),
    ),
    "images in classes": (["{train,test}/{ant,bee}/images/"], ("ant bee", BOTH)),
    "a test folder among classes": (["{ant,bee}/", "test/{ant,bee}/"], ("ant bee", BOTH)),
    "a flat test folder among classes": (["{ant,bee,test}/"], ("ant bee", {"": 6})),
    "an unlabelled folder": (["{ant,bee,unlabeled}/"], ("ant bee", {"": 6})),
    "test/unknown": (["train/{ant,bee}/", "test/unknown/"], ("ant bee", {"": 6})),
    "folders in test/unknown": (["train/{ant,bee}/", "test/unknown/{x,y}/"], ("ant bee", {"": 6})),
    "test/test": (["train/{ant,bee}/", "test/test/"], ("ant bee", {"": 6})),
    "a flat test1": (["train/{ant,bee}/", "test1/"], ("ant bee", {"": 6})),
    "unknown in test alone": (["{train,test}/{ant,bee}/", "test/unknown/"], ("ant bee", BOTH)),
    "unknown as a class": (["{train,test}/{ant,unknown}/"], ("ant unknown", BOTH)),
    "train beside images to predict": (["train/{ant,bee}/", "predict/"], ("ant bee", {"": 6})),
    "patients": (["ill/{P01,P02}/", "well/{P03,P04}/"], ("ill well", {"": 12})),
    "patients in one split each": (
        ["train/{ill/ann,ill/bob,well/cy}/", "test/{ill/di,well/ed}/"],
        ("ill well", {"train": 9, "test": 6}),
    ),
    "classes in patients": (
        ["{train/ann,train/bob,test/cy}/{ill,well}/"],
        ("ill well", {"train": 12, "test": 6}),
    ),
    "places in every class": (["{ant,bee}/{garden,kitchen}/"], ("ant bee", {"": 12})),
    "views in every class and split": (
        ["{train,test}/{ant,bee}/{front,side,top}/"],
        ("ant bee", {"train": 18, "test": 18}),
    ),
    "breeds in train alone": (
        ["train/{cat/manx,cat/rex,dog/pug}/", "test/{cat,dog}/"],
        ("cat dog", {"train": 9, "test": 6}),
    ),
    "a subfolder beside a class's images": (["ant/", "ant/{x,y}/", "bee/"], ("ant bee", {"": 12})),
    "docs beside images": (["images/{ant,bee}/", "docs/1.png"], ("ant bee", {"": 6})),
    "masks beside images": (["{images,segmentations}/{ant,bee}/"], ("ant bee", {"": 6})),
    "classes that sound like splits": (
        ["{cat,freight_train,test_tube,valley}/"],
        ("cat freight_train test_tube valley", {"": 12}),
    ),
    "classes that sound like partners": (["{retrain,retest,ok}/"], ("ok retest retrain", {"": 9})),
    "no_label as a class": (["{label,no_label,torn}/"], ("label no_label torn", {"": 9})),
    "valid and invalid": (["{valid,invalid}/"], ("invalid valid", {"": 6})),
    "control and test": (["{control,test}/"], ("control test", {"": 6})),
    "masks as a class": (["{masks,faces}/"], ("faces masks", {"": 6})),
}
OPEN = {
    "groups or classes": (
        ["{fruit/fig,fruit/kiwi,roots/yam}/"],
        {"class": 2, "any/class": 3},
    ),
    "uneven depth": (["{apple/gala,apple/pink,kiwi}/"], {"class": 2, ".../class": 3}),
    "classes in patients": (["{10253,10254,12880}/{0,1}/"], {"class": 3, "any/class": 2}),
    "classes in domains": (["{sketch,cartoon}/{dog,horse,house}/"], {"class": 2, "any/class": 3}),
    "unnamed splits": (["{fold1,fold2}/{ant,bee}/"], {"class": 2, "any/class": 2}),
    "half of the leaves recur": (
        ["train/{a/fig,a/kiwi,b/yam}/", "test/{a/fig,b/beet}/"],
        {"split/class": 2, "split/any/class": 4},
    ),
    "train beside no other split": (
        ["{bugs_train,bugs_more}/{ant,bee}/"],
        {"bugs_train/class": 2, "any/class": 2, "class": 2},
    ),
    "two data sets": (
        ["{small,large}/{train,test}/{ant,bee,fly}/"],
        {"large/split/class": 3, "small/split/class": 3, "any/split/class": 3, "class/split": 2},
    ),
    "splits of other classes": (
        ["train/{ant,bee}/", "test/{fly,moth}/"],
        {"train/class": 2, ".../class": 4},
    ),
    "classes in file names": (
        ["train/{cat,dog}.{0,1,2}.jpg", "test1/{1,2}.jpg"],
        {"split/name": 2},
    ),
}


@pytest.mark.parametrize(("patterns", "expected"), PROVEN.values(), ids=PROVEN)
def test_the_layout_that_the_folders_prove(patterns, expected, write, survey):
    files = pictures(*patterns)
    found = survey(write(files))
    assert summary(found) == expected
    if len(found.entries) < len(files):
        assert any(note.startswith(("Ignored", "Set aside")) for note in found.notes)


@pytest.mark.parametrize(("patterns", "expected"), OPEN.values(), ids=OPEN)
def test_two_readings_stop_and_each_setting_works(patterns, expected, write, survey):
    root = write({f"wrapper/{path}": data for path, data in pictures(*patterns).items()})
    with pytest.raises(InputError) as stop:
        survey(root)
    offered = offers(str(stop.value))
    assert {s["layout"].removeprefix("wrapper/"): classes for s, classes in offered} == expected
    for settings, classes in offered:
        assert len(survey(root, **settings).classes) == classes


def test_an_archive_is_read_as_its_folder(write, survey, tmp_path):
    root = write(pictures(*PROVEN["GroceryStoreDataset"][0]))
    zipped = shutil.make_archive(tmp_path / "a", "zip", tmp_path, root.name)
    assert survey(zipped).digest == survey(root).digest


def test_what_is_set_aside_is_said(write, survey):
    notes = survey(write(pictures("train/{ant,bee}/", "test/unknown/1.jpg"))).notes
    assert notes == ["Set aside the test split, which has no labels: 1 image (test/unknown/1.jpg)."]


def test_many_patient_folders_are_groups_unless_a_layout_says_otherwise(write, survey):
    root = write(pictures("ill/P{0,1,2,3,4}/", "well/P{5,6,7,8,9}/"))
    assert survey(root).entries["group"].value_counts().to_dict() == {f"P{n}": 3 for n in range(10)}
    assert set(survey(root, layout="class").entries["group"]) == {""}


def test_patient_folders_can_be_groups(write, survey):
    root = write(pictures("ill/P{1,2,3}/", "well/P{4,5,6}/"))
    assert "set data.layout=class/group" in survey(root).notes[0]
    groups = survey(root, layout="class/group").entries["group"]
    assert groups.value_counts().to_dict() == {f"P{n}": 3 for n in range(1, 7)}


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("split/class", ("fruit roots", {"train": 9, "test": 9})),
        ("split/class/class", ("fruit/fig fruit/kiwi roots/yam", {"train": 9, "test": 9})),
        ("train/fruit/class/", ("fig kiwi", {"": 6})),
        (".../class", ("fig kiwi yam", {"": 18})),
    ],
)
def test_a_given_layout_is_obeyed(layout, expected, write, survey):
    root = write(pictures(*PROVEN["groups above classes"][0]))
    assert summary(survey(root, layout=layout)) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "split/clas"}, "have a level called class"),
        ({"layout": ".../class/..."}, "only once"),
        ({"layout": "class/split"}, "(?s)No image fits.*layout=split/class gives 2"),
        ({"layout": "labels.csv"}, "labels.csv, which the source lacks"),
        ({"label": "species"}, "come from its folders"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(settings, message, write, survey):
    with pytest.raises(InputError, match=message):
        survey(write(pictures("{train,test}/{ant,bee}/")), **settings)


@pytest.mark.parametrize(
    ("patterns", "inside", "classes"),
    [
        (["ant/"], "", "ant"),
        (["ant/"], "ant", "ant"),
        (["ant/{x,y}/"], "ant", "ant"),
        (["test/Bee/"], "", "bee"),
        (["test/{ant,bee,fly}/"], "", "ant bee fly"),
        (["{crawls/ant,crawls/bug,flies/bee}/"], "", "ant bee bug"),
    ],
)
def test_a_source_for_a_model_with_known_classes(patterns, inside, classes, write, survey):
    files = pictures(*patterns)
    found = survey(write(files) / inside, known_classes=["ant", "bee", "bug"])
    assert summary(found) == (classes, {"": len(files)})


def test_any_tree_is_read_with_all_accounted_for_or_refused_with_working_settings(write, survey):
    names = ["train", "test", "x_val", "ant", "bee", "images", "p1", "p2", "unknown", "docs"]
    rng = random.Random(0)
    for number in range(60):
        levels = [rng.sample(names, rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
        folders = ["/".join(map(rng.choice, levels[: rng.randint(1, 4)])) for _ in range(8)]
        files = pictures(*(f"{folder}/" for folder in folders))
        root = write(files, str(number))
        try:
            found = survey(root)
        except InputError as stop:
            for settings, classes in offers(str(stop)):
                assert len(survey(root, **settings).classes) == classes
        else:
            said = any(note.startswith(("Ignored", "Set aside")) for note in found.notes)
            assert said == (len(found.entries) < len(files))


def test_image_files_skips_what_a_survey_skips(write, picture):
    wanted = ["a/2.JPG", "a/b/photo", "z.png"]
    stray = [".hidden.png", "__MACOSX/1.png", "a/Thumbs.db", "a/notes.txt"]
    root = write(dict.fromkeys(wanted + stray, picture(0)))
    assert image_files(root) == [root / name for name in wanted]
    with pytest.raises(InputError, match="HEIC"):
        image_files(write({"1.heic": b"0"}))
