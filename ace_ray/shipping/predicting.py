"""Classifies image files with an exported ONNX model. It needs no torch."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ace_ray import files
from ace_ray.errors import InputError
from ace_ray.images import image_files
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.shipping.sessions import Session

BATCH_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class Prediction:
    path: str | Path
    label: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Unreadable:
    path: str | Path
    reason: str


def predict(model: str | Path, images: Sequence[str | Path]) -> Iterator[Prediction | Unreadable]:
    """One result for each image, in order. A folder stands for the images at any depth in it.

    Only one batch is in memory at a time.
    """
    session, card = open_model(Path(model))
    listed = chain.from_iterable(map(_listed, images))
    while batch := list(islice(listed, BATCH_SIZE)):
        decoded = [each if isinstance(each, Unreadable) else _decode(each, card) for each in batch]
        pixels = [image for image in decoded if isinstance(image, np.ndarray)]
        logits = iter(session.logits(card.prepare(np.stack(pixels))) if pixels else ())
        for path, image in zip(batch, decoded, strict=True):
            if isinstance(image, Unreadable):
                yield image
            elif not isinstance(path, Unreadable):
                yield _best(path, next(logits), card)


def open_model(path: Path) -> tuple[Session, Card]:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} is not an .onnx file; ace-ray export --out model.onnx writes one")
    data = files.read(path)
    try:
        session = Session(data)
        if CARD_NAME not in session.metadata:
            raise InputError("it has no class names or preprocessing, as ace-ray export adds")
        return session, Card.from_json(session.metadata[CARD_NAME])
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from error


def _listed(path: str | Path) -> Sequence[str | Path | Unreadable]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path("") is the current folder)
        return [path]
    try:
        return image_files(path) or [Unreadable(path=path, reason="the folder holds no images")]
    except (InputError, OSError) as error:
        return [Unreadable(path=path, reason=str(error))]


def _decode(path: str | Path, card: Card) -> np.ndarray | Unreadable:
    try:
        return card.decode(Path(path).read_bytes())
    except OSError as error:
        return Unreadable(path=path, reason=error.strerror or str(error))
    except InputError as error:
        return Unreadable(path=path, reason=str(error))


def _best(path: str | Path, logits: np.ndarray, card: Card) -> Prediction:
    probability = 1 / np.exp(logits - logits.max()).sum()  # the softmax at its largest entry
    label = card.classes[int(logits.argmax())]
    return Prediction(path=path, label=label, probability=float(probability))
