"""Widths that a module keeps as numbers, such as the `self.channels` in `x[:, : self.channels]`.

For tracing, each such attribute becomes an int that knows its name. One that reaches an operation
as a count of channels is cut with them, and copied to a buffer so that the state dict has it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

PREFIX = "width_of_"


class Attribute(NamedTuple):
    module: str
    name: str
    place: int | None = None
    """Within a tuple or a list."""


class Width(int):
    attribute: Attribute


def mark_widths(model: nn.Module) -> None:
    """Changes `model`, though not what it computes."""

    def marked(value: Any, attribute: Attribute) -> Any:
        if type(value) is not int or value < 1:
            return value
        width = Width(value)
        width.attribute = attribute
        return width

    for owner, module in model.named_modules():
        if isinstance(module, nn.LayerNorm) and module.elementwise_affine:
            continue  # its weight has its width
        for name, value in vars(module).items():
            if type(value) in (tuple, list):
                parts = (marked(v, Attribute(owner, name, i)) for i, v in enumerate(value))
                vars(module)[name] = type(value)(parts)
            else:
                vars(module)[name] = marked(value, Attribute(owner, name))


def set_width(model: nn.Module, attribute: Attribute, width: int) -> None:
    module = model.get_submodule(attribute.module)
    value = torch.tensor(getattr(module, attribute.name), dtype=torch.int64)
    value[() if attribute.place is None else attribute.place] = width
    device = next(model.parameters(), value).device
    store_width(module, attribute.name, value.to(device))


def store_width(module: nn.Module, name: str, value: Tensor) -> None:
    setattr(module, name, type(getattr(module, name))(value.tolist()))
    module.register_buffer(PREFIX + name, value)
