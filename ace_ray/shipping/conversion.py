"""From a module to ONNX. What is timed, quantised and exported all comes from `to_onnx`."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ace_ray.errors import InputError
from ace_ray.shipping.graphs.padding import MULTIPLE, pad_channels
from ace_ray.shipping.graphs.simplifying import simplified
from ace_ray.shipping.programs import (
    TRACED_BATCH,
    Shape,
    agree,
    as_exported,
    check_logits,
    converting,
    random_images,
    shape_of,
    to_program,
)
from ace_ray.shipping.saving import count_bytes
from ace_ray.shipping.sessions import Session

_LIMIT_BYTES = 2**31  # protobuf's, on a single file
_OPSET = 18
_NAMES: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}


class _NoValuesRead(TorchFunctionMode):
    """Stops a model that takes values out of a tensor, since a trace would fix them for good."""

    READS = "__bool__ __int__ __float__ __index__ __contains__ __array__ item tolist numpy"
    TESTS = "equal allclose is_nonzero"

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in (*self.READS.split(), *self.TESTS.split()):
            raise InputError("the model reads the values in a tensor")
        return func(*args, **kwargs or {})


def convert(model: nn.Module, image_size: int | Shape, classes: int | None = None) -> bytes:
    """Any classifier as ONNX, with no card. `image_size` may be (channels, height, width)."""
    return to_onnx(as_exported(model, shape := shape_of(image_size), classes), shape)


def to_onnx(model: nn.Module, shape: Shape) -> bytes:
    """`model`, from `as_exported`, as one ONNX file from `images` to `logits`.

    Tracing takes a tenth of the time of `torch.export`. But it can go wrong in silence, and torch
    means to drop it, so a trace is kept only when it is shown to give the model's logits.
    """
    if count_bytes(model) >= _LIMIT_BYTES:
        raise InputError("a single ONNX file holds at most 2 GiB; export to .pt2, or prune first")
    with suppress(InputError), converting("ONNX"), _no_native_output():
        with _NoValuesRead():
            expected = check_logits(model, shape)
        file = _finished(_traced(model, shape), expected.shape[1:])
        session = Session(file, threads=torch.get_num_threads())
        if agree(check_logits(lambda images: session.logits(images.numpy()), shape), expected):
            return file
    program = to_program(model, shape)
    with converting("ONNX"):
        return _finished(_translated(program), model(random_images(1, shape)).shape[1:])


@contextmanager
def _no_native_output() -> Iterator[None]:
    """When a trace fails, torch's C++ prints the whole graph, past `sys.stdout`."""
    kept = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _traced(model: nn.Module, shape: Shape) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    example, axes = random_images(TRACED_BATCH, shape), {"images": {0: "batch"}}
    torch.onnx.export(
        model, (example,), file, dynamo=False, opset_version=_OPSET, dynamic_axes=axes, **_NAMES
    )
    return onnx.load_from_string(file.getvalue())


def _translated(program: torch.export.ExportedProgram) -> onnx.ModelProto:
    untranslated = torch.ops.aten.adaptive_max_pool2d.default
    if any(node.target is untranslated for node in program.graph.nodes):
        program = program.run_decompositions({untranslated: _adaptive_max_pool})
    exported = torch.onnx.export(program, opset_version=_OPSET, verbose=False, **_NAMES)
    assert exported is not None
    return exported.model_proto


def _finished(model: onnx.ModelProto, logits: torch.Size) -> bytes:
    """Names the batch axis, drops the exporter's notes on the source, and pads awkward widths."""
    graph = model.graph
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    output = onnx.helper.make_tensor_value_info(
        "logits", onnx.TensorProto.FLOAT, ["batch", *logits]
    )
    graph.output[0].CopyFrom(output)
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.input, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    file = model.SerializeToString()
    awkward = any(len(each.dims) == 4 and each.dims[0] % MULTIPLE for each in graph.initializer)
    if awkward and pad_channels(edited := simplified(file)):
        return edited.model().SerializeToString()
    return file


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
