"""The arithmetic of ACE, from activations to counts to effects. Imports no torch."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.statistics import Statistics

Observations = dict[tuple[bytes, bytes, bool], int]
"""Images counted by stratum, by which units are on (as packed bits), and by outcome."""
Signals = dict[tuple[str, int], NDArray[np.float32]]
"""For the "input" and the "units" of each group, an array of shape (images, units)."""


def on_level(sums: NDArray[np.float64], deviations: float) -> np.float64:
    """The value that many standard deviations above the mean; a constant layer is never on."""
    mean, square = sums[1:] / sums[0]
    return mean + deviations * np.sqrt(square - mean**2) if square > mean**2 else np.float64("inf")


class Sparse(NamedTuple):
    """The values of a signal that reach `cutoff`."""

    cutoff: np.float64
    width: int
    places: NDArray[np.uint8]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, signal: NDArray[np.float32], cutoff: np.float64) -> Sparse:
        high = signal >= cutoff
        return cls(cutoff, signal.shape[1], np.packbits(high, axis=1), signal[high])

    def dense(self) -> NDArray[np.float32]:
        high = np.unpackbits(self.places, axis=1, count=self.width).view(bool)
        signal = np.full(high.shape, -np.inf, np.float32)
        signal[high] = self.values
        return signal


def count_patterns(
    batches: Iterable[tuple[Any, Signals]], levels: dict[Any, np.float64]
) -> Statistics:
    counts: dict[int, Counter[tuple[bytes, bytes, bool]]] = defaultdict(Counter)
    for correct, signals in batches:
        bits = {key: np.packbits(values >= levels[key], axis=1) for key, values in signals.items()}
        for i in range(len(signals) // 2):
            strata = (
                hashlib.blake2b(z.tobytes(), digest_size=16).digest() for z in bits["input", i]
            )
            units = (pattern.tobytes() for pattern in bits["units", i])
            counts[i].update(zip(strata, units, correct.tolist(), strict=True))
    return {i: dict(observations) for i, observations in counts.items()}


def average_causal_effect(observations: Observations, width: int) -> tuple[Scores, float]:
    """Each unit's ACE, and the mean share of images in strata that hold a unit both on and off.

    A cell without images counts as probability 0.
    """
    strata = defaultdict(list)
    for (stratum, bits, outcome), count in sorted(observations.items()):
        strata[stratum].append((bits, outcome, count))
    effect, identifiable = np.zeros(width), 0.0
    for members in strata.values():
        on = np.array([np.unpackbits(np.frombuffer(m[0], np.uint8), count=width) for m in members])
        images = np.array([count for *_, count in members], np.float64)
        correct = images * [outcome for _, outcome, _ in members]
        images_on, correct_on = images @ on, correct @ on
        images_off, correct_off = images.sum() - images_on, correct.sum() - correct_on
        difference = correct_on / images_on.clip(1) - correct_off / images_off.clip(1)
        effect += difference * images.sum()
        identifiable += ((images_on > 0) & (images_off > 0)).mean() * images.sum()
    total = sum(observations.values())
    return effect / total, float(identifiable / total)
