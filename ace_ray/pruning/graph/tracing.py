"""Follows every unit through a forward pass, to learn what removing it would touch.

Each tensor is labelled with the unit behind each of its channels. The model is run, not parsed,
so its Python may do anything. An operation without a rule blocks the units that reach it: an
unknown architecture loses some pruning, never its correctness.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from ace_ray.pruning.graph import operations
from ace_ray.pruning.graph.calls import Call, Intercept, layers_of, operation_name
from ace_ray.pruning.graph.labels import Label, Labels, Loss
from ace_ray.pruning.graph.moves import asked_shape
from ace_ray.pruning.graph.rules import Operation, follow
from ace_ray.pruning.graph.units import OUTPUT, SINGLE, TRAINING_ONLY, UnitMap, Use
from ace_ray.pruning.graph.widths import mark_widths
from ace_ray.running import outputs_in, tensors_in


class Tracer(Intercept):
    """Marks and hooks `model`, which must be a copy made for the purpose."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, self._layer)
        self.training = False
        self.rearranging: set[str] = set()
        """The modules that split, shuffle or pad channels in their own forward."""
        self._labels = Labels(model)
        self.unit_map = self._labels.unit_map
        self._layers = layers_of(model)
        self._used_whole: dict[str, str] = {}
        self._running = [""]
        mark_widths(model)
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(lambda *_, name=name: self._running.append(name))
                module.register_forward_hook(self._leave)

    def returned(self, output: Any) -> None:
        for _, tensor in outputs_in(output):
            self._labels.block(tensor, OUTPUT)
            for index in self._labels.summaries.get(tensor, ()):
                reason = "a statistic of its channels reaches the output, past any layer to refit"
                self.unit_map.block(self.unit_map.normalised[index], reason)

    def finish(self) -> UnitMap:
        for (key, _), ids in self.unit_map.slices.items():
            if key in self._used_whole:
                self.unit_map.block(ids, f"{key} is also used by {self._used_whole[key]}")
        self.unit_map.settle()
        return self.unit_map

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self._running.pop()
        # A norm without weights has nothing else to say how wide it is.
        match module:
            case _NormBase(affine=False, track_running_stats=False):
                width = module.num_features
            case nn.GroupNorm(affine=False):
                width = module.num_channels
            case _:
                return
        if label := self._labels.get(output):
            self._labels.counts(width, label.ids)

    def _layer(self, call: Call) -> Tensor:
        unit_map, labels, output = self.unit_map, self._labels, call.run()
        if _blends_neighbours(call, output, label := labels.get(call.input)) and label:
            unit_map.block(unit_map.outputs.setdefault(call.name, unit_map.new_units(1)), SINGLE)
            unit_map.normalised.append(label.ids)
            labels.put(output, label)
            return output
        read = labels.along(call.input, call.axis)
        if (loss := labels.lost_in.get(call.input)) and not labels.get(call.input):
            unit_map.lost_inputs[call.name] = loss.ids
        width = len(call.weight)
        made = read.repeat(width // len(read)) if call.depthwise else unit_map.new_units(width)
        if not call.depthwise:
            labels.join(call.weight, 1, read)
            if call.groups > 1:
                unit_map.partitions += [(ids, int(call.groups), call.name) for ids in (read, made)]
        for tensor in tensors_in((call.weight, call.bias)):
            labels.join(tensor, 0, made)
        unit_map.outputs.setdefault(call.name, made)
        if not self.training:
            unit_map.uses[call.name] = _use(call, output, unit_map.uses.get(call.name))
        elif call.name not in unit_map.uses:
            unit_map.block(made, TRAINING_ONLY)
        if width > 1:
            labels.put(output, Label(call.axis, made))
        else:
            unit_map.block(made, SINGLE)
        return output

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        name, outputs = operation_name(function), tensors_in(result)
        if name == "get":  # a property, such as `data`
            name = getattr(function.__self__, "__name__", name)
        if name in operations.FACTORIES:
            self._labels.sizes[result] = asked_shape(args[name.startswith("new") :])
        elif outputs or name in operations.LEAKS:
            operands = tensors_in((args, kwargs))[: 1 if name in operations.CASTS else None]
            call = {"name": name, "function": function, "args": args, "kwargs": kwargs}
            self._follow(Operation(**call, operands=operands, outputs=outputs))
        return result

    def _follow(self, op: Operation) -> None:
        labels, module = self._labels, self._running[-1]
        found = [label for label in map(labels.get, op.operands) if label]
        activation = next((label for label in found if not label.stored), None)
        result = follow(labels, op) if op.args and found else None
        if op.rearranges and activation:
            self.rearranging.add(module)
        if result is None:
            self._block(op, f"{op.name} in {module}" if module else op.name, activation)
        else:
            each = result if isinstance(result, list) else [result] * len(op.outputs)
            for output, label in zip(op.outputs, each, strict=False):
                labels.put(output, label)
        summaries = set().union(*(labels.summaries.get(tensor, ()) for tensor in op.operands))
        if op.summarises is not None:
            summaries.add(len(self.unit_map.normalised))
            self.unit_map.normalised.append(op.summarises)
        if summaries:
            labels.summaries.update((output, summaries) for output in op.outputs)

    def _block(self, op: Operation, place: str, lost: Label | None) -> None:
        labels, module = self._labels, self._running[-1]
        reason = f"feeds {place}, which needs all of its channels"
        if op.name in {*operations.CONVOLUTIONS, "linear"} and module in self._layers:
            self.unit_map.computed.add(module)
            reason = f"feeds {module}, whose weight is computed at each call"
        labels.block(op.operands, reason)
        self._used_whole.update((key, place) for key in map(labels.key, op.operands) if key)
        earlier = filter(None, map(labels.lost_in.get, op.operands))
        if loss := Loss(place, lost.ids) if lost else next(earlier, None):
            labels.lost_in.update((output, loss) for output in op.outputs)


def _blends_neighbours(call: Call, output: Tensor, label: Label | None) -> bool:
    """One short kernel slid along the channels, as in ECA. It fits any number of them."""
    single = call.weight.ndim == 3 and call.weight.shape[:2] == (1, 1)
    return single and label is not None and label.axis == 2 and output.shape == call.input.shape


def _use(call: Call, output: Tensor, earlier: Use | None) -> Use:
    """Adds one call of a layer to its earlier ones."""
    positions = max(output[0].numel() // len(call.weight), 1)
    taps = np.ones(1, bool)
    if not call.dense:
        ones = replace(call, input=torch.ones_like(call.input[:1, :1]))
        taps = ones.rows(torch.zeros(1), positions).any(0).cpu().numpy()
    return Use(
        dense=call.dense,
        depthwise=call.depthwise,
        groups=int(call.groups),
        positions=positions + (earlier.positions if earlier else 0),
        live_taps=taps | earlier.live_taps if earlier else taps,
    )
