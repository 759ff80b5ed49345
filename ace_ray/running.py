"""Running a user's model on calibration batches, and leaving it as it was."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ace_ray.errors import InputError

Batches = Iterable[Sequence[Any]]
"""A re-iterable of `(images, labels)`."""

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
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def logits_of(model: nn.Module, images: Tensor) -> Tensor:
    """The model's output; of several, the first."""
    logits = tensors_in(model(images))[0]
    if not logits.isfinite().all():
        raise InputError("The model's output is not finite: its weights or the images hold NaN.")
    return logits


def for_model(
    images: Tensor, model: nn.Module, layout: torch.memory_format = torch.preserve_format
) -> Tensor:
    """A copy of `images` on the model's device, which the model may overwrite."""
    weight = next(model.parameters(), images)
    dtype = weight.dtype if images.is_floating_point() else images.dtype
    return images.detach().to(weight.device, dtype, copy=True, memory_format=layout)


def images_of(batch: Any) -> Tensor:
    if not isinstance(batch, (tuple, list)) or not isinstance(batch[0], Tensor):
        raise InputError(
            f"Each batch must be a pair of tensors (images, labels), not {type(batch).__name__}."
        )
    return batch[0]


def labels_of(batch: Sequence[Any], logits: Tensor) -> Tensor:
    """The batch's class indices, checked against the model's output for it."""
    labels = torch.as_tensor(batch[1]) if len(batch) > 1 and batch[1] is not None else None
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
