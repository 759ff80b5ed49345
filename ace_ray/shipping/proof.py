"""Shows that a file gives the predictions that were measured. It needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ace_ray.errors import InputError
from ace_ray.shipping.card import Card

# The measurement may come from a GPU, or from features that were kept in half precision.
_NEAR_TIE = 0.02  # of the range of an image's logits
_CONFIDENCE_GAP = 0.05
_BATCH_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class Specimens:
    """Some images, and what a model answered on them when it was scored."""

    pixels: np.ndarray  # uint8, as `Card.prepare` takes them
    top: np.ndarray  # (images, up to 5), likeliest class first
    confidence: np.ndarray | None = None  # the probability of the likeliest class


def prove(
    run: Callable[[np.ndarray], np.ndarray], card: Card, specimens: Specimens, spare: float = 0
) -> None:
    """Raises unless all images but a `spare` share get their classes in the measured order."""
    starts = range(0, len(specimens.pixels), _BATCH_SIZE)
    batches = (card.prepare(specimens.pixels[start : start + _BATCH_SIZE]) for start in starts)
    logits = np.concatenate([run(images) for images in batches])
    ranked = np.take_along_axis(logits, specimens.top, axis=1)
    best = -np.sort(-logits, axis=1)[:, : ranked.shape[1]]
    slack = _NEAR_TIE * np.maximum(np.ptp(logits, axis=1), 1)
    same = np.abs(ranked - best).max(1) <= slack
    if specimens.confidence is not None:
        confidence = 1 / np.exp(logits - best[:, :1]).sum(1)
        same &= np.abs(confidence - specimens.confidence) <= _CONFIDENCE_GAP
    if (wrong := int((~same).sum())) > spare * len(same):
        raise InputError(
            f"on {wrong} of {len(same)} stored images it does not give the predictions that were "
            "measured. Has the model's code, or a library that it uses, changed since the sweep?"
        )
