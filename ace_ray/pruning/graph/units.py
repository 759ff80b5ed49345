"""What tracing learns about a model's units: which are one, which must stay, where each lives."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ace_ray.pruning.graph.widths import Attribute

Ids = NDArray[np.int64]
"""For each position along an axis, the unit that it belongs to."""

FIXED = 0
"""The unit of channels that no layer made, such as the image's."""

OUTPUT = "produces the model's output"
TRAINING_ONLY = "runs only in training"
SINGLE = "has a single unit"
"""Reasons for a layer to stay whole that a caller expects."""


@dataclass(frozen=True, kw_only=True)
class Use:
    """A convolution or dense layer as the model runs it in evaluation."""

    dense: bool
    depthwise: bool
    groups: int
    positions: int
    """Output positions for one image."""
    live_taps: NDArray[np.bool_]
    """The kernel's taps that ever meet data, and not only padding."""


@dataclass(kw_only=True)
class UnitMap:
    count: int = FIXED + 1
    uses: dict[str, Use] = field(default_factory=dict)
    outputs: dict[str, Ids] = field(default_factory=dict)
    """By layer, in the order of running."""
    slices: dict[tuple[str, int], Ids] = field(default_factory=dict)
    """By key of the state dict and axis."""
    selections: dict[str, Ids] = field(default_factory=dict)
    """By key of an index buffer, the channels that it selects from."""
    widths: dict[Attribute, Ids] = field(default_factory=dict)
    """By attribute of a module, the channels that it counts."""
    partitions: list[tuple[Ids, int, str]] = field(default_factory=list)
    """Channels that must remain that many groups of equal size, and who says so."""
    normalised: list[Ids] = field(default_factory=list)
    """Channels that share a statistic such as a mean, so that removing one changes the others."""
    blocked: list[tuple[Ids, str]] = field(default_factory=list)
    lost_inputs: dict[str, Ids] = field(default_factory=dict)
    """By layer, the units that it would read, had an operation in between not blocked them."""
    computed: set[str] = field(default_factory=set)
    """Layers that run with a weight other than the one that they store."""
    _ties: list[tuple[Ids, Ids]] = field(default_factory=list)

    def new_units(self, count: int) -> Ids:
        self.count += count
        return np.arange(self.count - count, self.count)

    def tie(self, a: Ids, b: Ids) -> None:
        """These units can only go in pairs."""
        if a is not b:
            self._ties.append((a, b))

    def block(self, ids: Ids, reason: str) -> None:
        self.blocked.append((ids, reason))

    def slice(self, key: str, axis: int, ids: Ids) -> None:
        self.tie(self.slices.setdefault((key, axis), ids), ids)

    def settle(self) -> None:
        """Give each set of tied units the number of its first member."""
        root = np.arange(self.count)
        if self._ties:
            a, b = (np.concatenate(side) for side in zip(*self._ties, strict=True))
            while (root[a] != root[b]).any():
                np.minimum.at(root, a, root[b])
                np.minimum.at(root, b, root[a])
        self.outputs = {name: root[ids] for name, ids in self.outputs.items()}
        self.slices = {key: root[ids] for key, ids in self.slices.items()}
        self.selections = {key: root[ids] for key, ids in self.selections.items()}
        self.widths = {key: root[ids] for key, ids in self.widths.items()}
        self.lost_inputs = {name: root[ids] for name, ids in self.lost_inputs.items()}
        self.partitions = [(root[ids], parts, who) for ids, parts, who in self.partitions]
        self.normalised = [root[ids] for ids in self.normalised]
        self.blocked = [(root[ids], reason) for ids, reason in self.blocked]

    def passes_on(self, layer: str) -> bool:
        """Whether the layer makes no units of its own in evaluation, as a depthwise one does."""
        return layer not in self.uses or self.uses[layer].depthwise

    def inputs(self, layer: str) -> Ids:
        """The units that a layer reads. A depthwise layer reads none: it passes them on."""
        return self.slices.get((weight_key(layer), 1), np.array([FIXED]))


def stored_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers under each of their names, with those that a state dict omits."""
    parameters = model.named_parameters(remove_duplicate=False)
    return dict(parameters) | dict(model.named_buffers(remove_duplicate=False))


def weight_key(layer: str) -> str:
    return f"{layer}.weight".lstrip(".")
