"""Files with more than 8 bits to a value, and the one scale that brings a set of them to 8.

Cameras write 10, 12 or 14 bits into 16-bit files, and the files do not say which. Stretching each
image to its own range would erase brightness, so the brightest value of the whole set decides.
"""

import sys

import numpy as np
from PIL import Image, ImageFile

from ace_ray.errors import InputError

FULL_DEPTH = 16
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def depth_of(peak: int) -> int | None:
    """The least of 8, 10, 12, 14 and 16 bits that holds a value. None if there is no deep one."""
    bits = int(peak).bit_length()
    return max(8, bits + bits % 2) if peak else None


def checked(values: np.ndarray) -> np.ndarray:
    low, high, white = values.min(), values.max(), 1 if values.dtype.kind == "f" else 65535
    if not 0 <= low <= high <= white:
        raise InputError(
            f"its values run from {low:g} to {high:g}, outside 0 to {white}: "
            "scale it to 8 or 16 bits"
        )
    return values


def to_8_bits(values: np.ndarray, bits: int | None) -> np.ndarray:
    """Highlights beyond the scale are clipped. With no scale, the whole 16 bits are in use."""
    if bits is None and 0 < (peak := values.max()) < 256:
        raise InputError(f"it would be black, as it peaks at {peak} of 65535: save it as 8-bit")
    shifted = values >> ((bits or FULL_DEPTH) - 8)
    if (shifted > 255).mean() > 0.5:
        raise InputError(f"it would be white, as most of its values need more than {bits} bits")
    return shifted.clip(max=255).astype(np.uint8)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow is about to keep only the high byte of each value. Ask before loading."""
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    codec, _, _, args = image.tile[0]
    if codec == "ppm":
        return args == ("RGB", 65535)
    return _raw_mode(args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16")


def select_byte(image: ImageFile.ImageFile, low: bool) -> None:
    """Makes a deep colour image load one byte of each value, by misstating their order."""
    for number, tile in enumerate(image.tile):
        if tile.codec_name == "ppm":
            tile = tile._replace(codec_name="raw", args="RGB;16B")
        if low:
            mode = _raw_mode(tile.args)
            # Grey with alpha has no other order. Read as ARGB, its second byte becomes red.
            mode = "ARGB" if mode == "LA;16B" else mode[:-1] + _OTHER_BYTE[mode[-1]]
            args = (mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
            tile = tile._replace(args=args)
        image.tile[number] = tile


def is_grey_with_alpha(image: ImageFile.ImageFile) -> bool:
    return _raw_mode(image.tile[0].args) == "LA;16B"


def joined(high: Image.Image, low: Image.Image, grey: bool) -> np.ndarray:
    """The colours of the two readings as uint16, (height, width, 3)."""
    low_bytes = np.asarray(low)[..., : 1 if grey else 3]
    return np.asarray(high)[..., :3].astype(np.uint16) << 8 | low_bytes


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) and args else args)
