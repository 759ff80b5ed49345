"""CIFAR-10 (Krizhevsky, 2009): the verified download, and copies in its three official formats."""

import hashlib
import http.client
import io
import pickle
import re
import urllib.request
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ace_ray.errors import InputError
from ace_ray.files import drafting
from ace_ray.images.io.cache import Spool, locked, spooled
from ace_ray.images.io.files import File, read

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_BATCH = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin|\.mat)?")
_BATCHES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
_IMAGE_BYTES = 3 * 32 * 32
_LARGEST_DOWNLOAD = 200 << 20


def download_cifar(cache: Path) -> Path:
    """The binary version, which holds no pickle. Only a verified file gets the final name."""
    target = cache / "downloads" / "cifar-10-binary.tar.gz"
    advice = "Try again, or download it yourself and give that file as the source."
    with locked(target):
        if target.exists():
            return target
        with drafting(target) as draft, draft.open("wb") as sink:
            hasher = hashlib.sha256()
            try:
                with urllib.request.urlopen(URL, timeout=30) as response:
                    while sink.tell() < _LARGEST_DOWNLOAD and (chunk := response.read(1 << 20)):
                        hasher.update(chunk)
                        sink.write(chunk)
            except (OSError, http.client.HTTPException) as error:
                raise InputError(f"{URL} could not be downloaded: {error}. {advice}") from error
            if hasher.hexdigest() != SHA256:
                raise InputError(f"What came from {URL} has the wrong SHA-256. {advice}")
    return target


def is_cifar_batch(file: File) -> bool:
    return "_batch" in file.path and bool(_BATCH.fullmatch(file.name))


def list_cifar(batches: list[File], cache: Path) -> list[File]:
    """The images of the six batches, as if in class folders."""
    by_name = {batch.name.partition(".")[0]: batch for batch in sorted(batches)}
    if missing := [name for name in _BATCHES if name not in by_name]:
        raise InputError(f"This copy of CIFAR-10 lacks {', '.join(missing)}.")
    return [
        image
        for name in _BATCHES
        for image in spooled(by_name[name], cache, partial(_images, by_name[name], name))
    ]


def _images(batch: File, name: str, spool: Spool) -> Iterator[File]:
    parse = {"bin": _from_binary, "mat": _from_matlab}.get(batch.suffix, _from_pickle)
    try:
        values, numbers = parse(read(batch))
        labels = np.asarray(numbers, dtype=np.int64).ravel()
        images = values.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
        if values.dtype != np.uint8 or not 0 <= labels.min() <= labels.max() < len(CLASSES):
            raise ValueError("its pixels or labels are out of range")
    except Exception as error:  # A parser fed the wrong file fails with any type.
        raise InputError(f"{batch.path} is not a CIFAR-10 batch: {error}") from error
    split = "test" if name == "test_batch" else "train"
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = f"{split}/{CLASSES[label]}/{name}_{row:05}.ppm"
        yield spool.add(path, b"P6 32 32 255\n" + image.tobytes())


def _from_binary(data: bytes) -> tuple[np.ndarray, Any]:
    records = np.frombuffer(data, dtype=np.uint8).reshape(-1, 1 + _IMAGE_BYTES)
    return records[:, 1:], records[:, 0]


def _from_matlab(data: bytes) -> tuple[np.ndarray, Any]:
    from scipy.io import loadmat

    batch = loadmat(io.BytesIO(data), variable_names=["data", "labels"])
    return batch["data"], batch["labels"]


def _from_pickle(data: bytes) -> tuple[np.ndarray, Any]:
    loaded = _InertUnpickler(io.BytesIO(data), encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: item for key, item in loaded.items()}
    values = batch["data"].payload
    raw = values.encode("latin1") if isinstance(values, str) else values
    return np.frombuffer(raw, dtype=np.uint8), batch["labels"]


class _Inert:
    """Stands in for NumPy's constructors: keeps an array's bytes and runs nothing."""

    def __init__(self, payload: Any = None, *_: Any) -> None:
        self.payload = payload

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.payload = state[-1]


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing, so a pickle can build plain values and `_Inert` objects, and no more."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 writes bytes.
            return lambda text, _: text
        if module.startswith("numpy") and name in {
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        }:
            return _Inert
        raise pickle.UnpicklingError(f"it would run {module}.{name}")
