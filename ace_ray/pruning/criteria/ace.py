"""The thesis's score: the average causal effect of a unit being on, on predicting correctly.

A unit is on when it is `threshold` standard deviations above its layer's mean. With z the on/off
pattern of the layer's input, ACE = sum over z of [P(correct | on, z) - P(correct | off, z)] P(z).

Counting needs the moments, so it is a second pass. To save running the model twice, the first
pass carries the few activations that could turn out to be on. Only if they outgrow their limit,
or a shard guessed too high a cut-off, is the model run again. The counts are the same either way.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ace_ray.pruning.calibration import fastest_layout
from ace_ray.pruning.criteria.observations import (
    Signals,
    Sparse,
    average_causal_effect,
    count_patterns,
    on_level,
)
from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.pruning.graph.coupling import Group
from ace_ray.pruning.graph.units import Ids, UnitMap
from ace_ray.pruning.ranking import Scores
from ace_ray.pruning.statistics import Carried, Gather, Statistics
from ace_ray.running import Batches, evaluating, for_model, images_of, labels_of, logits_of


def ace_scores(
    unit_map: UnitMap, groups: list[Group], gather: Gather, threshold: float
) -> list[tuple[Scores, float]]:
    watches = [_Watch.of(group, unit_map) for group in groups]
    first = gather(_ActivationMoments(watches=watches, threshold=threshold))
    levels = {key: on_level(sums, threshold) for key, sums in first["moments"].items()}
    carried = first["carried"].items
    if carried and all(s.cutoff <= levels[k] for _, batch in carried for k, s in batch.items()):
        batches = ((right, {k: s.dense() for k, s in batch.items()}) for right, batch in carried)
        counts = count_patterns(batches, levels)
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
    def of(cls, group: Group, unit_map: UnitMap) -> _Watch:
        unseen, readers = group.units, {}
        for name in unit_map.uses:
            ids = unit_map.inputs(name)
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

    layout = None
    for batch in batches:
        if not len(images := images_of(batch)):
            continue
        layout = layout or fastest_layout(model, images)
        inputs.clear()
        with Intercept(model, note):
            logits = logits_of(model, for_model(images, model, layout))
        signals: Signals = {}
        for i, watch in enumerate(watches):
            signals["input", i] = inputs[watch.producer]
            signals["units", i] = watch.activations(inputs)
        yield (labels_of(batch, logits) == logits.argmax(1)).cpu().numpy(), signals


@dataclass(frozen=True, kw_only=True)
class _ActivationMoments:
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
                    sparse[key] = Sparse.of(signal, on_level(moments[key], self.threshold - 1))
                size = sum(s.places.nbytes + s.values.nbytes for s in sparse.values())
                carried += Carried(items=((correct, sparse),), size=size)
        return {"moments": dict(moments), "carried": carried}


@dataclass(frozen=True, kw_only=True)
class _Counts:
    watches: list[_Watch]
    levels: dict[Any, np.float64]

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        with evaluating(model):
            return count_patterns(_observe(model, batches, self.watches), self.levels)
