"""torchvision's classifiers, without auxiliary heads, and its own ImageNet weights."""

from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models import WeightsEnum

from models.errors import ModelError


def classifier(
    name: str, num_classes: int, image_size: int, *, pretrained: bool, weights: str | Path | None
) -> nn.Module:
    if name.startswith("vgg"):
        return _vgg(name, num_classes, awaits_weights=pretrained or weights is not None)
    extras: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        # torchvision's weights for these two came from TensorFlow, and need its input scaling.
        ported = pretrained or Path(weights or "").name == Path(first_weights(name).url).name
        extras = {"aux_logits": False, "init_weights": True, "transform_input": ported}
    elif name.startswith("vit_"):
        extras = {"image_size": image_size}
    try:
        return torchvision.models.get_model(name, num_classes=num_classes, **extras)
    except (AssertionError, ValueError) as error:
        raise ModelError(f"{name} cannot be built for {image_size} px images: {error}") from error


def normalisation(name: str) -> tuple[list[float], list[float]]:
    preprocessing = first_weights(name).transforms()
    return preprocessing.mean, preprocessing.std


def first_weights(name: str) -> WeightsEnum:
    """The first that torchvision published. Its DEFAULT may change between releases."""
    return next(iter(torchvision.models.get_model_weights(name)))


def _vgg(name: str, num_classes: int, *, awaits_weights: bool) -> nn.Module:
    """torchvision's VGG and its initialisation, but faster.

    torchvision draws the 120 million dense weights twice. Here they are drawn once, or not at all
    where loaded weights will replace them.
    """
    with torch.device("meta"):
        model = torchvision.models.get_model(name, num_classes=num_classes, init_weights=False)
    model.to_empty(device="cpu")
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
            if awaits_weights and layer is not model.classifier[-1]:
                nn.init.zeros_(layer.weight)
            elif isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            else:
                nn.init.normal_(layer.weight, std=0.01)
    return model
