"""Training that gives a rare class the same say as a common one.

The loss sees the logits plus the log of each class's share (logit adjustment; Menon et al., 2021),
so the model must give a rare image a wide margin, and needs no correction afterwards. Repeating
rare images until the classes are even did worse: a network learns a few dozen of them by heart.
"""

import numpy as np

from ace_ray.recipe import UNEVEN
from ace_ray.shards import Ids

MOST_COPIES = 3


def copies_of(labels: Ids) -> Ids:
    """How often an epoch shows each class's images, so that a rare one is learnt early."""
    counts = np.bincount(labels)
    enough = len(labels) // (np.count_nonzero(counts) * UNEVEN)  # adds an eighth at most
    return np.clip(enough // np.maximum(counts, 1), 1, MOST_COPIES)


def shares_of(labels: Ids, classes: int) -> np.ndarray:
    """Copies bring nothing new, so they do not count."""
    counts = np.bincount(labels, minlength=classes)
    counts = np.where(counts, counts, counts.max())  # a class with no image gets no head start
    return (counts / counts.sum()).astype(np.float32)
