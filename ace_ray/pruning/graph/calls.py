"""Convolutions and dense layers, seen where they are computed and as matrix products.

Calls are caught at `torch.nn.functional`, not by module hooks, so a subclass that pads its
input first, or code that borrows a layer's weight, is seen for what it does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Layer = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear
_FUNCTIONS = (functional.conv1d, functional.conv2d, functional.conv3d, functional.linear)
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


@dataclass(frozen=True, kw_only=True)
class Call:
    """One application of the layer `name` to `input`."""

    name: str
    function: Callable[..., Tensor]
    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    geometry: dict[str, Any] = field(default_factory=dict)

    @property
    def dense(self) -> bool:
        return self.function is functional.linear

    @property
    def axis(self) -> int:
        """The axis of the input and the output that holds the units."""
        return self.input.ndim - 1 if self.dense else 1

    @property
    def groups(self) -> int:
        return self.geometry.get("groups", 1)

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.weight.shape[1] == 1

    def run(self) -> Tensor:
        return self.function(self.input, self.weight, self.bias, **self.geometry)

    def rows(self, seeds: Tensor, count: int, like_output: Tensor | None = None) -> Tensor:
        """The input patches at up to `count` positions in each image, one to a row.

        Given a tensor shaped like the output, its values at the same positions instead.
        """
        if self.dense:
            source = self.input if like_output is None else like_output
            grid = source.reshape(len(seeds), -1, source.shape[-1])
        else:
            grid = self._windows() if like_output is None else like_output
            grid = grid.movedim(1, self.input.ndim - 1)
        shape = grid.shape[1 : 2 if self.dense else self.input.ndim - 1]
        if math.prod(shape) > count:
            chosen = _spread(seeds.to(grid.device), count, math.prod(shape))
            image = torch.arange(len(grid), device=grid.device)[:, None]
            grid = grid[(image, *torch.unravel_index(chosen, shape))]
        return grid.reshape(len(seeds) * min(count, math.prod(shape)), -1).float()

    def _windows(self) -> Tensor:
        """A view of shape (images, channels, *positions, *kernel)."""
        kernel = self.weight.shape[2:]
        stride, dilation = (self._per_axis(key, 1) for key in ("stride", "dilation"))
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        if isinstance(mode := self.geometry.get("padding"), str):
            margins = [((s - 1) // 2, s // 2) if mode == "same" else (0, 0) for s in spans]
        else:
            margins = [(p, p) for p in self._per_axis("padding", 0)]
        windows = functional.pad(self.input, [side for pair in margins[::-1] for side in pair])
        for axis, span in enumerate(spans):
            windows = windows.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]]
        return windows

    def _per_axis(self, key: str, default: int) -> list[int]:
        return torch.tensor(self.geometry.get(key, default)).expand(self.weight.ndim - 2).tolist()


def _spread(seeds: Tensor, count: int, total: int) -> Tensor:
    """For each seed, `count` distinct positions of `total`, a golden-ratio step apart."""
    step = next(s for s in range(int(total * 0.618), total + 1) if math.gcd(s, total) == 1)
    return (seeds[:, None] + step * torch.arange(count, device=seeds.device)) % total


def layers_of(model: nn.Module) -> dict[str, Layer]:
    return {name: module for name, module in model.named_modules() if isinstance(module, Layer)}


class Intercept(TorchFunctionMode):
    """While entered, `on_layer` computes each call of a layer of `model`."""

    def __init__(self, model: nn.Module, on_layer: Callable[[Call], Tensor]) -> None:
        super().__init__()
        self._on_layer = on_layer
        self._weights = [(layer.weight, name) for name, layer in layers_of(model).items()]
        self._names = {id(weight): name for weight, name in reversed(self._weights)}

    def on_other(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FUNCTIONS:
            given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
            if (name := self._names.get(id(given["weight"]))) is not None:
                tensors = {key: given.pop(key, None) for key in _ARGUMENTS[:3]}
                call = Call(name=name, function=func, geometry=given, **tensors)
                if call.input.ndim == 1:  # a squeeze() has dropped the axis of a single image
                    return self._on_layer(replace(call, input=call.input[None]))[0]
                return self._on_layer(call)
        return self.on_other(func, args, kwargs)


def operation_name(function: Any) -> str:
    """`add` for torch.add, Tensor.add_, `+` and `+=` alike."""
    name = getattr(function, "__name__", str(function)).strip("_")
    reflected = name[:1] in "ir" and name[1:] in ("add", "sub", "mul", "div", "truediv", "pow")
    return name[1:] if reflected else name
