import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ace_ray import images
from ace_ray.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (12, 12, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def encoded(image, kind="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, kind, **options
    )
    return stream.getvalue()


def with_palette(pixels):
    """Exactly these colours, which `quantize` does not promise."""
    colours, positions = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.frombytes("P", pixels.shape[1::-1], positions.astype(np.uint8).tobytes())
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    "data",
    [
        *(encoded(RGB, kind) for kind in ["PNG", "BMP", "TIFF", "PPM", "GIF", "JPEG2000"]),
        encoded(RGB, "WEBP", lossless=True),
        encoded(Image.fromarray(RGB).convert("RGBA")),
        encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
        encoded(with_palette(RGB)),
    ],
    ids=range(10),
)
def test_lossless_colour_forms(data):
    np.testing.assert_array_equal(images.decode(data, 12), RGB)


@pytest.mark.parametrize(
    "data",
    [
        encoded(GREY),
        encoded(Image.fromarray(GREY).convert("LA")),
        *(encoded(GREY.astype(np.uint16) * 257, kind) for kind in ["PNG", "TIFF", "PPM"]),
        encoded((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        encoded(GREY.astype(np.int32) * 257, "TIFF"),
        encoded(GREY.astype(np.float32) / 255, "TIFF"),
    ],
    ids=range(8),
)
def test_grey_forms_are_scaled_not_clipped(data):
    np.testing.assert_array_equal(images.decode(data, 12), np.dstack([GREY] * 3))


def test_a_cmyk_jpeg_keeps_its_colour():
    data = encoded(Image.new("RGB", (16, 16), (200, 40, 90)).convert("CMYK"), "JPEG", quality=98)
    np.testing.assert_allclose(images.decode(data, 1)[0, 0], (200, 40, 90), atol=2)


def test_transparency_shows_white():
    palette = Image.new("P", (2, 2), 0)
    for data in [
        encoded(Image.new("RGBA", (2, 2), (9, 9, 9, 0))),
        encoded(palette, transparency=0),
    ]:
        assert (images.decode(data, 2) == 255).all()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, lambda a: a[::-1, ::-1]), (6, np.rot90), (8, lambda a: np.rot90(a, -1))],
)
def test_exif_rotation(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(stored(RGB[:8]).copy(), kind, exif=exif, lossless=True)
    np.testing.assert_array_equal(images.decode(data, (8, 12)), RGB[:8])


def test_damaged_exif_does_not_cost_the_picture():
    np.testing.assert_array_equal(images.decode(encoded(RGB, exif=b"Exif\0\0junk"), 12), RGB)


def test_shrinking_is_antialiased_and_centred():
    stripes = np.zeros((90, 270), dtype=np.uint8)
    stripes[:, 60:210:2] = 255
    np.testing.assert_allclose(images.decode(encoded(stripes), 10, fit="crop"), 127, atol=4)


def test_by_default_nothing_is_cut():
    frame = np.zeros((20, 80), dtype=np.uint8)
    frame[:, :8] = frame[:, -8:] = 255
    whole = images.decode(encoded(frame), 20)[..., 0]
    assert (whole[:, [0, -1]] == 255).all() and not whole[:, 4:-4].any()
    assert not images.decode(encoded(frame), 20, fit="crop").any()
    np.testing.assert_array_equal(images.decode(encoded(RGB), (4, 12), fit="crop"), RGB[4:8])


def test_a_side_does_not_depend_on_the_others(clean):
    together = images.decode_entries(clean.entries, [3, 5, 16])
    for side, pixels in together.squares.items():
        alone = images.decode_entries(clean.entries, side)
        np.testing.assert_array_equal(alone.pixels, pixels)
        assert alone.facts.equals(together.facts)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_set_of_any_depth_keeps_256_levels_on_one_scale(bits, write, survey):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    dark, ramp = levels // 16, levels << (bits - 8)
    files = {
        "a/0.png": encoded(dark << (bits - 8)),  # Before the image that shows the depth.
        "a/1.tif": encoded(ramp, "TIFF"),
        "b/2.png": encoded(levels.astype(np.uint8)),
        "b/3.png": encoded(ramp * 0),
    }
    decoded = images.decode_entries(survey(write(files)).entries, 16)
    assert images.bits_of(decoded.facts) == bits
    np.testing.assert_array_equal(decoded.pixels[..., 0], [dark, levels, levels, levels * 0])
    np.testing.assert_array_equal(images.decode(files["a/0.png"], 16, bits=bits)[..., 0], dark)


def test_values_beyond_the_scale_are_clipped_unless_most_are():
    glint = encoded(np.uint16([[16, 32], [48, 5000]]))
    assert images.decode(glint, 2, bits=12)[..., 0].tolist() == [[1, 2], [3, 255]]
    with pytest.raises(InputError, match="more than 12 bits"):
        images.decode(encoded(GREY.astype(np.uint16) * 257), 2, bits=12)


def deep_png(values):
    """Pillow writes no 16-bit colour."""
    height, width, channels = values.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels]),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return encoded(RGB)[:8] + b"".join(framed)


def deep_tiff(values, order, deflate):
    body = values.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if deflate else body
    tags = {256: 12, 257: 12, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3}
    tags |= {278: 12, 279: len(body)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, v) for tag, v in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return header + entries + bytes(4) + body


def test_deep_colour_keeps_its_low_bytes():
    deep, opaque = RGB.astype(np.uint16) << 4, np.full((12, 12), 65535)
    for data in [
        deep_png(deep),
        deep_png(np.dstack([deep, opaque])),
        b"P6 12 12 65535\n" + deep.astype(">u2").tobytes(),
        *(deep_tiff(deep, order, deflate) for order in "<>" for deflate in (False, True)),
    ]:
        np.testing.assert_array_equal(images.decode(data, 12, bits=12), RGB)
    grey = images.decode(deep_png(np.dstack([deep[..., 0], opaque])), 12, bits=12)
    np.testing.assert_array_equal(grey, np.dstack([GREY] * 3))
    assert (images.decode(deep_png(np.dstack([deep, opaque * 0])), 12, bits=12) == 255).all()


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + encoded(RGB)[24:29]
    return encoded(RGB)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(RGB)[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "no known image format"),
        (encoded(RGB, "EPS"), "no known image format"),
        (encoded(np.tile(RGB, (9, 9, 1)), "JPEG")[:2000], "truncated"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (png_claiming(13_000, 13_000), "150,000,000 pixels"),
        (png_claiming(10**6, 10**6), "150,000,000 pixels"),
        (encoded(np.float32([[-3, 900]]), "TIFF"), "from -3 to 900"),
        (encoded(np.uint16([[0, 255]])), "would be black"),
    ],
    ids=range(10),
)
def test_broken_images_get_their_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        images.decode(data, 8)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["PNG", "JPEG", "BMP", "WEBP"]), st.integers(0, 300), st.integers(0, 255))
def test_any_damage_gives_pixels_or_an_input_error(kind, position, value):
    data = bytearray(encoded(RGB, kind))
    data[position % len(data)] = value
    try:
        assert images.decode(bytes(data), 5).shape == (5, 5, 3)
    except InputError as error:
        assert str(error).startswith("it")


def test_facts(write, survey):
    files = {
        "a/1.png": encoded(RGB[:8]),
        "a/2.bmp": encoded(RGB[:8], "BMP"),
        "a/3.png": encoded(RGB[:8].reshape(12, 8, 3)),
        "b/4.png": b"oops",
    }
    decoded = images.decode_entries(survey(write(files)).entries, 4)
    first, copy, reshaped, broken = decoded.facts.itertuples()
    assert first.pixel_digest == copy.pixel_digest != reshaped.pixel_digest
    assert (first.width, first.height, first.error) == (12, 8, "")
    assert broken.error and not decoded.pixels[3].any()
    np.testing.assert_array_equal(decoded.pixels[0], images.decode(files["a/1.png"], 4))


def test_a_file_changed_after_the_survey_is_not_decoded(photos, write, survey, picture):
    root = write(photos)
    entries = survey(root).entries
    (root / "val/ant/ant06.png").write_bytes(picture("other"))
    with pytest.raises(InputError, match=r"val/ant/ant06\.png has changed"):
        images.decode_entries(entries, 8)
    (root / "val/ant/ant06.png").unlink()
    with pytest.raises(InputError, match="cannot be read now"):
        images.decode_entries(entries, 8)
