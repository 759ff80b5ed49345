"""Convolutions on tiny maps, rewritten to skip the taps that only ever meet padding.

At 32 px most networks end on maps of 1x1, where eight ninths of a 3x3 kernel never see data and
yet are multiplied, differentiated and updated. The rewrite is undone when training ends.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional


@contextmanager
def trimmed(model: nn.Module, example: Tensor) -> Iterator[None]:
    with ExitStack() as stack:
        for conv, (height, width) in _single_outputs(model, example).items():
            stack.enter_context(_as_product(conv, height, width))
        yield


def _single_outputs(model: nn.Module, example: Tensor) -> dict[nn.Conv2d, tuple[int, int]]:
    """The plain convolutions whose output is always one pixel, with the size of their input."""
    sizes: dict[nn.Conv2d, set[tuple[int, ...]]] = defaultdict(set)
    owners = Counter[Tensor](param for _, param in model.named_parameters(remove_duplicate=False))

    def note(conv: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sizes[conv].add((*inputs[0].shape[2:], *output.shape[2:]) if inputs else ())

    with ExitStack() as hooks, torch.no_grad():
        for conv in model.modules():
            if type(conv) is nn.Conv2d and owners[conv.weight] == 1 and _is_plain(conv):
                hooks.enter_context(conv.register_forward_hook(note))
        model(example)
    return {
        conv: (size[0], size[1])
        for conv, (size, *others) in sizes.items()
        if not others and size[2:] == (1, 1)
    }


def _is_plain(conv: nn.Conv2d) -> bool:
    return (conv.groups == 1 or conv.groups == conv.in_channels == conv.out_channels) and (
        conv.dilation,
        conv.padding_mode,
        type(conv.padding),
    ) == ((1, 1), "zeros", tuple)


@contextmanager
def _as_product(conv: nn.Conv2d, height: int, width: int) -> Iterator[None]:
    whole = conv.weight
    top, left = map(int, conv.padding)
    live = whole.detach()[:, :, top : top + height, left : left + width]
    rows, columns = live.shape[2:]

    def forward(inputs: Tensor) -> Tensor:
        seen = inputs[:, :, :rows, :columns]
        if conv.groups == 1:
            flat = seen.permute(0, 2, 3, 1).flatten(1)
            return functional.linear(flat, conv.weight, conv.bias)[:, :, None, None].clone()
        kernels = conv.weight.view(-1, rows, columns).to(seen.dtype)
        output = (seen * kernels).sum((2, 3), keepdim=True)
        return output if conv.bias is None else output + conv.bias.to(seen.dtype)[:, None, None]

    if live.numel() == 0:
        yield
        return
    taps = live.permute(0, 2, 3, 1).flatten(1).clone(memory_format=torch.contiguous_format)
    conv.weight = nn.Parameter(taps, whole.requires_grad)
    vars(conv)["forward"] = forward
    try:
        yield
    finally:
        live.copy_(conv.weight.detach().view(len(live), rows, columns, -1).permute(0, 3, 1, 2))
        conv.weight = whole
        del vars(conv)["forward"]
