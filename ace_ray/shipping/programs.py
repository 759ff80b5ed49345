"""Makes a module ready to leave: plain, with logits as its only output, or as a torch program."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from ace_ray.errors import InputError
from ace_ray.running import logits_in
from ace_ray.unwrapping import plain_copy

Shape = tuple[int, int, int]  # of an image: channels, height, width
Runner = Callable[[Tensor], Tensor | np.ndarray]  # from images to logits

_TOLERANCE = 1e-3  # of the largest logit
_CHECKED_BATCHES = (1, 3)
TRACED_BATCH = 2


class _LogitsOnly(nn.Module):
    def __init__(self, model: nn.Module, classes: int | None) -> None:
        super().__init__()
        self.model, self.classes = model, classes

    def forward(self, images: Tensor) -> Tensor:
        return logits_in(self.model(images), images.shape[0], self.classes)


def as_exported(model: nn.Module, shape: Shape, classes: int | None = None) -> nn.Module:
    """A copy that returns logits alone: on the CPU, in eval mode, float32 and NCHW."""
    model = plain_copy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:  # contiguous() would leave a 1x1 kernel's channels-last strides
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    with converting("a file for images of {} x {} x {}".format(*shape)), torch.no_grad():
        output = model(random_images(1, shape))
    is_logits = isinstance(output, Tensor) and output.ndim == 2
    return model if is_logits else _LogitsOnly(model, classes).eval()


def shape_of(image_size: int | Shape) -> Shape:
    return (3, image_size, image_size) if isinstance(image_size, int) else image_size


def random_images(count: int, shape: Shape) -> Tensor:
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(count))


def check_logits(run: Runner, shape: Shape) -> Tensor:
    """The logits on random batches of other sizes than the traced one."""
    batches = [random_images(count, shape) for count in _CHECKED_BATCHES]
    return torch.cat([torch.as_tensor(run(images)) for images in batches])


def agree(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    return bool((found - expected).abs().max() <= _TOLERANCE * expected.abs().max())


def to_program(model: nn.Module, shape: Shape) -> ExportedProgram:
    """`model`, from `as_exported`, for any number of images."""
    with converting("a torch program"):
        example, batch = random_images(TRACED_BATCH, shape), {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(model, (example,), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it would ship the paths and lines of the source
    return program


@contextmanager
def converting(target: str) -> Iterator[None]:
    """Silences torch's exporters, and cuts their pages of advice down to the cause."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise InputError(
            f"cannot export the model to {target}: {type(cause).__name__}: {summary}"
        ) from error
    finally:
        logging.disable(disabled)
