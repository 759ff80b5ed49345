import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.io import cache as cache_module


def archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, data in files.items():
                zipped.writestr(name, data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("top", ["", "./", "my photos/"])
@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2"])
def test_an_archive_equals_its_folder(name, top, photos, survey, clean, tmp_path):
    files = {top + path: photos[path] for path in reversed(photos)} | {"__MACOSX/._a.png": b"x"}
    found = survey(archive(tmp_path / name, files))
    assert found.digest == clean.digest
    assert found.entries["name"].equals(clean.entries["name"])
    rows = [17, 2, 9]
    expected = images.decode_entries(clean.entries, 8).pixels[rows]
    np.testing.assert_array_equal(
        images.decode_entries(found.entries.iloc[rows], 8).pixels, expected
    )


def test_zips_from_windows_and_macos(survey, picture, tmp_path):
    path = archive(tmp_path / "a.zip", {"ant\\1.png": picture(0), "cafXX/1.png": picture(1)})
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))  # With no UTF-8 flag.
    assert survey(path).classes == ["ant", "café"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_nothing_is_unpacked_outside_the_cache(name, photos, survey, picture, tmp_path):
    with pytest.raises(InputError, match="leads outside"):
        survey(archive(tmp_path / name, photos | {"../../../escaped.png": picture(0)}))
    survey(archive(tmp_path / name, photos | {f"{tmp_path}/escaped.png": picture(0)}))
    assert not list(tmp_path.rglob("escaped.png"))


def test_a_link_in_a_tar_reaches_members_only(photos, survey, write, indexed, tmp_path):
    outside = write(photos) / "train/ant/ant00.png"
    links = {"train/ant/in.png": "ant01.png", "train/ant/out.png": str(outside)}
    index = indexed(survey(archive(tmp_path / "a.tar", photos | links))).set_index("name")
    assert index["pixel_digest"]["train/ant/in.png"] == index["pixel_digest"]["train/ant/ant01.png"]
    assert index["error"]["train/ant/out.png"] == "the file is missing"


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
@pytest.mark.parametrize("kept", [0.1, 0.3, 0.5, 0.52])
def test_a_truncated_archive_is_refused(name, kept, photos, survey, tmp_path):
    path = archive(tmp_path / name, photos)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="Is the copy complete"):
        survey(path)


@pytest.mark.parametrize(("kind", "size"), [(tarfile.REGTYPE, 7 << 30), (b"L", 1 << 30)])
def test_a_declared_bomb_is_refused_unread(kind, size, survey, cache, tmp_path):
    member = tarfile.TarInfo("ant/1.png")
    member.type, member.size = kind, size
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(1 << 20)))
    with pytest.raises(InputError, match=r"100 times its size|header of"):
        survey(tmp_path / "a.tar.gz")
    assert sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) == 0


@pytest.mark.parametrize("name", ["a.zip", "a.tar.xz"])
def test_many_members_add_up_to_the_limit(name, survey, tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "EXPANSION_ALLOWANCE", 1 << 20)
    with pytest.raises(InputError, match="100 times its size"):
        survey(archive(tmp_path / name, {f"ant/{n}.png": bytes(1 << 19) for n in range(8)}))


def test_a_rewritten_archive_replaces_its_copy(photos, survey, cache, picture, tmp_path):
    before = survey(archive(tmp_path / "a.zip", photos))
    after = survey(archive(tmp_path / "a.zip", photos | {"val/ant/new.png": picture(0)}))
    assert len(after.entries) == len(before.entries) + 1
    assert len(list(cache.rglob("*.bin"))) == 1


def test_simultaneous_surveys_agree(photos, survey, clean, indexed, tmp_path):
    path = archive(tmp_path / "a.tar.xz", photos)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(survey, [path] * 4):
            assert indexed(found)["pixel_digest"].equals(indexed(clean)["pixel_digest"])


def test_a_killed_survey_leaves_nothing_that_is_trusted(photos, survey, clean, cache, tmp_path):
    path = archive(tmp_path / "a.zip", photos)
    dies_midway = (
        "import os, pathlib, sys; from ace_ray.images import survey;"
        "from ace_ray.images.io import cache;"
        "cache.Spool.add = lambda *_: os._exit(9); survey(sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    assert subprocess.call([sys.executable, "-c", dies_midway, path, cache]) == 9
    assert list(cache.rglob(".draft-*"))
    assert survey(path).digest == clean.digest
    assert not list(cache.rglob(".draft-*"))
