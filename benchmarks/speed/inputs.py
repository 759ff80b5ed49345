"""Folders for both sides of a comparison, split beforehand so that they use the same images."""

import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

# ace-ray sets calibration images aside. With a folder of them, it trains on all of train.
SHARES = {"train": 0.65, "val": 0.1, "test": 0.2, "calibration": 0.05}

TINY_NET = """
from torch import nn

def build(num_classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(),
        nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, num_classes),
    )
"""


def split(source: Path, target: Path, per_class: int, write: Callable[[Path, Path], None]) -> Path:
    """From `source`/SPLIT/CLASS/*.jpg, pooled."""
    for name in sorted(path.name for path in (source / "train").iterdir() if path.is_dir()):
        files = sorted(source.glob(f"*/{name}/*.jpg"))
        files = random.Random(0).sample(files, min(per_class, len(files)))
        ends = np.cumsum(list(SHARES.values())) * len(files)
        for number, file in enumerate(files):
            folder = target / list(SHARES)[np.searchsorted(ends, number + 0.5)] / name
            folder.mkdir(parents=True, exist_ok=True)
            write(file, folder / f"{number}.jpg")
    return target


def as_camera_photo(source: Path, target: Path) -> None:
    """Three megapixels, with grain so that it decodes as slowly as a real one."""
    image = Image.open(source).convert("RGB")
    scale = (3e6 / (image.width * image.height)) ** 0.5
    large = image.resize((round(image.width * scale), round(image.height * scale)))
    grain = np.random.default_rng(0).integers(-6, 7, (large.height, large.width, 1), np.int16)
    Image.fromarray((np.asarray(large) + grain).clip(0, 255).astype(np.uint8)).save(
        target, quality=90
    )


def generated(target: Path, count: int, side: int) -> Path:
    """Smooth random pictures, in three classes that differ in colour."""
    draws = np.random.default_rng(0)
    for number in range(count):
        pixels = draws.integers(0, 200, (4, 4, 3), np.uint8)
        pixels[..., number % 3] += 55
        (folder := target / str(number % 3)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR)
        picture.save(folder / f"{number}.jpg")
    return target
