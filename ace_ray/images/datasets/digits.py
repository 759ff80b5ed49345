"""scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI), which need no download."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ace_ray.images.io.cache import Spool, spooled
from ace_ray.images.io.files import File


def list_digits(cache: Path) -> list[File]:
    def fill(spool: Spool) -> Iterator[File]:
        from sklearn.datasets import load_digits  # Slow to import, and needed only once.

        digits = load_digits()
        images = np.rint(digits.images * 255 / 16).astype(np.uint8)
        for number, (image, label) in enumerate(zip(images, digits.target, strict=True)):
            yield spool.add(f"{label}/{number:04}.pgm", b"P5 8 8 255\n" + image.tobytes())

    return spooled(File("digits", holder="digits"), cache, fill)
