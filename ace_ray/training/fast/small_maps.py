"""Convolutions on tiny maps, rewritten to skip the taps that only ever meet padding.

At 32 px most networks end on maps of 1x1, where eight ninths of a 3x3 kernel never see data and
yet are multiplied, differentiated and updated. On the maps of 2x2 before them, five ninths of the
products are with padding. The rewrite is undone when training ends.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.training.fast.swapping import swapped_forward


@contextmanager
def trimmed(model: nn.Module, example: Tensor) -> Iterator[None]:
    with ExitStack() as stack:
        for conv, sizes in _sizes(model, example).items():
            if sizes[2:] == (1, 1):
                stack.enter_context(_as_product(conv, *sizes[:2]))
            elif sizes == (2, 2, 2, 2) and _sees_all(conv) and example.is_cpu:
                stack.enter_context(_unrolled(conv))
        yield


def _sizes(model: nn.Module, example: Tensor) -> dict[nn.Conv2d, tuple[int, ...]]:
    """Heights and widths of the input and output, for each plain convolution that keeps to one."""
    sizes: dict[nn.Conv2d, set[tuple[int, ...]]] = defaultdict(set)
    owners = Counter[Tensor](param for _, param in model.named_parameters(remove_duplicate=False))

    def note(conv: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        sizes[conv].add((*inputs[0].shape[2:], *output.shape[2:]) if inputs else ())

    with ExitStack() as hooks, torch.no_grad():
        for conv in model.modules():
            if type(conv) is nn.Conv2d and owners[conv.weight] == 1 and _is_plain(conv):
                hooks.enter_context(conv.register_forward_hook(note))
        model(example)
    return {conv: size for conv, (size, *others) in sizes.items() if not others}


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
    window = ..., slice(top, top + height), slice(left, left + width)
    live = whole.detach()[window]
    rows, columns = live.shape[2:]

    def untrimmed(taps: Tensor) -> Tensor:
        return taps.view(len(live), rows, columns, -1).permute(0, 3, 1, 2)

    def forward(inputs: Tensor) -> Tensor:
        if inputs.shape[2:] != (height, width):  # a model may resize its maps in training
            kernel = whole.detach().clone()
            kernel[window] = untrimmed(conv.weight)
            return functional.conv2d(
                inputs, kernel, conv.bias, conv.stride, (top, left), 1, conv.groups
            )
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
    try:
        with swapped_forward(conv, forward):
            yield
    finally:
        live.copy_(untrimmed(conv.weight.detach()))
        conv.weight = whole


def _sees_all(conv: nn.Conv2d) -> bool:
    """Whether, between maps of 2x2, each output pixel reads each input pixel."""
    return conv.stride == (1, 1) and 0 not in conv.padding


def _unrolled(conv: nn.Conv2d) -> AbstractContextManager:
    """Between maps of 2x2, as one product with the tap for each pair of pixels."""
    (top, left), width = map(int, conv.padding), conv.kernel_size[1]
    places = torch.tensor([0, 1, width, width + 1])
    taps = (places - places[:, None] + top * width + left).flatten()  # by output, then input

    def forward(inputs: Tensor) -> Tensor:
        if inputs.shape[2:] != (2, 2):
            return nn.Conv2d.forward(conv, inputs)
        pixels = inputs.permute(0, 2, 3, 1).flatten(1, 2)
        kernels = conv.weight.permute(0, 2, 3, 1).flatten(1, 2)
        if conv.groups == 1:
            matrix = kernels.index_select(1, taps).view(4 * conv.out_channels, -1)
            output = functional.linear(pixels.flatten(1), matrix).view(len(inputs), -1, 4).mT
        else:
            pairs = kernels[:, :, 0].T.index_select(0, taps).view(4, 4, -1).to(pixels.dtype)
            output = (pixels[:, None] * pairs).sum(2)
        output = output if conv.bias is None else output + conv.bias.to(output.dtype)
        maps = output.unflatten(1, (2, 2)).permute(0, 3, 1, 2)
        return maps.clone(memory_format=torch.channels_last)

    return swapped_forward(conv, forward)
