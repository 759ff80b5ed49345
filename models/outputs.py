"""What a model returns: one row of logits for each image, and never probabilities.

The loss applies a softmax of its own. After a second one, no class of ten can pass 0.23.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from models.errors import ModelError
from models.user_code import explaining_errors, users_line

_SQUASHING_LAYERS = (nn.Softmax, nn.Softmax2d, nn.LogSoftmax, nn.Sigmoid)
_SQUASHING_CALLS = ("softmax", "special_softmax", "sigmoid", "sigmoid_", "special_expit")


def try_out(model: nn.Module, name: str, num_classes: int, image_size: int) -> None:
    """Checks the output's shape in both modes. It also gives lazy layers their shapes."""
    for mode, output in _outputs(model, name, image_size).items():
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if found != (2, num_classes):
            raise ModelError(
                f"{name} must return one tensor of logits, of shape (2, {num_classes}) for 2 "
                f"images and {num_classes} classes; in {mode} mode it returned {found}"
            )


def expose_logits(model: nn.Module, name: str, image_size: int) -> bool:
    """Takes a last softmax or sigmoid layer out, and says whether there was one.

    A call in `forward` cannot be taken out, and is refused. One of log_softmax may stay: it only
    shifts an image's logits by a constant, which changes neither the loss nor the probabilities.
    """
    dropped = False
    while True:
        with _recording(model) as (layers, calls):
            outputs = list(_outputs(model, name, image_size).values())
        last = [
            layer
            for layer, results in layers.items()
            if all(_is_among(result, outputs) for result in results)
        ]
        if not last:
            break
        dropped = True
        for path, layer in list(model.named_modules(remove_duplicate=False)):
            if layer in last:
                model.set_submodule(path, nn.Identity())

    for call, place, result in calls:
        if _is_among(result, outputs):
            raise ModelError(
                f"{place or name}: the model ends in a {call}, and must return logits. "
                "Take that call out: the loss and `predict` apply a softmax themselves."
            )
    if any(map(_are_probabilities, outputs)):
        raise ModelError(f"{name} returns probabilities, as a softmax does, and must return logits")
    return dropped


@torch.no_grad()
def _outputs(model: nn.Module, name: str, image_size: int) -> dict[str, Any]:
    images = torch.randn(2, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    modes = {module: module.training for module in model.modules()}
    with explaining_errors(name, f", on {image_size} px images"):
        model.eval()
        outputs = {"eval": model(images)}
        # A copy, since training mode moves BatchNorm's statistics.
        outputs["train"] = copy.deepcopy(model).train()(images)
    for module, training in modes.items():
        module.training = training
    return outputs


def _is_among(result: Tensor, outputs: list[Tensor]) -> bool:
    """By value, since a flatten may follow."""
    return any(torch.equal(result.flatten(), output.flatten()) for output in outputs)


def _are_probabilities(output: Tensor) -> bool:
    return bool(
        output.shape[1] > 1 and output.min() >= 0 and (output.sum(1) - 1).abs().max() < 1e-4
    )


Call = tuple[str, str | None, Tensor]  # its name, its place in the user's code, and its result


@contextmanager
def _recording(model: nn.Module) -> Iterator[tuple[dict[nn.Module, list[Tensor]], list[Call]]]:
    layers: dict[nn.Module, list[Tensor]] = defaultdict(list)
    with torch.random.fork_rng(devices=[]), ExitStack() as hooks, _SquashingCalls() as mode:
        for layer in model.modules():
            if isinstance(layer, _SQUASHING_LAYERS):
                # A copy of the model keeps this hook, which then still names the original.
                def record(_: Any, __: Any, result: Tensor, original: nn.Module = layer) -> None:
                    layers[original].append(result.clone())

                hooks.enter_context(layer.register_forward_hook(record))
        yield layers, mode.calls


class _SquashingCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if (call := getattr(func, "__name__", "")) in _SQUASHING_CALLS:
            kind = "softmax" if "softmax" in call else "sigmoid"
            self.calls.append((kind, users_line(), result.clone()))
        return result
