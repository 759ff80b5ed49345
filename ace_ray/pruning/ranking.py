"""A model's units in order of importance: made once, and used for every ratio and budget."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # it imports torch, which merging statistics does without
    from ace_ray.pruning.graph.units import UnitMap

Scores = NDArray[np.float64]
_HEADER = "/header"


@dataclass(frozen=True, kw_only=True)
class Ranking:
    criterion: str
    layers: str | list[str]
    """The layers as they were asked for."""
    scores: dict[str, Scores]
    """By layer, one score for each output unit. The lowest go first; one that must stay has inf."""
    identifiable: dict[str, float] = field(default_factory=dict)
    """For `ace`, by layer: the share of images in strata that hold a unit both on and off."""

    def to_bytes(self) -> bytes:
        from safetensors.numpy import save

        header = {
            "criterion": self.criterion,
            "layers": self.layers,
            "identifiable": self.identifiable,
            "order": list(self.scores),
        }
        return save(self.scores | {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Ranking:
        from safetensors.numpy import load

        arrays = load(data)
        header = json.loads(arrays[_HEADER].tobytes())
        return cls(scores={name: arrays[name] for name in header.pop("order")}, **header)

    def by_unit(self, unit_map: UnitMap) -> Scores:
        scores = np.full(unit_map.count, np.inf)
        for name, values in self.scores.items():
            scores[unit_map.outputs[name]] = values
        return scores
