"""A forward pass that can be paused before any layer, and a map of where such pauses fall."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ace_ray.pruning.graph.calls import Call, Intercept, operation_name
from ace_ray.running import tensors_in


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
    norm: _BatchNorm | None = None
    """The BatchNorm that alone reads the layer's output."""
    shortcut: int | None = None
    """The number of an earlier tensor to which the (normalised) output is added."""
    reader: str | None = None
    """The layer that alone reads the output, through a ReLU and nothing else but dropout."""


class _Read(NamedTuple):
    """An operation on a numbered tensor."""

    operation: str
    arguments: tuple[Any, ...]
    """A tensor that the pass made appears as its number, any other as None or its BatchNorm."""
    output: int


class _Survey(_Numbering):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, self._arrive)
        self.stops: dict[int, Stop] = {}
        self.reads: dict[int, list[_Read]] = defaultdict(list)
        self._norms = {
            id(module.running_mean): module
            for module in model.modules()
            if isinstance(module, _BatchNorm) and module.track_running_stats
        }

    def _describe(self, tensor: Tensor) -> int | _BatchNorm | None:
        numbers = (i for i in reversed(range(len(self.made))) if self.made[i]() is tensor)
        return next(numbers, self._norms.get(id(tensor)))

    def _note(self, operation: str, operands: list[Tensor], output: int) -> None:
        arguments = tuple(map(self._describe, operands))
        for number in arguments:
            if isinstance(number, int):
                self.reads[number].append(_Read(operation, arguments, output))

    def _arrive(self, call: Call) -> None:
        self._note("layer", [call.input], len(self.made))
        alive = {id(t): t.nbytes for made in self.made if (t := made()) is not None}
        self.stops[len(self.made)] = Stop(name=call.name, held=sum(alive.values()))

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = "scaled add" if "alpha" in kwargs else operation_name(function)
        if name not in ("dim", "get", "size"):
            self._note(name, tensors_in((args, kwargs)), len(self.made))
        return super().on_other(function, args, kwargs)


def survey(model: nn.Module, images: Tensor) -> list[Stop]:
    """The layer calls of a pass over `images`, in order."""
    with _Survey(model) as seen:
        model(images)
    for number, stop in seen.stops.items():
        stop.held //= len(images)
        tip = number
        match seen.reads[tip]:
            case [_Read("batch_norm", [_, _BatchNorm() as norm, *_], output)]:
                stop.norm, tip = norm, output
        match seen.reads[tip]:
            case [_Read("add", [int(a), int(b)], _)] if min(a, b) < number:
                stop.shortcut = min(a, b)
        stop.reader = _reader(seen, number)
    return list(seen.stops.values())


def _reader(seen: _Survey, number: int) -> str | None:
    chain = []
    while len(reads := seen.reads[number]) == 1 and "layer" not in chain:
        chain.append(reads[0].operation)
        number = reads[0].output
    simple = [name for name in chain if name != "dropout"] == ["relu", "layer"]
    return seen.stops[number].name if simple else None


class _Abandoned(BaseException):
    """Unwinds a pass that is no longer needed."""


class Pass:
    """`model(images)`, run only as far as asked. Its thread is a coroutine: one runs at a time."""

    def __init__(self, model: nn.Module, images: Tensor) -> None:
        self._mode = _Numbering(model, self._pause)
        self._orders: SimpleQueue[int | None] = SimpleQueue()
        self._reports: SimpleQueue[Call | BaseException] = SimpleQueue()
        self._reached, self._goal = -1, -1
        self._call: Call | None = None
        self._thread = Thread(target=self._run, args=(model, images), daemon=True)
        self._thread.start()

    def advance(self, stop: int) -> Call:
        """Runs up to, but not including, the layer call with this index."""
        if self._call is None or stop > self._reached:
            self._orders.put(stop)
            if isinstance(report := self._reports.get(), BaseException):
                raise report
            self._call = report
        return self._call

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
            torch.get_num_threads()  # applies the process's thread limit to this thread
            with torch.no_grad(), self._mode:
                model(images)
            raise RuntimeError("The model runs different layers for different images.")
        except _Abandoned:
            pass
        except BaseException as error:
            self._reports.put(error)
