import shutil

import pytest

from ace_ray.errors import InputError
from tests.images.sketches import listing, offers, pictures, summary

FLAT = pictures("my pics/{0,1,2,3,4,5}.jpg")
KINDS = ("ant", "bee")


def rows(line, header="", files=FLAT, prefix=""):
    """`line` may also use the row's class: as kind, or as the numbers k and its opposite j."""

    def fill(n, **cells):
        return line.format(n=n, kind=KINDS[n % 2], k=n % 2, j=1 - n % 2, third=n % 3, **cells)

    return listing(files, prefix, fill, header)


SAVED = {
    "spaces": (rows("{path} {kind}"), KINDS),
    "numbers": (rows("{name}   {k}"), ("0", "1")),
    "no extension": (rows("{stem} {k}"), ("0", "1")),
    "label first": (rows("{kind} {path}"), KINDS),
    "quoted": (rows('"{path}" "{kind}"'), KINDS),
    "a header and comments": (rows("{name} {kind}", "#made in 2024\nfile species\n"), KINDS),
    "a count first": (rows("{name} {kind}", "6\n"), KINDS),
    "labels with spaces": (rows("{path} {kind}").replace("bee", "honey bee"), ("ant", "honey bee")),
    "labels with commas": (rows("{name} {kind}, Insecta"), ("ant, Insecta", "bee, Insecta")),
    "a name and its number": (rows("{name} {k} {kind}"), KINDS),
    "a row number": (rows("{n},{path},{kind}"), KINDS),
    "from the folder above": (rows("photos/{path},{kind}"), KINDS),
    "one-hot": (rows("{name}, {j}, {k}", "filename, ant, bee\n"), KINDS),
    "one-hot floats": (rows("{stem},{j}.0,{k}.0,0.0", "image,ant,bee,UNK\n"), KINDS),
    "a box beside the label": (rows("{name},{k},{third},{kind}", "file,x,y,species\n"), KINDS),
    "pandas' index": (rows("{name},{kind}", ",species\n"), KINDS),
    "R's row names": (rows('"{name}" "{kind}" 1', '"species" "seen"\n'), KINDS),
}


@pytest.mark.parametrize(("text", "classes"), SAVED.values(), ids=SAVED)
def test_lists_as_people_write_them(text, classes, write, survey):
    root = write(FLAT | {"labels.txt": text, "README.txt": "Insects, in 2 classes.\n"})
    for found in survey(root), survey(root / "labels.txt"):
        assert found.classes == list(classes)
        assert found.entries["label"].tolist() == [0, 0, 0, 1, 1, 1]
        assert [path[-5] for path in found.entries["holder"]] == list("024135")


def tiny_imagenet():
    files = pictures("train/{ant,bee}/images/", "{val,test}/images/{0,1,2,3}.JPEG")
    return files | {
        "val/val_annotations.txt": rows("{name}\t{kind}\t0\t{k}\t{third}\t63", "", files, "val"),
        "train/ant/ant_boxes.txt": rows("{name}\t0\t{k}\t9\t9", "", files, "train/ant"),
        "wnids.txt": "ant\nbee\n",
    }


def gtsrb():
    files = pictures("Final_Training/Images/0000{0,1}/", "Final_Test/Images/{0,1,2,3}.ppm")
    table = rows("{name};{j};{k}", "Filename;Roi.X1;ClassId\n", files, "Final_Test")
    return files | {"GT-final_test.csv": table}


def numbered_val():
    files = pictures("train/{bee,ant}/", "val/{0,1,2,3}.jpg")
    train = listing(files, "train", lambda path, folder, **_: f"{path} {KINDS.index(folder) + 1}")
    val = listing(files, "val", lambda name, n, **_: f"{name} {n % 2 + 1}")
    return files | {"meta/train.txt": train, "meta/val.txt": val}


def food101():
    lists = {
        f"meta/{split}.txt": "".join(f"{kind}/{kind}{n}\n" for kind in KINDS for n in numbers)
        for split, numbers in [("train", (0, 1, 2)), ("test", (3,))]
    }
    files = pictures("images/ant/ant{0,1,2,3}.jpg", "images/bee/bee{0,1,2,3}.jpg")
    return files | lists | {"meta/classes.txt": "ant\nbee\n"}


def cub():
    files = pictures("images/{ant,bee}/")
    return files | {
        "images.txt": rows("{n} {folder}/{name}", "", files),
        "train_test_split.txt": "0 1\n1 1\n2 0\n3 0\n4 1\n5 1\n",
        "image_class_labels.txt": "0 1\n1 1\n2 1\n3 2\n4 2\n5 2\n",
    }


def roboflow():
    files = pictures("{train,valid,test}/{0,1,2,3}.jpg")
    header = "filename, Unlabeled, ant, bee\n"
    return files | {
        f"{split}/_classes.csv": rows("{name}, 0, {j}, {k}", header, files, split)
        for split in ("train", "valid", "test")
    }


def kaggle():
    files = pictures("{train,test}_images/{0,1,2,3,4,5}.png")
    return files | {
        "train.csv": rows("{stem},{kind}", "id_code,diagnosis\n", files, "train"),
        "test.csv": rows("{stem}", "id_code\n", files, "test"),
        "sample_submission.csv": rows("{stem},{kind}", "id_code,diagnosis\n", files, "test"),
    }


def a_list_for_each_split():
    files = pictures("pics/{a,b,c}{0,1}.jpg")
    lists = {
        f"{name}.txt": rows("{path} {kind}", "", files, f"pics/{prefix}")
        for name, prefix in [("train", "a"), ("val", "b"), ("test", "c"), ("all", "")]
    }
    return files | lists | {"trainval.txt": lists["train.txt"] + lists["val.txt"]}


def labels_and_split_lists():
    lists = {"TrainImages.txt": "0.jpg\n1.jpg\n2.jpg\n3.jpg\n", "TestImages.txt": "4.jpg\n5.jpg\n"}
    return FLAT | lists | {"labels.csv": rows("{name},{kind}", "file,label\n")}


def stored_in_parts():
    files = pictures("images_part_1/{a,b,c}.jpg", "images_part_2/{d,e,f}.jpg")
    return files | {"metadata.csv": rows("L{n},{stem},{kind}", "lesion,image_id,dx\n", files)}


def a_list_for_each_month():
    may, june = (rows("{name} {kind}").splitlines()[start : start + 3] for start in (0, 3))
    return FLAT | {"may.txt": "\n".join(may), "june.txt": "\n".join(june)}


def imagenette():
    table = rows("{path},{kind},False", "path,label,is_valid\n")
    return FLAT | {"labels.csv": table.replace("False", "True", 2)}


def one_table_for_split_folders():
    files = pictures("train/{a,b,c,d}.jpg", "test/{e,f}.jpg")
    return files | {"labels.csv": rows("{name},{kind}", "file,label\n", files)}


def dummy_test_labels():
    files = pictures("{train,test}/{0,1,2,3}.jpg")
    return files | {
        "train.txt": rows("{path} {kind}", "", files, "train"),
        "test.txt": rows("{path} -1", "", files, "test"),
    }


@pytest.mark.parametrize(
    ("source", "classes", "splits"),
    [
        (tiny_imagenet, "ant bee", {"train": 6, "val": 4}),
        (gtsrb, "00000 00001", {"train": 6, "test": 4}),
        (numbered_val, "ant bee", {"train": 6, "val": 4}),
        (food101, "ant bee", {"train": 6, "test": 2}),
        (cub, "ant bee", {"train": 4, "test": 2}),
        (roboflow, "ant bee", {"train": 4, "val": 4, "test": 4}),
        (kaggle, "ant bee", {"": 6}),
        (a_list_for_each_split, "ant bee", {"train": 2, "val": 2, "test": 2}),
        (labels_and_split_lists, "ant bee", {"train": 4, "test": 2}),
        (stored_in_parts, "ant bee", {"": 6}),
        (a_list_for_each_month, "ant bee", {"": 6}),
        (imagenette, "ant bee", {"train": 4, "val": 2}),
        (one_table_for_split_folders, "ant bee", {"train": 4, "test": 2}),
        (dummy_test_labels, "ant bee", {"": 4}),
    ],
)
def test_published_forms(source, classes, splits, write, survey, tmp_path):
    root = write(source())
    found = survey(root)
    assert summary(found) == (classes, splits)
    zipped = shutil.make_archive(tmp_path / "a", "zip", tmp_path, root.name)
    assert survey(zipped).digest == found.digest


@pytest.mark.parametrize("source", [tiny_imagenet, gtsrb, numbered_val])
def test_a_list_gives_a_flat_split_the_right_labels(source, write, survey):
    held_out = survey(write(source())).entries.query("split != 'train'").sort_values("name")
    assert held_out["label"].tolist() == [0, 1, 0, 1]


def test_numbers_that_nothing_explains_label_no_split(write, survey):
    files = numbered_val()
    del files["meta/train.txt"]
    found = survey(write(files))
    assert summary(found) == ("ant bee", {"": 6})
    assert "Set aside the val split" in str(found.notes)


def test_same_names_are_found_in_the_tables_own_split(write, survey):
    assert all("train_images" in path for path in survey(write(kaggle())).entries["holder"])


def test_a_list_of_paths_alone_is_labelled_by_their_folders(write, survey):
    root = write(food101())
    assert summary(survey(root / "meta/train.txt")) == ("ant bee", {"": 6})
    assert summary(survey(root, layout="meta/t*.txt")) == ("ant bee", {"train": 6, "test": 2})
    assert summary(survey(root, layout="class")) == ("ant bee", {"": 8})


def oxford_pets():
    files = pictures("images/{a,b}_{0,1,2,3,4,5}.jpg")
    lists = {
        f"annotations/{name}.txt": rows("{stem} {third} {k}", header, files, f"images/{prefix}")
        for name, prefix, header in [
            ("list", "", "#Image CLASS-ID SPECIES\n#ID: 1:37 Class ids\n"),
            ("trainval", "a", ""),
            ("test", "b", ""),
        ]
    }
    return files | lists | pictures("annotations/trimaps/{a,b}_{0,1,2,3,4,5}.png")


def two_columns():
    return FLAT | {"t.csv": rows("{path},{kind},c{third},{n}", "path,species,colour,row\n")}


def several_marks():
    return FLAT | {
        "t.csv": "file,dent,rust\n0.jpg,1,1\n1.jpg,1,0\n2.jpg,0,0\n3.jpg,0,1\n4.jpg,1,1\n"
    }


def two_files():
    return FLAT | {"kinds.txt": rows("{name} {kind}"), "sizes.txt": rows("{name} {third}")}


def folders_disagree():
    files = pictures("{red,green,blue}/")
    return files | {"labels.csv": rows("{path},{kind}", "path,label\n", files)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (oxford_pets, [({"label": "column 2"}, 3), ({"label": "column 3"}, 2)]),
        (two_columns, [({"label": "species"}, 2), ({"label": "colour"}, 3)]),
        (several_marks, [({"label": "dent"}, 2), ({"label": "rust"}, 2)]),
        (two_files, [({"layout": "kinds.txt"}, 2), ({"layout": "sizes.txt"}, 3)]),
        (folders_disagree, [({"layout": "class"}, 3), ({"layout": "labels.csv"}, 2)]),
    ],
)
def test_several_readings_stop_and_each_setting_works(source, expected, write, survey):
    root = write(source())
    with pytest.raises(InputError) as stop:
        survey(root)
    assert offers(str(stop.value)) == expected
    for settings, classes in expected:
        assert len(survey(root, **settings).classes) == classes


def test_a_choice_of_columns_shows_their_values(write, survey):
    root = write(two_columns())
    for settings in {}, {"label": "specie"}:
        with pytest.raises(InputError, match=r"species gives 2 classes \(ant, bee\) in 6 images"):
            survey(root / "t.csv", **settings)


def test_masks_are_not_taken_for_the_images(write, survey):
    found = survey(write(oxford_pets()), label="2")
    assert summary(found) == ("0 1 2", {"train": 6, "test": 6})
    assert all(path.endswith(".jpg") for path in found.entries["holder"])


@pytest.mark.parametrize(
    "table",
    ["a,b\n1,2\n", "path,label\nlost.jpg,x\ngone.jpg,y\n", b"path,label\nant/1.jpg,\xe9\n"],
    ids=["no images", "other images", "unreadable"],
)
def test_a_file_that_would_be_refused_is_not_suggested(table, write, survey):
    found = survey(write(pictures("{ant,bee}/{1,2}.jpg") | {"t.csv": table}))
    assert found.classes == list(KINDS)
    assert "t.csv" in str(found.notes) and "data.layout" not in str(found.notes)


def test_a_table_of_other_facts_leaves_the_labels_to_the_folders(write, survey):
    files = pictures("{red,green,blue}/")
    root = write(files | {"credits.csv": rows("{path},{kind}", "path,photographer\n", files)})
    found = survey(root)
    assert found.classes == ["blue", "green", "red"]
    ((settings, classes),) = offers(found.notes[0])
    assert len(survey(root, **settings).classes) == classes == 2


def test_one_splits_unreadable_list_stops_the_survey(write, survey):
    files = roboflow()
    files["test/_classes.csv"] += "0.jpg, 0, 1, 0, 1\n"
    with pytest.raises(InputError, match="Line 6"):
        survey(write(files))


def test_a_list_with_several_labels_for_an_image_is_refused(write, survey):
    root = write(FLAT | {"t.txt": rows("{name} {k}").replace("3.jpg 1", "3.jpg 1 0")})
    with pytest.raises(InputError, match=r"Line 4 .* one label"):
        survey(root)


def test_gaps_sums_and_decimal_points_among_numbers_are_no_classes(write, survey):
    table = "file,label\n0.jpg,0\n1.jpg,1.0\n2.jpg,NaN\n3.jpg,1\n4.jpg,#N/A\n5.jpg,1\nTotal,3\n"
    found = survey(write(FLAT | {"t.csv": table}))
    assert summary(found) == ("0 1", {"": 4})
    assert "2 rows of t.csv without a label" in str(found.notes)


def test_a_path_that_no_file_can_have_is_a_missing_file(write, survey):
    found = survey(write(FLAT | {"t.csv": rows("{name},{kind}") + "a\0.jpg,ant\n"}))
    assert "1 file named in" in str(found.notes)


def test_a_models_classes_choose_the_column(write, survey):
    found = survey(write(tiny_imagenet()) / "val", known_classes=["ant", "bee", "fly"])
    assert summary(found) == ("ant bee", {"": 4})
