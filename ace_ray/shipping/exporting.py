"""Writes a model that runs without this package, and checks it before the file appears."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from ace_ray import files
from ace_ray.errors import InputError
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.shipping.programs import as_exported, converting, random_images, to_onnx, to_program

_TOLERANCE = 1e-3  # of the largest logit
_CHECKED_BATCHES = (1, 3)  # the model is traced on 2 images

_Exported = Callable[[Tensor], Tensor]


def export(model: nn.Module, card: Card, path: str | Path) -> float:
    """Writes ONNX (.onnx) or a torch program (.pt2), with a dynamic batch and the card inside.

    Returns the largest difference between the file's logits and the model's.
    """
    path = Path(path)
    write = {".onnx": _write_onnx, ".pt2": _write_program}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"cannot export to {path}: the name must end in .onnx or .pt2")
    with files.drafting(path) as draft, torch.no_grad():
        model = as_exported(model)
        batches = [random_images(count, card.size) for count in _CHECKED_BATCHES]
        expected = torch.cat([_logits(model, images, card) for images in batches])
        exported = write(model, card, draft)
        with converting(path.name):
            found = torch.cat([exported(images) for images in batches])
            difference = (found - expected).abs().max().item()
        if not difference <= _TOLERANCE * expected.abs().max().item():
            raise InputError(
                f"{path} was not written: its logits differ from the model's by {difference:.3g}. "
                "The model may be random, or keep state, in eval mode."
            )
    return difference


def _logits(model: nn.Module, images: Tensor, card: Card) -> Tensor:
    with converting(f"a file for {card.size} px images"):
        logits = model(images.clone())
    if not isinstance(logits, Tensor) or logits.shape != (len(images), len(card.classes)):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(
            f"the card names {len(card.classes)} classes, but for one image the model gives {found}"
        )
    if not logits.isfinite().all():
        raise InputError("the model's logits are not finite; its training may have diverged")
    return logits


def _write_onnx(model: nn.Module, card: Card, path: Path) -> _Exported:
    from ace_ray.shipping.sessions import Session  # a torch program needs torch alone

    data = to_onnx(model, card.size, {CARD_NAME: card.to_json()})
    path.write_bytes(data)
    session = Session(data, threads=torch.get_num_threads())
    return lambda images: torch.from_numpy(session.logits(images.numpy()))


def _write_program(model: nn.Module, card: Card, path: Path) -> _Exported:
    program = to_program(model, card.size)
    with converting("a torch program"):
        torch.export.save(program, path, extra_files={CARD_NAME: card.to_json()})
        return torch.export.load(path).module()
