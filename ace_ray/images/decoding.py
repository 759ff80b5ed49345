"""Encoded bytes to upright 8-bit RGB squares. Training and prediction share this one path."""

import hashlib
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image, ImageOps, UnidentifiedImageError

from ace_ray.errors import InputError
from ace_ray.images.catalogue import files_of, read_surveyed
from ace_ray.images.io.formats import is_heic, open_image

MAX_PIXELS = 150_000_000
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels, which is the limit"
_STRIP_PIXELS = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Decoded:
    """Row for row with the entries. A broken image has zeros, and its cause in `error`."""

    pixels: np.ndarray  # uint8, (n, side, side, 3)
    facts: pd.DataFrame  # pixel_digest, width, height, error


def decode(data: bytes, side: int) -> np.ndarray:
    """The image's central square, as uint8 of shape (side, side, 3)."""
    return _square(_upright_rgb(data), side)


def decode_entries(entries: pd.DataFrame, side: int) -> Decoded:
    """Decodes any rows of a catalogue. `facts` keeps their index.

    Only a fault in the surveyed bytes makes an image broken. A failed read raises, so that a
    passing fault of the disk or network is never stored under the catalogue's digest.
    """
    files = files_of(entries)
    pixels = np.zeros((len(files), side, side, 3), dtype=np.uint8)
    facts = [("", 0, 0, "")] * len(files)
    for row, data in read_surveyed(files):
        try:
            image = _upright_rgb(data)
        except InputError as error:
            facts[row] = ("", 0, 0, str(error) if files[row].holder else "the file is missing")
        except MemoryError as error:
            raise InputError(f"There is too little memory to decode {files[row].path}.") from error
        else:
            pixels[row] = _square(image, side)
            facts[row] = (_pixel_digest(image), image.width, image.height, "")
    columns = ["pixel_digest", "width", "height", "error"]
    return Decoded(pixels=pixels, facts=pd.DataFrame(facts, columns=columns, index=entries.index))


def _upright_rgb(data: bytes) -> Image.Image:
    if not data:
        raise InputError("the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):  # About odd metadata, or a lower limit.
            image = open_image(data)
            if image.width * image.height > MAX_PIXELS:
                raise InputError(_TOO_LARGE)
            image.load()
            with suppress(SyntaxError, TypeError, ValueError, struct.error):  # Damaged EXIF.
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        heic = "it is HEIC, which cannot be read: convert it to JPEG or PNG"
        raise InputError(heic if is_heic(data) else "it is in no known image format") from error
    except Exception as error:  # Pillow's decoders report damage with many types.
        raise InputError(f"it is damaged: {error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        image = _to_8_bits(np.asarray(image))
    if image.has_transparency_data:
        # The colours under transparent pixels are arbitrary: show what a viewer shows.
        front, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(values: np.ndarray) -> Image.Image:
    """One scale for all images: stretching each to its own range would erase brightness."""
    floating = values.dtype.kind == "f"
    low, high, white = values.min(), values.max(), 1 if floating else 65535
    if not 0 <= low <= high <= white:
        raise InputError(
            f"its values run from {low:g} to {high:g}, outside 0 to {white}: "
            "scale it to 8 or 16 bits"
        )
    if not floating and 0 < high < 256:
        raise InputError(f"it would be black, as it peaks at {high} of {white}: save it as 8-bit")
    return Image.fromarray((np.rint(values * 255) if floating else values >> 8).astype(np.uint8))


def _square(image: Image.Image, side: int) -> np.ndarray:
    short = min(image.size)
    left, top = (image.width - short) // 2, (image.height - short) // 2
    box = (left, top, left + short, top + short)
    return np.array(image.resize((side, side), Image.Resampling.BILINEAR, box=box))


def _pixel_digest(image: Image.Image) -> str:
    hasher = hashlib.sha256(repr(image.size).encode())
    rows = max(1, _STRIP_PIXELS // image.width)  # In strips, to hold no second copy.
    for top in range(0, image.height, rows):
        hasher.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return hasher.hexdigest()[:32]
