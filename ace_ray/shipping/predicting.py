"""Classifies image files with an exported ONNX model. It needs no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ace_ray import files
from ace_ray.errors import InputError
from ace_ray.images import decode
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.shipping.sessions import Session

_BATCH_SIZE = 32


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
    """One result for each image, in order. Only one batch is in memory at a time."""
    session, card = _open(Path(model))
    for start in range(0, len(images), _BATCH_SIZE):
        paths = images[start : start + _BATCH_SIZE]
        decoded = [_decode(path, card.resize) for path in paths]
        pixels = [image for image in decoded if isinstance(image, np.ndarray)]
        logits = iter(session.logits(card.prepare(np.stack(pixels))) if pixels else ())
        for path, image in zip(paths, decoded, strict=True):
            yield image if isinstance(image, Unreadable) else _best(path, next(logits), card)


def _open(path: Path) -> tuple[Session, Card]:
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


def _decode(path: str | Path, side: int) -> np.ndarray | Unreadable:
    try:
        return decode(Path(path).read_bytes(), side)
    except OSError as error:
        return Unreadable(path=path, reason=error.strerror or str(error))
    except InputError as error:
        return Unreadable(path=path, reason=str(error))


def _best(path: str | Path, logits: np.ndarray, card: Card) -> Prediction:
    probability = 1 / np.exp(logits - logits.max()).sum()  # the softmax at its largest entry
    label = card.classes[int(logits.argmax())]
    return Prediction(path=path, label=label, probability=float(probability))
