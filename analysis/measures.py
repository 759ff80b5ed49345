"""Every accuracy, from per-image predictions."""

import numpy as np
from numpy.typing import NDArray

from analysis.records import Outcome, Predictions

TOP = (1, 2, 3, 4, 5)


def joined(folds: list[Predictions]) -> Predictions | None:
    """As one, in the order of their images; None if there are none."""
    if not folds:
        return None
    order = np.argsort(np.concatenate([fold.rows for fold in folds]))
    names = [name for name in vars(folds[0]) if all(vars(f)[name] is not None for f in folds)]
    return Predictions(**{n: np.concatenate([vars(f)[n] for f in folds])[order] for n in names})


def hits(predictions: Predictions, k: int = 1) -> NDArray[np.bool_]:
    """Whether each image's label is among the `k` likeliest classes: (images,)."""
    found = np.zeros(len(predictions.labels), dtype=bool)
    for guess in predictions.top.T[:k]:
        found |= guess == predictions.labels
    return found


def accuracy(predictions: Predictions, k: int = 1) -> float:
    return int(np.count_nonzero(hits(predictions, k))) / len(predictions.labels)


def balanced_accuracy(predictions: Predictions) -> float:
    """The mean recall over the classes that have an image here."""
    images = np.bincount(predictions.labels)
    correct = np.bincount(predictions.labels, weights=hits(predictions))
    return float(np.mean(correct[images > 0] / images[images > 0]))


def confusion_matrix(predictions: Predictions, classes: int) -> NDArray[np.int64]:
    """Image counts: (true class, predicted class)."""
    cells = predictions.labels.astype(np.int64) * classes + predictions.top[:, 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def measures(outcome: Outcome) -> dict[str, float]:
    """A run's figures under the names that results.csv and MLflow give them."""
    return {
        **{f"top{k}": accuracy(outcome.test, k) for k in TOP},
        "balanced_accuracy": balanced_accuracy(outcome.test),
        "val_top1": accuracy(outcome.val),
        "params": outcome.params,
        "macs": outcome.macs,
        "bytes": outcome.bytes,
        "best_epoch": outcome.best_epoch,
        "seconds": outcome.seconds,
    }
