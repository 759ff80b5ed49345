import io
import zlib

import numpy as np
import pytest
from PIL import Image

from ace_ray import images


def _picture(seed, kind="PNG"):
    """Encoded noise, different for each seed."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    encoded = io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)).save(encoded, kind)
    return encoded.getvalue()


@pytest.fixture
def picture():
    return _picture


@pytest.fixture
def photos():
    """The clean source, as path: bytes."""
    paths = [
        f"{split}/{label}/{label}{number:02}.png"
        for split, numbers in [("train", range(6)), ("val", range(6, 8)), ("test", range(8, 10))]
        for label in ("ant", "bee")
        for number in numbers
    ]
    return {path: _picture(path) for path in paths}


@pytest.fixture
def write(tmp_path):
    """Writes path: bytes under a new folder, and returns the folder."""

    def write(files, name="photos"):
        root = tmp_path / name
        root.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return root

    return write


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "cache"


@pytest.fixture
def survey(cache):
    return lambda source, **options: images.survey(str(source), cache, **options)


@pytest.fixture
def clean(photos, write, survey):
    return survey(write(photos, "clean"))


@pytest.fixture
def indexed():
    """A catalogue's entries with their decoded facts."""
    return lambda found: found.entries.join(images.decode_entries(found.entries, 8).facts)
