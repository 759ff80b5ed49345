"""Builds a model once before Ray starts, to learn what can be pruned and to fail early."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import BaseModel

import models
from models import user_code
from sweeps.errors import BrokenModel, SweepError
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.locate import advising
from sweeps.stages.nets import Net
from sweeps.stages.weights import WeightsStage
from sweeps.store.store import Attempt

if TYPE_CHECKING:
    from torch import Tensor, nn

Layers = str | tuple[str, ...]

# A rough cost of one image's pass on one core. Narrow networks wait on memory, not arithmetic.
MAC_SECONDS, ACTIVATION_SECONDS, WEIGHT_SECONDS, LAYER_SECONDS = 2e-12, 1e-9, 1e-11, 1e-6
PEAK_MAC_SECONDS = 1e-11  # a wide network, such as VGG, can go no faster than its arithmetic


class Inspection(BaseModel):
    pass_seconds: float = 0
    macs: int = 0
    head_seconds: float = 0
    bytes: int = 0  # of the model's file
    activations: int = 0  # the numbers that convolutions and dense layers put out for one image
    feature_values: int = 0  # the numbers in one image's frozen features
    prunable: list[str] = []
    skipped: dict[str, str] = {}  # layer: why it cannot be pruned
    head: list[str] = []  # the modules that learn when the rest is frozen

    @property
    def whole_seconds(self) -> float:
        return max(self.pass_seconds, PEAK_MAC_SECONDS * self.macs)


@dataclass(frozen=True, kw_only=True, eq=False)
class InspectStage(Stage[Inspection]):
    KIND, RESULT, STEP, PLACE = "inspect", Inspection, "Checking the models", Place.SIDE
    VERSION = 6

    net: Net
    weights: WeightsStage | None  # once the store has them
    layers: Layers | None
    freeze: bool

    def run(self, context: Context, attempt: Attempt) -> Inspection:
        import torch

        from ace_ray import counting, measuring, pruning
        from ace_ray.training import frozen
        from models.outputs import try_out

        net, example = self.net, torch.zeros(2, 3, self.net.size, self.net.size)
        with _breaking(), advising():
            model = net.skeleton(context)
        if self.weights:
            try:
                model = net.fill(model, self.weights, context)
                if self.weights.classes:  # the model took the file's shapes, whatever they are
                    try_out(model, "the model with these weights", net.classes, net.size)
            except ValueError as error:
                raise SweepError(f"{self.title}: {error}") from error
        with _breaking(), user_code.explaining_errors(net.code.name, f", on {net.size} px images"):
            facts = _one_pass(model.eval(), example)
        try:
            facts.bytes = measuring.count_bytes(model)
            if self.layers:
                targets = pruning.find_targets(model, example, listed(self.layers))
                facts.prunable, facts.skipped = targets.prunable, targets.skipped
            if self.freeze:
                halves = frozen.cut(model)
                with torch.no_grad():
                    facts.feature_values = halves.trunk(example)[0].numel()
                head = halves.head
                facts.head = [name for name, _ in head.named_modules()]
                facts.head_seconds = WEIGHT_SECONDS * counting.count_params(head)
        except ValueError as error:
            raise SweepError(f"{self.title}: {error}") from error
        return facts


@contextmanager
def _breaking() -> Iterator[None]:
    try:
        yield
    except models.ModelError as error:
        raise BrokenModel(str(error)) from error


def listed(layers: Layers) -> str | list[str]:
    return layers if isinstance(layers, str) else list(layers)


def _one_pass(model: nn.Module, example: Tensor) -> Inspection:
    from torch import nn

    from ace_ray import counting

    outputs: list[int] = []
    layers = [each for each in model.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
    hooks = [
        each.register_forward_hook(lambda *io: outputs.append(io[2].numel())) for each in layers
    ]
    macs = counting.count_macs(model, example)
    for hook in hooks:
        hook.remove()
    seconds = MAC_SECONDS * macs + ACTIVATION_SECONDS * sum(outputs) + LAYER_SECONDS * len(outputs)
    seconds += WEIGHT_SECONDS * counting.count_params(model)
    return Inspection(pass_seconds=seconds, macs=macs, activations=sum(outputs))
