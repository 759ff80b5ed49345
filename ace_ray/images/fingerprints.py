"""A few hundred numbers for each image that survive resizing, recompression and brightening.

They are the local contrast of a thumbnail. Contrast saturates, so that faint texture counts
beside strong edges: photos that share only a backdrop or an outline stay far apart. Two images
are as far apart as the angle between their fingerprints.
"""

from collections.abc import Iterable

import numpy as np
from PIL import Image

SIDE, COLOUR_SIDE = 16, 4
LENGTH = SIDE**2 + 2 * COLOUR_SIDE**2
_HALF_SATURATED = 8  # In grey levels. Below it lie the errors of JPEG.
_COLOUR_WEIGHT = 2
_FLAT = 60  # A shorter fingerprint is rounding, not a picture.
_LUMA = np.array([0.299, 0.587, 0.114])


def _blur(sigma: float) -> np.ndarray:
    weights = np.exp(-((np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / sigma) ** 2) / 2)
    return weights / weights.sum(axis=1, keepdims=True)


_NEAR = _blur(1.5)
_POOL = np.eye(COLOUR_SIDE).repeat(SIDE // COLOUR_SIDE, axis=1) * COLOUR_SIDE / SIDE
_WIDE = _POOL @ _blur(3)


def fingerprint(image: Image.Image) -> bytes:
    """Of a whole RGB image: `LENGTH` signed bytes."""
    small = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4))
    luma = small @ _LUMA
    colour = small.transpose(2, 0, 1)[::2] - luma
    contrast = np.append(
        luma - _NEAR @ luma @ _NEAR.T, _POOL @ colour @ _POOL.T - _WIDE @ colour @ _WIDE.T
    )
    return np.rint(127 * contrast / (np.abs(contrast) + _HALF_SATURATED)).astype(np.int8).tobytes()


def vectors(fingerprints: Iterable[bytes]) -> np.ndarray:
    """int16 (images, LENGTH). An image that is broken or of one flat colour has zeros."""
    joined = b"".join(each or bytes(LENGTH) for each in fingerprints)
    rows = np.frombuffer(joined, dtype=np.int8).reshape(-1, LENGTH).astype(np.int16)
    rows[:, SIDE**2 :] *= _COLOUR_WEIGHT
    rows[np.einsum("ij,ij->i", rows, rows, dtype=np.int32) < _FLAT**2] = 0
    return rows
