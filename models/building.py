"""From a name and options to a module that returns logits."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from models import names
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
        load_weights(model, weights.state)
    return model


def architecture(
    name: str, num_classes: int, image_size: int | None = None, **options: Any
) -> nn.Module:
    """`build` without fetching or loading, so the file or repo of `weights` need not be in reach.

    Layers that those weights will replace may be left at zero.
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
    if is_reference(name):
        model = _user_model(name, num_classes, size)
    else:
        from models import zoo  # torchvision takes over a second to import

        model = zoo.classifier(name, num_classes, size, **options)
    if image_size is not None and name not in names.BASELINES:
        _try_out(model, name, num_classes, size)
    return model


def skeleton(
    name: str, num_classes: int, image_size: int | None = None, **options: Any
) -> nn.Module:
    """`architecture` for loading a saved model into: it may skip the initialisation."""
    awaited = {"weights": options.get("weights") or "a saved model"}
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


@torch.no_grad()
def _try_out(model: nn.Module, name: str, num_classes: int, image_size: int) -> None:
    """Checks the output in both modes. It also gives lazy layers their shapes."""
    images = torch.zeros(2, 3, image_size, image_size)
    modes = {module: module.training for module in model.modules()}
    with explaining_errors(name, f", on {image_size} px images"):
        model.eval()
        outputs = {"eval": model(images)}
        # A copy, since training mode moves BatchNorm's statistics.
        outputs["train"] = copy.deepcopy(model).train()(images)
    for module, training in modes.items():
        module.training = training

    for mode, output in outputs.items():
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if found != (2, num_classes):
            raise ModelError(
                f"{name} must return one tensor of logits, of shape (2, {num_classes}) for 2 "
                f"images and {num_classes} classes; in {mode} mode it returned {found}"
            )
