"""Turns a module into a graph that needs none of its code: a torch program, or ONNX."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from ace_ray.errors import InputError
from ace_ray.shipping.saving import count_bytes

_ONNX_LIMIT_BYTES = 2**31  # protobuf's, on a single file


def as_exported(model: nn.Module) -> nn.Module:
    """A copy on the CPU, in eval mode, float32 and NCHW, however the model was trained."""
    model = copy.deepcopy(model).to("cpu", torch.float32).eval().requires_grad_(False)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:  # contiguous() would leave a 1x1 kernel's channels-last strides
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return model


def random_images(count: int, size: int) -> Tensor:
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(count))


def to_program(model: nn.Module, size: int) -> ExportedProgram:
    """`model`, from `as_exported`, for any number of images of `size` px."""
    with converting("a torch program"):
        batch = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(model, (random_images(2, size),), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it would ship the paths and lines of the source
    return program


def to_onnx(model: nn.Module, size: int, metadata: Mapping[str, str] | None = None) -> bytes:
    """`model`, from `as_exported`, as one ONNX file from `images` to `logits`."""
    if count_bytes(model) >= _ONNX_LIMIT_BYTES:
        raise InputError("a single ONNX file holds at most 2 GiB; export to .pt2, or prune first")
    program = to_program(model, size)
    with converting("ONNX"):
        untranslated = torch.ops.aten.adaptive_max_pool2d.default
        if any(node.target is untranslated for node in program.graph.nodes):
            program = program.run_decompositions({untranslated: _adaptive_max_pool})
        exported = torch.onnx.export(
            program, input_names=["images"], output_names=["logits"], verbose=False
        )
        assert exported is not None
        graph = exported.model.graph
        if shape := graph.inputs[0].shape:
            exported.rename_axes({str(shape[0]): "batch"})
        graph.metadata_props.clear()  # the exporter's notes on where everything came from
        for node in graph.all_nodes():
            node.metadata_props.clear()
        exported.model.metadata_props.update(metadata or {})
        return exported.model_proto.SerializeToString()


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


def _adaptive_max_pool(maps: Tensor, sides: list[int]) -> tuple[Tensor, Tensor]:
    """ONNX has no adaptive pooling, so each window is gathered and then reduced."""
    for axis, side in zip((-2, -1), sides, strict=True):
        length = maps.shape[axis]
        width = max(-(-(i + 1) * length // side) - i * length // side for i in range(side))
        window = torch.arange(side).unsqueeze(1)
        first, last = window * length // side, ((window + 1) * length - 1) // side
        # A shorter window repeats its last index, which leaves its maximum alone.
        indices = torch.minimum(first + torch.arange(width), last)
        gathered = maps.index_select(maps.ndim + axis, indices.flatten())
        maps = gathered.unflatten(axis, (side, width)).amax(axis)
    # The operator also returns positions. A model that used them would fail the export's check.
    return maps, torch.zeros_like(maps, dtype=torch.int64)
