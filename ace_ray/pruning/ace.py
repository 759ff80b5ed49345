"""The thesis's score: the average causal effect of a unit being on, on predicting correctly.

A unit is on when it is `threshold` standard deviations above its layer's mean. With z the on/off
pattern of the layer's input, ACE = sum over z of [P(correct | on, z) - P(correct | off, z)] P(z).

Counting needs the moments, so it is a second pass. To save running the model twice, the first
pass carries the few activations that could turn out to be on. Only if they outgrow their limit,
or a shard guessed too high a cut-off, is the model run again. The counts are the same either way.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ace_ray.pruning.calls import Call, Intercept
from ace_ray.pruning.coupling import Group
from ace_ray.pruning.ledger import Ids, Ledger
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.running import Batches, evaluating, for_model, images_of, labels_of, logits_of
from ace_ray.pruning.statistics import Carried, Gather, Statistics

Observations = dict[tuple[bytes, bytes, bool], int]
"""Images counted by stratum, by which units are on (as packed bits), and by outcome."""
Signals = dict[tuple[str, int], NDArray[np.float32]]
"""For the "input" and the "units" of each group, an array of shape (images, units)."""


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


def ace_scores(
    ledger: Ledger, groups: list[Group], gather: Gather, threshold: float
) -> list[tuple[Scores, float]]:
    watches = [_Watch.of(group, ledger) for group in groups]
    first = gather(_Moments(watches=watches, threshold=threshold))
    levels = {key: _level(sums, threshold) for key, sums in first["moments"].items()}
    carried = first["carried"].items
    if carried and all(s.cutoff <= levels[k] for _, batch in carried for k, s in batch.items()):
        batches = ((right, {k: s.dense() for k, s in batch.items()}) for right, batch in carried)
        counts = _count(batches, levels)
    else:
        counts = gather(_Counts(watches=watches, levels=levels))
    return [average_causal_effect(counts[i], group.cells.size) for i, group in enumerate(groups)]


@dataclass(frozen=True, kw_only=True)
class _Watch:
    """Where a group is observed: each unit at the first layer that reads it."""

    producer: str
    width: int
    readers: dict[str, tuple[Ids, Ids]]
    """The input channels to look at, and the place in the group of the unit behind each."""

    @classmethod
    def of(cls, group: Group, ledger: Ledger) -> "_Watch":
        unseen, readers = group.units, {}
        for name in ledger.uses:
            ids = ledger.inputs(name)
            if len(channels := np.flatnonzero(np.isin(ids, unseen))):
                readers[name] = channels, np.searchsorted(group.units, ids[channels])
                unseen = np.setdiff1d(unseen, ids)
        return cls(producer=group.layers[0], width=group.cells.size, readers=readers)

    def activations(self, inputs: dict[str, NDArray[np.float32]]) -> NDArray[np.float32]:
        values = np.zeros((self.width, len(inputs[self.producer])), np.float32)
        for name, (channels, places) in self.readers.items():
            shares = np.bincount(places)[places, None].astype(np.float32)
            np.add.at(values, places, inputs[name].T[channels] / shares)
        return values.T


def _observe(
    model: nn.Module, batches: Batches, watches: list[_Watch]
) -> Iterator[tuple[NDArray[np.bool_], Signals]]:
    """For each batch, which predictions are correct, and the signals. A map counts as its mean."""
    wanted = {name for watch in watches for name in (watch.producer, *watch.readers)}
    inputs: dict[str, NDArray[np.float32]] = {}

    def note(call: Call) -> Tensor:
        if call.name in wanted:
            values = call.input.movedim(call.axis, 1).unsqueeze(-1).flatten(2)
            inputs.setdefault(call.name, values.float().mean(2).cpu().numpy())
        return call.run()

    for batch in batches:
        if not len(images := images_of(batch)):
            continue
        inputs.clear()
        with Intercept(model, note):
            logits = logits_of(model, for_model(images, model))
        signals: Signals = {}
        for i, watch in enumerate(watches):
            signals["input", i] = inputs[watch.producer]
            signals["units", i] = watch.activations(inputs)
        yield (labels_of(batch, logits) == logits.argmax(1)).cpu().numpy(), signals


def _level(sums: NDArray[np.float64], deviations: float) -> np.float64:
    """The value that many standard deviations above the mean; a constant layer is never on."""
    mean, square = sums[1:] / sums[0]
    return mean + deviations * np.sqrt(square - mean**2) if square > mean**2 else np.float64("inf")


class _Sparse(NamedTuple):
    """The values of a signal that reach `cutoff`."""

    cutoff: np.float64
    width: int
    places: NDArray[np.uint8]
    values: NDArray[np.float32]

    @classmethod
    def of(cls, signal: NDArray[np.float32], cutoff: np.float64) -> "_Sparse":
        high = signal >= cutoff
        return cls(cutoff, signal.shape[1], np.packbits(high, axis=1), signal[high])

    def dense(self) -> NDArray[np.float32]:
        high = np.unpackbits(self.places, axis=1, count=self.width).view(bool)
        signal = np.full(high.shape, -np.inf, np.float32)
        signal[high] = self.values
        return signal


@dataclass(frozen=True, kw_only=True)
class _Moments:
    watches: list[_Watch]
    threshold: float

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        moments: dict[Any, NDArray[np.float64]] = defaultdict(lambda: np.zeros(3))
        carried = Carried()
        with evaluating(model):
            for correct, signals in _observe(model, batches, self.watches):
                sparse = {}
                for key, signal in signals.items():
                    values = signal.astype(np.float64)
                    moments[key] += values.size, values.sum(), np.square(values).sum()
                    sparse[key] = _Sparse.of(signal, _level(moments[key], self.threshold - 1))
                size = sum(s.places.nbytes + s.values.nbytes for s in sparse.values())
                carried += Carried(items=((correct, sparse),), size=size)
        return {"moments": dict(moments), "carried": carried}


@dataclass(frozen=True, kw_only=True)
class _Counts:
    watches: list[_Watch]
    levels: dict[Any, np.float64]

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        with evaluating(model):
            return _count(_observe(model, batches, self.watches), self.levels)


def _count(batches: Iterable[tuple[Any, Signals]], levels: dict[Any, np.float64]) -> Statistics:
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
