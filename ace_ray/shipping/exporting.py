"""Writes a model with its card, and checks the file before it appears."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from ace_ray import files
from ace_ray.errors import InputError
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.shipping.conversion import to_onnx
from ace_ray.shipping.programs import (
    Runner,
    agree,
    as_exported,
    check_logits,
    converting,
    to_program,
)
from ace_ray.shipping.proof import Specimens, prove
from ace_ray.shipping.saving import from_bytes, to_bytes
from ace_ray.shipping.sessions import Session
from ace_ray.unwrapping import plain_copy

# Another processor may round an int8 sum the other way, and the layers after it amplify that.
_INT8_SPARE = 0.25


def export(
    model: nn.Module, card: Card, path: str | Path, specimens: Specimens | None = None
) -> float:
    """Writes ONNX (.onnx), a torch program (.pt2) or weights (.safetensors), with the card inside.

    Nothing is written unless the file gives the model's logits, and the answers in `specimens`.
    Returns the largest difference between its logits and the model's.
    """
    path = Path(path)
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise InputError(
            f"cannot export to {path}: the name must end in .onnx, .pt2 or .safetensors"
        )
    with files.drafting(path) as draft, torch.no_grad():
        ready = as_exported(model, card.shape, len(card.classes))
        expected = _expected_logits(ready, card)
        run = write(model, ready, card, draft)
        with converting(path.name):
            found = check_logits(run, card.shape)
            difference = (found - expected).abs().max().item()
        with _refusing(path):
            if not agree(found, expected):
                raise InputError(
                    f"its logits differ from the model's by {difference:.3g}. "
                    "The model may be random, or keep state, in eval mode."
                )
            if specimens:
                prove(lambda x: torch.as_tensor(run(torch.from_numpy(x))).numpy(), card, specimens)
    return difference


def export_int8(
    file: bytes, card: Card, path: str | Path, specimens: Specimens | None = None
) -> None:
    """Writes an ONNX file from `int8.quantize` as it is, with the card after it."""
    path = Path(path)
    if path.suffix.lower() != ".onnx":
        raise InputError(
            f"cannot export to {path}: an int8 model exists only as ONNX. Name an .onnx file, "
            "or choose the float model that it was made from."
        )
    with files.drafting(path) as draft, _refusing(path):
        draft.write_bytes(file := _with_card(file, card))
        session = Session(file)
        if specimens:
            prove(session.logits, card, specimens, _INT8_SPARE)


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} was not written: {error}") from error


def _expected_logits(model: nn.Module, card: Card) -> Tensor:
    with converting("a file for any number of images"):
        logits = check_logits(model, card.shape)
    if logits.shape[1:] != (len(card.classes),):
        raise InputError(
            f"the card names {len(card.classes)} classes, "
            f"but for one image the model gives {(1, *logits.shape[1:])}"
        )
    if not logits.isfinite().all():
        raise InputError("the model's logits are not finite; its training may have diverged")
    return logits


def _with_card(file: bytes, card: Card) -> bytes:
    """Protobuf merges messages that follow one another, so the graph's bytes stay as they are."""
    entry = onnx.StringStringEntryProto(key=CARD_NAME, value=card.to_json())
    return file + onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def _write_onnx(model: nn.Module, ready: nn.Module, card: Card, path: Path) -> Runner:
    path.write_bytes(file := _with_card(to_onnx(ready, card.shape), card))
    session = Session(file, threads=torch.get_num_threads())
    return lambda images: session.logits(images.numpy())


def _write_program(model: nn.Module, ready: nn.Module, card: Card, path: Path) -> Runner:
    program = to_program(ready, card.shape)
    with converting("a torch program"):
        torch.export.save(program, path, extra_files={CARD_NAME: card.to_json()})
        return torch.export.load(path).module()


def _write_weights(model: nn.Module, ready: nn.Module, card: Card, path: Path) -> Runner:
    path.write_bytes(file := to_bytes(model, card))
    return as_exported(from_bytes(plain_copy(model), file), card.shape, len(card.classes))


_WRITERS: dict[str, Callable[[nn.Module, nn.Module, Card, Path], Runner]] = {
    ".onnx": _write_onnx,
    ".pt2": _write_program,
    ".safetensors": _write_weights,
}
