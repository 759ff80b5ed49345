"""Encoded bytes to upright 8-bit RGB squares. Training and prediction share this one path."""

import hashlib
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageOps, UnidentifiedImageError

from ace_ray.errors import InputError
from ace_ray.image_settings import Fit
from ace_ray.images import depth
from ace_ray.images.catalogue import files_of, read_surveyed
from ace_ray.images.fingerprints import fingerprint
from ace_ray.images.io.formats import is_heic, open_image

MAX_PIXELS = 150_000_000
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels, which is the limit"
_STRIP_PIXELS = 1 << 22


class _Facts(NamedTuple):
    pixel_digest: str = ""
    width: int = 0
    height: int = 0
    error: str = ""
    peak: int = 0  # The largest value of a 16-bit file; 0 for any other.
    fingerprint: bytes = b""


@dataclass(frozen=True, kw_only=True)
class Decoded:
    """Row for row with the entries. A broken image has zeros, and its cause in `error`."""

    squares: dict[int, np.ndarray]  # By side: uint8, (n, side, side, 3).
    facts: pd.DataFrame  # pixel_digest, width, height, error, peak, fingerprint

    @property
    def pixels(self) -> np.ndarray:
        """The squares, where one side was asked for."""
        (pixels,) = self.squares.values()
        return pixels


@dataclass(frozen=True)
class _Picture:
    """An upright image, and its values if they await a scale. Those keep their alpha in `image`."""

    image: Image.Image
    deep: np.ndarray | None = None

    @property
    def peak(self) -> int:
        return 0 if self.deep is None else int(self.deep.max())

    def rgb(self, bits: int | None) -> Image.Image:
        image = self.image
        if self.deep is not None:
            image = Image.fromarray(depth.to_8_bits(self.deep, bits))
            if self.image.mode == "RGBA":
                image.putalpha(self.image.getchannel("A"))
        if image.has_transparency_data:
            # The colours under transparent pixels are arbitrary: show what a viewer shows.
            front, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
            image.paste(front, mask=front)
        return image if image.mode == "RGB" else image.convert("RGB")


def decode(
    data: bytes, side: int | tuple[int, int], *, fit: Fit = "whole", bits: int | None = None
) -> np.ndarray:
    """The image as uint8 (side, side, 3), or (height, width, 3). `bits` is its set's depth."""
    height, width = side if isinstance(side, tuple) else (side, side)
    return _fitted(_open(data).rgb(bits), height, width, fit)


def bits_of(facts: pd.DataFrame) -> int | None:
    """The depth of the 16-bit files among decoded images, or None if there are none."""
    return depth.depth_of(facts["peak"].to_numpy().max(initial=0))


def decode_entries(
    entries: pd.DataFrame,
    side: int | list[int],
    *,
    fit: Fit = "whole",
    bits: int | None = None,
    advance: Callable[[], object] = lambda: None,
) -> Decoded:
    """Decodes any rows of a catalogue, once for all the sides given. `facts` keeps their index.

    Without `bits`, these rows are taken for the whole set. `advance` is called after each image.
    Only a fault in the surveyed bytes makes an image broken. A failed read raises, so that a
    passing fault of the disk or network is never stored under the catalogue's digest.
    """
    files = files_of(entries)
    sides = side if isinstance(side, list) else [side]
    squares = {each: np.zeros((len(files), each, each, 3), dtype=np.uint8) for each in sides}
    facts = [_Facts()] * len(files)
    scales: dict[int, int | None] = {}
    peak, rows = 0, list(range(len(files)))
    while rows:  # A second time for the deep images that came before the set's depth was known.
        for position, data in read_surveyed([files[row] for row in rows]):
            row = rows[position]
            try:
                picture = _open(data)
                peak = max(peak, own_peak := picture.peak)
                image = picture.rgb(scale := bits or depth.depth_of(peak))
            except InputError as error:
                facts[row] = _Facts(
                    error=str(error) if files[row].holder else "the file is missing"
                )
            except MemoryError as error:
                problem = f"There is too little memory to decode {files[row].path}."
                raise InputError(problem) from error
            else:
                for each, pixels in squares.items():
                    pixels[row] = _fitted(image, each, each, fit)
                digest = _pixel_digest(image, picture.deep)
                facts[row] = _Facts(digest, *image.size, "", own_peak, fingerprint(image))
                if own_peak:
                    scales[row] = scale
            advance()
        rows = [row for row, scale in scales.items() if scale != (bits or depth.depth_of(peak))]
        scales = {}
    table = pd.DataFrame(facts, columns=list(_Facts._fields), index=entries.index)
    return Decoded(squares=squares, facts=table)


def _open(data: bytes) -> _Picture:
    if not data:
        raise InputError("the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):  # About odd metadata, or a lower limit.
            return _read(data)
    except InputError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        heic = "it is HEIC, which cannot be read: convert it to JPEG or PNG"
        raise InputError(heic if is_heic(data) else "it is in no known image format") from error
    except Exception as error:  # Pillow's decoders report damage with many types.
        raise InputError(f"it is damaged: {error}") from error


def _read(data: bytes) -> _Picture:
    image = open_image(data)
    if image.width * image.height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    if depth.is_deep_colour(image):
        low, grey = open_image(data), depth.is_grey_with_alpha(image)
        depth.select_byte(image, low=False)
        depth.select_byte(low, low=True)
        return _Picture(image, depth.joined(_upright(image), _upright(low), grey))
    _upright(image)
    if not image.mode.startswith(("I", "F")):
        return _Picture(image)
    values = depth.checked(np.asarray(image))  # Pillow's own conversion would clip them at 255.
    if values.dtype.kind == "f":
        return _Picture(Image.fromarray(np.rint(values * 255).astype(np.uint8)))
    return _Picture(image, values)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(SyntaxError, TypeError, ValueError, struct.error):  # Damaged EXIF.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _fitted(image: Image.Image, height: int, width: int, fit: Fit) -> np.ndarray:
    """Stretched, not padded: bars would spend a small input's pixels on nothing."""
    box = None
    if fit == "crop":
        scale = min(image.width / width, image.height / height)
        across, down = max(1, round(width * scale)), max(1, round(height * scale))
        left, top = (image.width - across) // 2, (image.height - down) // 2
        box = (left, top, left + across, top + down)
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR, box=box))


def _pixel_digest(image: Image.Image, deep: np.ndarray | None) -> str:
    """Deep values count as the file has them, so that no other image's brightness matters."""
    hasher = hashlib.sha256(repr(image.size).encode())
    if deep is not None:
        hasher.update(deep.astype("<u2").tobytes())
        return hasher.hexdigest()[:32]
    rows = max(1, _STRIP_PIXELS // image.width)  # In strips, to hold no second copy.
    for top in range(0, image.height, rows):
        hasher.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return hasher.hexdigest()[:32]
