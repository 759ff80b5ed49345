"""Tells a held-out split that has labels from one that only seems to: test/unknown, test/images."""

from collections import defaultdict
from collections.abc import Iterable

from ace_ray.images.readers.names import is_placeholder
from ace_ray.images.spelling import bare


def false_labels(uses: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """The pairs of label and split whose label is no class, judging by those of train."""
    labels = defaultdict(set)
    for label, split in uses:
        labels[split].add(label)
    trained = set(map(bare, labels.pop("train", ())))
    return {
        (label, split)
        for split, present in labels.items()
        for label in present
        if trained and bare(label) not in trained and (len(present) == 1 or is_placeholder(label))
    }
