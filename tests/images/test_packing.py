import shutil

import fsspec
import pyarrow.parquet as pq
import pytest

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images import packing

VISIBLE = ["name", "label", "split", "group", "pixel_digest", "error"]


@pytest.fixture
def bucket(tmp_path):
    """A filesystem that is not the local disk."""
    yield f"fsspec+memory:///{tmp_path.name}"
    fsspec.filesystem("memory").store.clear()


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(packing, "PART_BYTES", 1000)


def test_a_pack_gives_the_same_catalogue(photos, write, survey, indexed, bucket):
    root = write(photos | {"val/ant/0.png": b"", "val/ant/1.png": photos["val/ant/ant06.png"]})
    (root / "val/ant/2.png").symlink_to("nowhere")
    (root / "notes.txt").touch()
    original = survey(root, group=r"(\d+)\.png")
    expected = indexed(original)[VISIBLE]
    images.pack(original, bucket)
    shutil.rmtree(root)
    packed = survey(bucket, group="a column of the original")
    assert (packed.classes, packed.digest) == (original.classes, original.digest)
    assert packed.notes == original.notes != []
    assert indexed(packed)[VISIBLE].equals(expected)
    assert not packed.local


def test_surveying_a_pack_reads_no_image(clean, survey, tmp_path):
    images.pack(clean, (tmp_path / "pack").as_uri())
    assert pq.read_table(tmp_path / "pack").num_rows == 20
    parts = list((tmp_path / "pack").glob("part-*"))
    assert len(parts) > 1
    for part in parts:
        part.unlink()
    assert survey((tmp_path / "pack").as_uri()).digest == clean.digest


def test_packing_again_uploads_only_if_something_changed(photos, write, clean, survey, tmp_path):
    place = tmp_path / "pack"
    images.pack(clean, str(place))
    written = {file: file.stat().st_mtime_ns for file in place.iterdir()}
    images.pack(clean, str(place))
    assert written == {file: file.stat().st_mtime_ns for file in place.iterdir()}
    fewer = survey(write(photos), per_class=4)
    images.pack(fewer, str(place))
    assert survey(place).digest == fewer.digest


def test_an_interrupted_pack_is_not_mistaken_for_a_whole_one(photos, write, survey, tmp_path):
    root = write(photos)
    found = survey(root)
    (root / "val/bee/bee07.png").unlink()
    with pytest.raises(InputError):
        images.pack(found, str(tmp_path / "pack"))
    with pytest.raises(InputError, match="did not finish"):
        survey(tmp_path / "pack")


def test_folders_tables_and_archives_under_a_uri(photos, write, survey, clean, indexed, bucket):
    table = "".join(f"{path},{path.split('/')[1]},{path.split('/')[0]}\n" for path in photos)
    root = write(photos | {"t.csv": f"path,label,split\n{table}"})
    place = bucket.removeprefix("fsspec+")
    fsspec.filesystem("memory").put(str(root), f"{place}/photos", recursive=True)
    fsspec.filesystem("memory").put(shutil.make_archive(root, "zip", root), f"{place}/a.zip")
    for name, local in [("photos", False), ("photos/t.csv", False), ("a.zip", True)]:
        found = survey(f"{bucket}/{name}")
        assert indexed(found)[VISIBLE].equals(indexed(clean)[VISIBLE])
        assert found.local == local
    with pytest.raises(InputError, match="nothing"):
        survey(f"{bucket}/nothing")
    with pytest.raises(InputError, match="cannot be opened"):
        survey("unknown://photos")
