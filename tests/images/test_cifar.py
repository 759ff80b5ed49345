import functools
import hashlib
import http.server
import io
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.datasets import cifar

BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
PLANES = np.random.default_rng(0).integers(0, 256, (6, 10, 3072), dtype=np.uint8)
LABELS = list(range(10))


def binary(planes):
    return np.column_stack([np.uint8(LABELS), planes]).tobytes()


def matlab(planes):
    stream = io.BytesIO()
    scipy.io.savemat(stream, {"data": planes, "labels": np.uint8(LABELS)[:, None]})
    return stream.getvalue()


def python2(planes):
    """The opcodes that Python 2 wrote for the official files, in which bytes are `str`."""
    raw = planes.tobytes()
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\nM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%s%stbU\x06labels](%seu."
    ) % (len(raw).to_bytes(4, "little"), raw, b"".join(b"K%c" % label for label in LABELS))


def python3(protocol):
    return lambda planes: pickle.dumps({b"data": planes, b"labels": LABELS}, protocol)


def copy(suffix, encode):
    pairs = zip(BATCHES, PLANES, strict=True)
    return {f"cifar-10-batches/{name}{suffix}": encode(planes) for name, planes in pairs}


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [(".bin", binary), (".mat", matlab), ("", python2), *(("", python3(p)) for p in (2, 4, 5))],
)
def test_official_formats(suffix, encode, write, survey):
    root = write(copy(suffix, encode))
    found = survey(root)
    assert found.classes == list(cifar.CLASSES)
    assert found.entries["split"].tolist() == (["train"] * 5 + ["test"]) * 10
    expected = PLANES.reshape(6, 10, 3, 32, 32).transpose(1, 0, 3, 4, 2).reshape(60, 32, 32, 3)
    np.testing.assert_array_equal(images.decode_entries(found.entries, 32).pixels, expected)
    assert survey(shutil.make_archive(root, "gztar", root)).digest == found.digest


def test_a_pickle_runs_nothing(write, survey, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match=r"it would run \w+\.mkdir"):
        survey(write(copy("", lambda _: pickle.dumps(MakesAFolder()))))
    assert not (tmp_path / "ran").exists()


def test_an_incomplete_copy_is_refused(write, survey):
    root = write(copy(".bin", lambda planes: binary(planes)[:-1]))
    with pytest.raises(InputError, match=r"data_batch_1\.bin is not a CIFAR-10 batch"):
        survey(root)
    (root / "cifar-10-batches/data_batch_3.bin").unlink()
    with pytest.raises(InputError, match="lacks data_batch_3"):
        survey(root)


@pytest.fixture
def served(write, monkeypatch, tmp_path):
    """The archive that a loopback server offers in the official one's place."""
    root = write(copy(".bin", binary))
    archive = Path(shutil.make_archive(root, "gztar", root))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cifar, "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        monkeypatch.setattr(cifar, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
        yield archive
        server.shutdown()


def test_it_downloads_once(served, survey):
    first = survey("cifar10")
    assert first.digest == survey(served).digest
    served.unlink()
    assert survey("cifar10").digest == first.digest


def test_a_failed_download_is_never_used(served, survey, cache):
    served.write_bytes(served.read_bytes() + b"\0")
    with pytest.raises(InputError, match="wrong SHA-256"):
        survey("cifar10")
    served.unlink()
    with pytest.raises(InputError, match=r"404.*download it yourself"):
        survey("cifar10")
    assert not [file for file in cache.rglob("*") if file.is_file() and file.suffix != ".lock"]
