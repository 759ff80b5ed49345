"""Running a user's model on calibration batches, and leaving it as it was."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset

from ace_ray.errors import InputError

Batches = Iterable[Any]
"""A re-iterable of `(images, labels)`, of dicts that hold them, or of images alone."""

_IMAGE_KEYS = ("image", "images", "pixel_values", "img", "input", "inputs", "x", "data")
_LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class", "cls")
_LOGIT_KEYS = ("logits", "logit", "out", "output", "scores", "pred", "preds", "predictions")

NO_IMAGES = "There are no calibration images: `batches` is empty."


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode with frozen weights. Modes and the random state are put back afterwards."""
    modes = [(module, module.training) for module in model.modules()]
    trainable = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    gpus = {p.device for p in model.parameters() if p.is_cuda}
    model.eval().requires_grad_(False)
    try:
        with torch.random.fork_rng(devices=gpus), torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training
        for parameter, requires_grad in trainable:
            parameter.requires_grad_(requires_grad)


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in nested lists, tuples and dicts, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (tuple, list, dict)):
        parts = value.values() if isinstance(value, dict) else value
        return [tensor for part in parts for tensor in tensors_in(part)]
    return []


def outputs_in(value: Any, name: str = "", depth: int = 4) -> list[tuple[str, Tensor]]:
    """The tensors in what a model returned, each with the key or attribute that it is under."""
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, Tensor):
        return [(name, value)]
    if not depth or isinstance(value, nn.Module):
        return []
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, (tuple, list)):
        parts = zip(getattr(value, "_fields", [name] * len(value)), value, strict=True)
    else:
        fields = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
        parts = ((field, getattr(value, field, None)) for field in fields)
    return [found for key, part in parts for found in outputs_in(part, str(key), depth - 1)]


def logits_in(output: Any, count: int, classes: int | None = None) -> Tensor:
    """The logits in what a model returned for `count` images, with a row for each image.

    Of several tensors: one with that many `classes`, then one named like logits, then a row for
    each image rather than a map, then the first.
    """
    found = [(name.lower(), t) for name, t in outputs_in(output) if t.is_floating_point()]
    if not found:
        raise InputError(
            f"The model must return logits, alone or in a tuple, dict or object. It returned "
            f"{output.dtype if isinstance(output, Tensor) else type(output).__name__}."
        )

    def doubt(candidate: tuple[str, Tensor]) -> tuple[bool, int, bool]:
        name, tensor = candidate
        fits = classes is None or classes in (tensor.shape[1:2] or tensor.shape)
        place = _LOGIT_KEYS.index(name) if name in _LOGIT_KEYS else len(_LOGIT_KEYS)
        return not fits, place - ("logit" in name), tensor.ndim == 0 or tensor.ndim > 2

    logits = min(found, key=doubt)[1]
    # A final squeeze() drops the axis of a single image, or of a single class.
    return logits.reshape(count, -1) if all(n == 1 for n in logits.shape[2:]) else logits


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    logits = logits_in(model(images), len(images))
    if not logits.isfinite().all():
        raise InputError("The model's output is not finite: its weights or the images hold NaN.")
    return logits


def agree(expected: Any, actual: Any, tolerance: float = 0.02) -> bool:
    """Whether two outputs are equal, by default up to the rounding of half precision.

    A diverged model is refused elsewhere.
    """
    first, second = ([tensor.double() for _, tensor in outputs_in(x)] for x in (expected, actual))
    return len(first) == len(second) and all(
        a.shape == b.shape and not (a - b).norm() > tolerance * a.norm()
        for a, b in zip(first, second, strict=True)
    )


def for_model(
    images: Tensor, model: nn.Module, layout: torch.memory_format = torch.preserve_format
) -> Tensor:
    """A copy of `images` on the model's device, which the model may overwrite."""
    weight = next(model.parameters(), images)
    dtype = weight.dtype if images.is_floating_point() else images.dtype
    return images.detach().to(weight.device, dtype, copy=True, memory_format=layout)


def images_of(batch: Any) -> Tensor:
    images = batch[0] if isinstance(batch, (tuple, list)) and batch else batch
    if isinstance(images, Mapping):
        maps = [v for v in images.values() if isinstance(v, Tensor) and v.ndim > 2]
        named = _under(_IMAGE_KEYS, images)
        if named is None and len(maps) != 1:
            raise InputError(
                f"Cannot tell which of a batch's keys holds the images: {list(images)}. "
                "Call it 'image'."
            )
        images = maps[0] if named is None else named
    if not isinstance(images, Tensor):
        raise InputError(
            "Each batch must be (images, labels), a dict of them or images alone, with the images "
            f"in one tensor, not {type(images).__name__}."
        )
    return images


def _under(keys: Iterable[str], batch: Mapping[Any, Any]) -> Any:
    values = {str(key).lower(): value for key, value in batch.items()}
    return next((values[key] for key in keys if key in values), None)


def _labels(batch: Any) -> Tensor | None:
    labels = None
    if isinstance(batch, Mapping):
        labels = _under(_LABEL_KEYS, batch)
    elif isinstance(batch, (tuple, list)) and len(batch) > 1:
        labels = batch[1]
    try:
        return torch.as_tensor(labels)
    except RuntimeError, TypeError, ValueError:
        return None


def labels_of(batch: Any, logits: Tensor) -> Tensor:
    """The batch's class indices, checked against the model's output for it."""
    labels = _labels(batch)
    if labels is None or logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise InputError(
            "This criterion needs one class index for each image and one row of logits for each "
            "image. ace-do needs no labels."
        )
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise InputError(
            f"The labels run from {labels.min()} to {labels.max()}, "
            f"but the model has {logits.shape[1]} outputs."
        )
    return labels.to(logits.device, torch.long)


def first_images(batches: Batches) -> Tensor:
    if isinstance(batches, Iterator):
        raise InputError(
            "`batches` is read more than once, so it must be a DataLoader or a list, "
            "not a generator or an iterator."
        )
    single = isinstance(batches, (Tensor, Mapping, Dataset))
    if not isinstance(batches, Iterable) or (single and not isinstance(batches, IterableDataset)):
        raise InputError(
            f"`batches` must be a DataLoader or a list of batches, not a {type(batches).__name__}."
        )
    for batch in batches:
        if len(images := images_of(batch)):
            return images
    raise InputError(NO_IMAGES)


def in_chunks(images: Tensor) -> tuple[Tensor, ...]:
    """Pieces small enough that keeping every activation of one is affordable."""
    return images.split(max(1, 2**21 // images[0].numel())) if len(images) else ()


def fingerprints(images: Tensor) -> Tensor:
    """A seed for each image from its pixels, so that no draw depends on shard or order."""
    pixels = images.detach().to("cpu", torch.float32).contiguous().numpy()
    return torch.tensor([zlib.crc32(image.data) for image in pixels])
