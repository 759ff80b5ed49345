"""From a name and options to a module that returns logits."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from models import names, outputs
from models.errors import ModelError
from models.fibernet import FiberNet
from models.user_code import explaining_errors, is_reference, load_function
from models.vgg_mini import VGGMini
from models.weights import fetch_weights, load_weights

DEFAULT_SIZE = 224


def build(name: str, num_classes: int, image_size: int | None = None, **options: Any) -> nn.Module:
    """The model, initialised from torch's global seed and then from any weights asked for.

    `image_size` defaults to 224. When it is given, a model that we do not know in advance is also
    tried on images of that size, so that it fails here and not in training.
    """
    model = architecture(name, num_classes, image_size, **options)
    if weights := fetch_weights(name, **options):
        initialise(model, name, image_size or DEFAULT_SIZE, weights.state)
    if image_size is not None and names.is_timm(name):
        outputs.try_out(model, name, num_classes, image_size)
    return model


def initialise(model: nn.Module, name: str, image_size: int, state: Mapping[str, Tensor]) -> None:
    """Loads fetched weights into an `architecture`, adapting those of timm to the image size."""
    if names.is_timm(name):
        from models import timm_zoo

        with torch.random.fork_rng(devices=[]):
            state = timm_zoo.fitted(name, model, image_size, state)
    load_weights(model, state)


def architecture(
    name: str,
    num_classes: int,
    image_size: int | None = None,
    *,
    as_written: bool = False,
    **options: Any,
) -> nn.Module:
    """`build` without fetching or loading, so the file or repo of `weights` need not be in reach.

    Layers that those weights will replace may be left at zero. A user's model loses a last
    softmax, unless it is wanted `as_written`.
    """
    size = DEFAULT_SIZE if image_size is None else image_size
    names.check(name, size, options | {"weights": None})
    if num_classes < 1:
        raise ModelError(f"{name} needs at least one class, not {num_classes}")
    options = names.with_defaults(name, options)

    if name == "fibernet":
        return FiberNet(num_classes, size, **{key: options[key] for key in names.FIBERNET_OPTIONS})
    if name == "vgg_mini":
        return VGGMini(num_classes, size)
    if names.is_timm(name):
        from models import timm_zoo

        awaits_weights = options["pretrained"] or options["weights"] is not None
        return timm_zoo.classifier(name, num_classes, size, awaits_weights=awaits_weights)
    if is_reference(name):
        model = _user_model(name, num_classes, size)
    else:
        from models import zoo  # torchvision takes over a second to import

        model = zoo.classifier(name, num_classes, size, **options)
    if image_size is not None and name not in names.BASELINES:
        outputs.try_out(model, name, num_classes, size)
        if is_reference(name) and not as_written:
            outputs.expose_logits(model, name, size)
    return model


def skeleton(
    name: str, num_classes: int, image_size: int | None = None, **options: Any
) -> nn.Module:
    """`architecture` for loading a saved model into: it may skip the initialisation."""
    awaited: dict[str, Any] = {"weights": options.get("weights") or "a saved model"}
    return architecture(name, num_classes, image_size, **options | awaited)


def _user_model(reference: str, num_classes: int, image_size: int) -> nn.Module:
    # The file runs once per process, so a seed set at its top would affect the first build alone.
    with torch.random.fork_rng(devices=[]):
        function = load_function(reference)
    with explaining_errors(reference):
        wants_size = "image_size" in inspect.signature(function).parameters
        model = function(num_classes, **({"image_size": image_size} if wants_size else {}))
    if not isinstance(model, nn.Module):
        raise ModelError(f"{reference} must return a torch.nn.Module, not {type(model).__name__}")
    return model
