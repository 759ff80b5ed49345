"""Which files are images, and which of those can be read."""

import io
from collections.abc import Iterable

from PIL import Image, ImageFile

from ace_ray.errors import InputError
from ace_ray.images.io.files import File, read
from ace_ray.wording import count, some

# Not all that Pillow knows: some of its plugins guess without a signature, and EPS runs a program.
FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "TIFF", "BMP", "GIF", "JPEG2000", "AVIF")

_IMAGES = {
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "tif", "tiff", "bmp", "gif", "avif"),
    *("jp2", "j2k", "ppm", "pgm", "pbm", "pnm"),
}
_UNREADABLE = {
    **dict.fromkeys(["heic", "heif", "hif"], "HEIC"),
    **dict.fromkeys(["arw", "cr2", "cr3", "dng", "nef", "orf", "raf", "rw2"], "camera RAW"),
    **{"dcm": "DICOM", "jxl": "JPEG XL", "psd": "Photoshop", "exr": "OpenEXR", "tga": "Targa"},
}
# There may be one of these beside every image, and none is worth opening.
_SIDECARS = {"txt", "json", "xml", "xmp", "aae", "npy", "mat"}
_HEIC_BRANDS = {b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1"}


def is_heic(data: bytes) -> bool:
    return data[4:12] in _HEIC_BRANDS


def has_image_suffix(path: str) -> bool:
    return path.rpartition(".")[2].lower() in _IMAGES and "." in path


def is_image(file: File) -> bool:
    """By its extension, so that a broken image is named; failing that, by its first bytes."""
    if has_image_suffix(file.path):
        return True
    if file.suffix in _SIDECARS or file.suffix in _UNREADABLE or not file.length:
        return False
    head = read(file._replace(length=min(file.length, 16)))
    Image.init()
    accepts = (Image.OPEN[name][1] for name in FORMATS if name in Image.OPEN)
    return is_heic(head) or any(accept and accept(head) for accept in accepts)


def open_image(data: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(data), formats=FORMATS)


def refuse_unreadable(files: Iterable[File], images: Iterable[File] = ()) -> None:
    """Stops at pictures that Pillow cannot read, unless a converted copy lies beside each."""
    if not (unreadable := [file for file in files if file.suffix in _UNREADABLE]):
        return
    converted = {image.path.rpartition(".")[0] for image in images}
    if lost := [file for file in unreadable if file.path.rpartition(".")[0] not in converted]:
        kinds = " and ".join(sorted({_UNREADABLE[file.suffix] for file in lost}))
        raise InputError(
            f"{kinds} cannot be read. Convert {count(len(lost), 'file')} to JPEG or PNG: "
            f"{some(sorted(file.path for file in lost))}."
        )
