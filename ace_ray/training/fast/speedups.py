"""Faster ways to compute the same model, chosen by hardware and architecture, never by a clock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ace_ray.hardware import processor
from ace_ray.recipe import Precision
from ace_ray.training.evaluating import laid_out
from ace_ray.training.fast.depthwise import QuickDepthwise, is_depthwise
from ace_ray.training.fast.small_maps import trimmed

LONG_PIXELS = 5e9  # a run over which channels-last saves a GPU half a minute
LEAST_PIXELS = 80 * 80  # a smaller image takes a GPU no less time


@dataclass(frozen=True, kw_only=True)
class Fast:
    device: torch.device
    layout: torch.memory_format
    dtype: torch.dtype
    depthwise: bool  # whether to steer clear of a CPU's slow depthwise gradients

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Around a forward pass."""
        mixed = self.dtype != torch.float32
        with (
            torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed),
            QuickDepthwise() if self.depthwise else nullcontext(),
        ):
            yield


@contextmanager
def sped_up(
    model: nn.Module, example: Tensor, precision: Precision, images: int = 0
) -> Iterator[Fast]:
    """Rewrite `model` to run that many `images` fast, and hand back the standard module afterwards.

    A user's forward may rule a rewrite out, with `view` or by reading a layer's weight, so each
    one is kept only if the model still gives the same output.
    """
    with torch.no_grad():
        expected = model.eval()(example)
    layout = torch.contiguous_format
    rewrites = [(trimmed(model, example), layout)]
    if _repays_channels_last(model, example, images):
        rewrites.append((_channels_last(model), torch.channels_last))
    with ExitStack() as kept:
        for rewrite, wanted in rewrites:
            with ExitStack() as attempt:
                attempt.enter_context(rewrite)
                if _gives(model, laid_out(example, wanted), expected):
                    kept.enter_context(attempt.pop_all())
                    layout = wanted
        depthwise = layout == torch.channels_last and _suits_depthwise(model, example)
        dtype = _dtype(model, example.device, precision, depthwise)
        fast = Fast(device=example.device, layout=layout, dtype=dtype, depthwise=depthwise)
        if precision == "auto" and dtype != torch.float32:
            with fast.computing():
                runs = _output(model, laid_out(example, layout)) is not None
            fast = fast if runs else replace(fast, dtype=torch.float32)
        yield fast


def _repays_channels_last(model: nn.Module, example: Tensor, images: int) -> bool:
    """cuDNN compiles its kernels for grouped convolutions, for ten seconds for each batch size."""
    if not example.is_cuda or all(conv.groups == 1 for conv in _convs(model)):
        return True
    return images * max(example[0, 0].numel(), LEAST_PIXELS) > LONG_PIXELS


def _suits_depthwise(model: nn.Module, example: Tensor) -> bool:
    on_x86 = example.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and any(map(is_depthwise, _convs(model)))


def _convs(model: nn.Module) -> list[nn.Conv2d]:
    return [conv for conv in model.modules() if isinstance(conv, nn.Conv2d)]


@contextmanager
def _channels_last(model: nn.Module) -> Iterator[None]:
    kernels = [param for param in model.parameters() if param.ndim == 4]
    for kernel in kernels:
        kernel.data = kernel.data.clone(memory_format=torch.channels_last)
    relus = [layer for layer in model.modules() if isinstance(layer, nn.ReLU | nn.ReLU6)]
    hooks = [relu.register_forward_hook(_align_gradient) for relu in relus]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for kernel in kernels:
            kernel.data = kernel.data.clone(memory_format=torch.contiguous_format)


def _align_gradient(relu: nn.Module, inputs: object, output: Tensor) -> None:
    """A flatten or a shuffle hands back an NCHW gradient, on which a ReLU is ten times slower."""
    if output.requires_grad and output.is_cpu and output.ndim == 4 and output.stride(1) == 1:
        output.register_hook(
            lambda grad: None if grad.stride(1) == 1 else laid_out(grad, torch.channels_last)
        )


@torch.no_grad()
def _output(model: nn.Module, example: Tensor) -> Tensor | None:
    try:
        return model(example)
    except RuntimeError, ValueError, IndexError, TypeError:
        return None


def _gives(model: nn.Module, example: Tensor, expected: Tensor) -> bool:
    output, tolerance = _output(model, example), 1e-2 * float(expected.abs().max())
    return output is not None and torch.allclose(output, expected, rtol=0, atol=tolerance)


def _dtype(
    model: nn.Module, device: torch.device, precision: Precision, depthwise: bool
) -> torch.dtype:
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    quick = [conv.groups == 1 or (depthwise and is_depthwise(conv)) for conv in _convs(model)]
    pays = _cpu_has_bfloat16() and bool(quick) and all(quick)
    return torch.bfloat16 if pays or precision == "mixed" else torch.float32


def suits_quick_products() -> bool:
    """On Intel's processors without bfloat16, MKL's own products are the quicker."""
    return _cpu_has_bfloat16() or "Intel" not in processor()


def _cpu_has_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # only in the releases that had no public way
