import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ace_ray.errors import InputError

SAVED_AS = {
    "plain": ("path,label,split\n", "{path},{label},{split}\n"),
    "Excel": ("\ufeffFile Name;Class;Split\r\n", "{path};{label};{split}\r\n"),
    "tabs": ("image\tlabel\tsplit\n", "{path}\t{label}\t{split}\n"),
    "title": ("Insects, 2024\n\npath,label,split\n,,\n", "{path},{label},{split}\n\n"),
    "spaces and quotes": ("path , label, split\n", '"{path}", "{label}", {split} \n'),
    "pandas index": (",split,species,photo\n", "7,{split},{label},./{path}\n"),
    "more columns": ("id,path,label,split,mm\n", "7,{path},{label},{split},1.5\n"),
    "absolute": ("path,label,split\n", "{root}/{path},{label},{split}\n"),
    "moved": ("path,label,split\n", "C:/Users/me/photos/{path},{label},{split}\n"),
    "Windows": ("path,label,split\n", "{split}\\{label}\\{stem}.PNG,{label},{split}\n"),
    "bare ids": ("id,label,split\n", "{stem},{label},{split}\n"),
}


def rows(photos, line, root=""):
    cells = ((path, *path.removesuffix(".png").split("/")) for path in reversed(photos))
    return "".join(line.format(path=p, split=s, label=c, stem=n, root=root) for p, s, c, n in cells)


@pytest.mark.parametrize(("header", "line"), SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_equals_its_folders(header, line, photos, write, survey, clean):
    root = write(photos)
    write({"labels.csv": header + rows(photos, line, root)})
    assert survey(root / "labels.csv").digest == clean.digest


def test_a_mistyped_label_is_no_new_class(photos, write, survey, clean):
    body = rows(photos, "{path},{label},{split}\n").replace(",ant,", ",ANT,", 1)
    root = write(photos | {"t.csv": "path,label,split\n" + body.replace(",bee,tr", ",bee.,tr", 1)})
    found = survey(root / "t.csv")
    assert found.digest == clean.digest
    assert "'ant' and 'ANT' were read as one class." in found.notes


def test_a_csv_needs_no_header(photos, write, survey, clean):
    root = write(photos | {"labels.csv": rows(photos, "{label},{path}\n")})
    entries = survey(root / "labels.csv").entries
    assert entries[["name", "label"]].equals(clean.entries[["name", "label"]])


def test_a_csv_labels_a_flat_folder_or_its_zip(photos, write, survey, clean, tmp_path):
    files = {f"images/{path.split('/')[2]}": data for path, data in photos.items()}
    files["labels.csv"] = "file,label,split\n" + rows(photos, "{stem}.png,{label},{split}\n")
    root = write(files)
    zipped = shutil.make_archive(tmp_path / "a", "zip", tmp_path, root.name)
    assert survey(root).digest == survey(zipped).digest == clean.digest


def test_groups_gaps_and_missing_files(photos, write, survey, indexed):
    table = "path,label,Plant ID\ntrain/ant/ant00.png,NA,007\ntrain/bee/bee00.png,b,\n"
    table += "train/bee/bee01.png,,7\nlost.png,b,7\n"
    found = survey(write(photos | {"t.csv": table}) / "t.csv", group="plant_id")
    assert found.classes == ["NA", "b"]
    assert found.entries["group"].tolist() == ["007", "", "7"]
    assert indexed(found)["error"].tolist() == ["", "", "the file is missing"]
    assert "without a label: train/bee/bee01.png" in found.notes[0]
    assert "cannot be found: lost.png" in found.notes[1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "needs a column of image paths"),
        ("path,colour,size\na/1.png,red,3\n", "column named label.*colour, size"),
        ("path,label,Label\na/1.png,x,y\n", "two columns named label"),
        ("path,label\na/1.png,ant, red\n", "Line 2"),
        ("path,label,split\na/1.png,ant,fold 3\n", "a/1.png the split 'fold 3'"),
        ("path,label\n1.png,ant\n", "may mean a/1.png, b/1.png"),
        ("path,label\nc/1.png,ant\n", "cannot be found: c/1.png"),
        ("path,label\na/1.png,ant\nb/2.heic,bee\n", "HEIC"),
        ("path,label\na/1.png,é\n".encode("latin1"), "UTF-8"),
    ],
)
def test_csv_refusals(table, message, write, survey, picture):
    with pytest.raises(InputError, match=message):
        survey(write({"a/1.png": picture(0), "b/1.png": picture(1), "t.csv": table}) / "t.csv")


def export(target, photos, names=("bee", "ant"), cell=lambda path, data: (data, path[-9:])):
    """Writes what `datasets.Dataset.to_parquet` does."""
    image = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    labels = [path.split("/")[1] for path in photos]
    features = {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": names}}
    table = pa.table(
        {
            "img": pa.array([cell(*item) for item in photos.items()], image),
            "kind": [names.index(label) if label in names else -1 for label in labels],
            "plant": range(len(photos)),
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    target.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, target, row_group_size=5)
    return target


def test_a_hugging_face_export_equals_its_folders(photos, write, survey, clean, indexed, picture):
    root = write({"README.md": "card", "assets/a.png": picture(0), "docs/b.png": picture(1)})
    for split, name in [("train", "train"), ("val", "validation"), ("test", "test")]:
        part = {path: data for path, data in photos.items() if path.startswith(split)}
        export(root / "data" / f"{name}-00000-of-00001.parquet", part)
    found = survey(root)
    assert found.digest == clean.digest
    columns = ["name", "pixel_digest"]
    assert indexed(found)[columns].equals(indexed(clean)[columns])


@pytest.mark.parametrize(
    "cell",
    [lambda path, data: (data, None), lambda path, data: (None, path)],
    ids=["bytes", "paths"],
)
def test_parquet_with_only_bytes_or_only_paths(cell, photos, write, survey, clean):
    found = survey(export(write(photos) / "all.parquet", photos, cell=cell), group="plant")
    assert found.entries["file_digest"].equals(clean.entries["file_digest"])
    assert found.entries["name"].is_unique
    assert found.entries["group"].nunique() == 20


def test_unlabelled_parquet_rows_are_noted(photos, survey, picture, tmp_path):
    found = survey(export(tmp_path / "a.parquet", photos | {"x/?/unknown.png": picture(0)}))
    assert len(found.entries) == 20
    assert "1 row of a.parquet without a label" in str(found.notes)


def test_plain_parquet_with_integer_labels(survey, picture, tmp_path):
    table = pa.table({"image": [picture(0), picture(1), picture(2)], "label": [1.0, 0.0, None]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert survey(tmp_path / "a.parquet").classes == ["0", "1"]


def test_parquet_refusals(photos, survey, tmp_path):
    path = export(tmp_path / "a.parquet", photos)
    with pytest.raises(InputError, match=r"no column 'patient'.*kind, plant"):
        survey(path, group="patient")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        survey(path)
    pq.write_table(pa.table({"label": [1]}), path)
    with pytest.raises(InputError, match="column named image"):
        survey(path)
