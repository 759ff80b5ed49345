"""Coordinates for a layer's weights in which one step size suits every layer of every model.

With BatchNorm frozen, a plain step is far too long for quiet outputs and along the inputs' mean,
and too short elsewhere. Here a change of 1 in each coordinate moves each output by its own spread.
"""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from ace_ray.pruning.algebra import gram
from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.running import fingerprints

DAMPING = 0.1
POSITIONS = 64
MOST_CHANNELS = 2048
"""Whitening more would cost more than running the layer."""


class Change:
    """What is learnt for one layer: `delta`, which starts at zero."""

    def __init__(self, call: Call, output: Tensor, seeds: Tensor, *, masked: bool) -> None:
        weight = call.weight.float()
        self.delta = torch.zeros_like(weight, requires_grad=True)
        self._root: Tensor | None = None
        # Unwhitened, a step may move all of a row's weights the same way, so it is shorter.
        fan_in, rows = weight[0].numel(), (-1, *[1] * (weight.ndim - 1))
        self._scale = weight.flatten(1).norm(dim=1).view(rows) * min(fan_in**-0.5, 3 / fan_in)
        if masked:
            self._scale = self._scale * (weight != 0)
        elif call.groups == 1 and weight.shape[1] <= MOST_CHANNELS:
            inputs, outputs = (call.rows(seeds, POSITIONS, side) for side in (call.input, output))
            second = gram(inputs) / len(inputs)
            second.diagonal().add_(DAMPING * second.diagonal().mean() + 1e-20)
            identity = torch.eye(len(second), device=second.device)
            factor = torch.linalg.cholesky(second)
            self._root = torch.linalg.solve_triangular(factor, identity, upper=False)
            self._scale = outputs.std(0).view(rows) / fan_in**0.5

    def applied_to(self, weight: Tensor) -> Tensor:
        delta: Tensor = self.delta
        if self._root is not None:
            delta = (delta.movedim(1, -1) @ self._root).movedim(-1, 1)
        return torch.addcmul(weight, delta, self._scale).to(weight.dtype)


def changes_for(model: nn.Module, images: Tensor, masked: Collection[str]) -> dict[str, Change]:
    """By layer, in the order of running."""
    changes, seeds = {}, fingerprints(images)

    def measure(call: Call) -> Tensor:
        output = call.run()
        changes[call.name] = Change(call, output, seeds, masked=call.name in masked)
        return output

    with Intercept(model, measure):
        model(images)
    return changes
