"""A forward pass that can be paused before any layer, and a map of where such pauses fall."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ace_ray.pruning.graph.calls import Call, Intercept, operation_name
from ace_ray.running import tensors_in

_QUESTIONS = ("dim", "get", "size")
"""Operations that only ask about a tensor."""


class _Numbering(Intercept):
    """Numbers the tensors that a pass makes, without keeping them alive.

    `before_layer` may return the layer's output, which is then not computed again.
    """

    def __init__(self, model: nn.Module, before_layer: Callable[[Call], Tensor | None]) -> None:
        super().__init__(model, self._layer)
        self._before_layer = before_layer
        self.made: list[weakref.ref[Tensor]] = []

    def _layer(self, call: Call) -> Tensor:
        if (output := self._before_layer(call)) is None:
            output = call.run()
        self.made.append(weakref.ref(output))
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
        if name not in _QUESTIONS:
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


class _Delegating(_Numbering):
    """Hands each operation to `compute`, and each layer to `before_layer`."""

    def __init__(
        self, model: nn.Module, before_layer: Callable[[Call], Tensor], compute: Callable[..., Any]
    ) -> None:
        super().__init__(model, before_layer)
        self._compute = compute

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operation_name(function) in _QUESTIONS:
            return super().on_other(function, args, kwargs)
        return self._compute(partial(super().on_other, function, args, kwargs))


class Pass:
    """`model(images)`, run only as far as asked.

    Its thread is a coroutine that only steps through the model's Python. The caller's thread does
    the arithmetic: any other would start its own pool of workers and map its own memory.
    """

    def __init__(self, model: nn.Module, images: Tensor) -> None:
        self._mode = _Delegating(model, self._ask, self._ask)
        self._requests: SimpleQueue[Call | Callable[[], Any] | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._reached = -1
        self._call: Call | None = None
        self._output: Tensor | None = None
        self._thread = Thread(target=self._run, args=(model, images), daemon=True)

    def advance(self, stop: int) -> Call:
        """Runs up to, but not including, the layer call with this index."""
        while self._call is None or self._reached < stop:
            if self._call is None:
                self._thread.start()
            else:
                self._answers.put(self.output(self._reached))
            self._call = self._output = None
            self._call, self._reached = self._next_layer(), self._reached + 1
        return self._call

    def output(self, stop: int) -> Tensor:
        """The output of that layer call. The pass goes on from it, whatever the weights become."""
        call = self.advance(stop)
        if self._output is None:
            self._output = call.run()
        return self._output

    def tensor(self, number: int) -> Tensor | None:
        return self._mode.made[number]()

    def close(self) -> None:
        self._call = self._output = None
        if self._thread.is_alive():
            self._answers.put(_Abandoned)
            self._thread.join()

    def _next_layer(self) -> Call:
        while not isinstance(request := self._requests.get(), Call):
            if isinstance(request, BaseException):
                raise request
            self._answers.put(request())
            del request  # it holds the operands
        return request

    def _ask(self, request: Call | Callable[[], Any]) -> Any:
        self._requests.put(request)
        if (answer := self._answers.get()) is _Abandoned:
            self._answers.put(answer)  # for operations in the model's `finally` blocks
            raise _Abandoned
        return answer

    def _run(self, model: nn.Module, images: Tensor) -> None:
        try:
            with torch.no_grad(), self._mode:
                model(images)
            raise RuntimeError("The model runs different layers for different images.")
        except _Abandoned:
            pass
        except BaseException as error:
            self._requests.put(error)
