"""Training that gives a rare class the same say as a common one.

Rare images are repeated, so that most batches hold some. What unevenness is left goes into the
loss, by logit adjustment (Menon et al., 2021), so the model that comes out needs no correction.
"""

from dataclasses import dataclass

import numpy as np

from ace_ray.shards import Ids

LIFTED_TO = 0.5  # of the average class, so that an epoch grows by less than half


@dataclass(frozen=True, kw_only=True)
class Balance:
    """Both arrays are (classes,)."""

    copies: Ids  # how often an epoch shows each image of the class
    log_prior: np.ndarray  # added to the logits in the loss

    @classmethod
    def of(cls, labels: Ids, classes: int) -> "Balance":
        counts = np.bincount(labels, minlength=classes)
        # A class with no image must not be left free to win, so it counts as the commonest.
        counts = np.where(counts, counts, counts.max())
        average = len(labels) / len(np.unique(labels))
        copies = np.maximum(LIFTED_TO * average // counts, 1).astype(np.int64)
        shown = counts * copies
        return cls(copies=copies, log_prior=np.log(shown / shown.max(), dtype=np.float32))
