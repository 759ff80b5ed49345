"""How many images cross the test boundary when more photos arrive, as a share of the test set.

python benchmarks/splits.py
"""

import numpy as np
import pandas as pd

from ace_ray import images

TRIALS = 100
SETS = [(3, 40), (2, 200), (50, 30), (10, 380)]  # classes, and images in each


def crossings(classes: int, each: int, growth: float, by: str) -> np.ndarray:
    labels = np.arange(round(classes * each * (1 + growth))) % classes
    names = [str(label) for label in range(classes)]
    shares = []
    for trial in range(TRIALS):
        digests = [f"{trial} {row}" for row in range(len(labels))]
        columns = {"name": digests, "pixel_digest": digests, "label": labels, "error": ""}
        after = pd.DataFrame(columns | {"split": "", "group": ""}).sample(frac=1, random_state=0)
        before = after[after.index < classes * each]
        tests = []
        for index in (before, after):
            options = {"shares": None, "repeat": 0, "resplit": False, "seed": 0, "by": by}
            tests.append(set(index.index[images.make_splits(index, names, **options).test]))
        shares.append(len((tests[0] ^ tests[1]) & set(before.index)) / len(tests[0]))
    return np.array(shares)


if __name__ == "__main__":
    for classes, each in SETS:
        for growth in (0.05, 0.5):
            crossed = crossings(classes, each, growth, "content")
            print(
                f"{classes} classes of {each}, {growth:.0%} more: {crossed.mean():.1%} cross on "
                f"average, and over a twentieth in {(crossed > 0.05).mean():.0%} of trials"
            )
