"""How many copies are found, how many images are merged wrongly, and how the time grows.

python benchmarks/copies.py SOURCE...   Adds altered copies of some images to each source.
python benchmarks/copies.py             Times synthetic fingerprints.
"""

import io
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from ace_ray import images
from ace_ray.images.catalogue import files_of, read_surveyed
from ace_ray.images.copies import compare
from ace_ray.images.fingerprints import LENGTH, fingerprint

COPIES = 400  # of each kind
RANDOM = np.random.default_rng(0)


def resized(image: Image.Image) -> Image.Image:
    scale = RANDOM.uniform(0.5, 1.5)
    size = (round(image.width * scale), round(image.height * scale))
    return image.resize(size, int(RANDOM.choice([1, 2, 3])))  # Lanczos, bilinear, bicubic


def recompressed(image: Image.Image) -> Image.Image:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=int(RANDOM.integers(50, 96)))
    return Image.open(stream)


def brightened(image: Image.Image) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(RANDOM.uniform(0.7, 1.3))


KINDS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "resized": resized,
    "recompressed": recompressed,
    "brightened": brightened,
    "all three": lambda image: recompressed(resized(brightened(image))),
}


def measure(source: str, cache: Path) -> None:
    entries = images.survey(source, cache).entries
    index = entries.join(images.decode_entries(entries, []).facts)
    start = time.process_time()
    pictures = images.with_pictures(index)["picture"]
    seconds = time.process_time() - start
    # An upper bound, since it counts the source's own real copies as mistakes.
    merged = index.groupby(pictures)["pixel_digest"].transform("nunique") > 1
    print(
        f"{source}: {len(index):,} images in {seconds:.1f} s; {merged.mean():.2%} merged with "
        f"another; largest set {pictures.value_counts().max()}"
    )

    chosen = index.sample(min(COPIES * len(KINDS), len(index) // 2), random_state=0)
    kinds = np.resize(list(KINDS), len(chosen))
    prints = [b""] * len(chosen)
    for row, data in read_surveyed(files_of(chosen)):
        prints[row] = fingerprint(KINDS[kinds[row]](Image.open(io.BytesIO(data)).convert("RGB")))
    copies = chosen.assign(fingerprint=prints, pixel_digest=[RANDOM.bytes(16).hex() for _ in kinds])
    found = images.with_pictures(pd.concat([index, copies]))["picture"].to_numpy()
    results = {"found": found[len(index) :] == found[chosen.index]}

    fresh = index.drop(chosen.index).sample(len(index) // 5, random_state=0)
    seen = images.Seen.of(index.drop(fresh.index))
    results["known to Seen"] = seen.among(copies)
    print(pd.DataFrame(results).groupby(kinds).mean().map("{:.1%}".format))
    print(f"Seen takes {seen.among(fresh).mean():.2%} of fresh images for its own", end=", and ")
    print(f"{len(seen.to_text()) / len(seen):.0f} bytes an image")


def growth() -> None:
    """Every tenth image has a copy. In a crowd, all the images also look alike."""
    for total in (25_000, 50_000, 100_000, 200_000):
        for name, spread in [("distinct", 40), ("crowd", 8)]:
            prints = RANDOM.integers(-spread, spread + 1, (total, LENGTH), dtype=np.int16)
            if name == "crowd":
                prints += RANDOM.integers(-40, 41, LENGTH, dtype=np.int16)
            noise = RANDOM.integers(-spread // 8, spread // 8 + 1, prints[::10].shape)
            prints[1::10] = prints[::10] + noise
            start = time.process_time()
            first = compare(prints, np.arange(total) // 10 % 10).first
            seconds, found = time.process_time() - start, (first[1::10] == first[::10]).mean()
            print(f"{total:>7,} {name:8} {seconds:4.1f} s, {found:.1%} found")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for given in sys.argv[1:]:
            measure(given, Path(folder, "cache"))
    if not sys.argv[1:]:
        growth()
