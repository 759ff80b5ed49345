"""A forward pass that can be paused before any layer, and a map of where such pauses fall."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from typing import Any

import torch
from torch import Tensor, nn

from ace_ray.pruning.calls import Call, Intercept, operation_name
from ace_ray.pruning.running import tensors_in


class _Numbering(Intercept):
    """Numbers the tensors that a pass makes, without keeping them alive."""

    def __init__(self, model: nn.Module, before_layer: Callable[[Call], None]) -> None:
        super().__init__(model, self._layer)
        self._before_layer = before_layer
        self.made: list[weakref.ref[Tensor]] = []

    def _layer(self, call: Call) -> Tensor:
        self._before_layer(call)
        self.made.append(weakref.ref(output := call.run()))
        return output

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, Tensor):
            self.made.append(weakref.ref(result))
        return result


@dataclass(kw_only=True)
class Stop:
    """One call of a layer."""

    name: str
    held: int
    """Bytes that a pass holds for each image while paused here."""
    norm: nn.modules.batchnorm._BatchNorm | None = None
    """The BatchNorm that alone reads the layer's output."""
    shortcut: int | None = None
    """The number of an earlier tensor to which the (normalised) output is added."""


class _Survey(_Numbering):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, self._arrive)
        self.stops: dict[int, Stop] = {}
        self.readers: dict[int, list[tuple[str, list[Any], int]]] = {}

    def _number(self, tensor: Tensor) -> int | None:
        return next((i for i in reversed(range(len(self.made))) if self.made[i]() is tensor), None)

    def _read(self, name: str, operands: list[Tensor]) -> None:
        numbers = [self._number(operand) for operand in operands]
        described = [id(t) if n is None else n for t, n in zip(operands, numbers, strict=True)]
        for number in numbers:
            if number is not None:
                self.readers.setdefault(number, []).append((name, described, len(self.made)))

    def _arrive(self, call: Call) -> None:
        self._read("layer", [call.input])
        alive = {id(t): t.nbytes for made in self.made if (t := made()) is not None}
        self.stops[len(self.made)] = Stop(name=call.name, held=sum(alive.values()))

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = operation_name(function)
        if name not in ("dim", "get", "size"):
            self._read(name + ("" if name != "add" or not kwargs else "?"), tensors_in(args))
        return super().on_other(function, args, kwargs)


def survey(model: nn.Module, image: Tensor) -> list[Stop]:
    """The layer calls of a pass over a batch of one or more images, in order."""
    norms = {
        id(module.running_mean): module
        for module in model.modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats
    }
    batch = image.clone()
    with _Survey(model) as seen:
        model(batch)
    for number, stop in seen.stops.items():
        stop.held //= len(image)
        tip = number
        match seen.readers.get(tip):
            case [("batch_norm", [_, mean, *_], output)] if mean in norms:
                stop.norm, tip = norms[mean], output
        match seen.readers.get(tip):
            case [("add", [a, b], _)] if min(a, b) < number:
                stop.shortcut = min(a, b)
    return list(seen.stops.values())


class _Abandoned(BaseException):
    """Unwinds a pass that is no longer needed."""


class Pass:
    """`model(images)`, run only as far as asked. Its thread is a coroutine: one runs at a time."""

    def __init__(self, model: nn.Module, images: Tensor) -> None:
        self._mode = _Numbering(model, self._pause)
        self._orders: SimpleQueue[int | None] = SimpleQueue()
        self._reports: SimpleQueue[Call | BaseException] = SimpleQueue()
        self._reached, self._goal = -1, -1
        self._thread = Thread(target=self._run, args=(model, images), daemon=True)
        self._thread.start()

    def advance(self, stop: int) -> Call:
        """Runs up to, but not including, the layer call with this index."""
        self._orders.put(stop)
        if isinstance(report := self._reports.get(), BaseException):
            raise report
        return report

    def tensor(self, number: int) -> Tensor | None:
        return self._mode.made[number]()

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join()

    def _wait(self) -> None:
        if (goal := self._orders.get()) is None:
            raise _Abandoned
        self._goal = goal

    def _pause(self, call: Call) -> None:
        self._reached += 1
        if self._reached == self._goal:
            self._reports.put(call)
            self._wait()

    def _run(self, model: nn.Module, images: Tensor) -> None:
        try:
            self._wait()
            with torch.no_grad(), self._mode:
                model(images)
            raise RuntimeError("The model runs different layers for different images.")
        except _Abandoned:
            pass
        except BaseException as error:
            self._reports.put(error)
