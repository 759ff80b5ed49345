"""Starting weights: where they come from, their normalisation, and loading them strictly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from models import checkpoints, names
from models.errors import ModelError

PerChannel = tuple[float, ...]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

# What `pretrained: true` means; for any other model, torchvision's first published weights.
# Neither source stands in for the other, so the network's state never changes a result.
PRETRAINED_REPOS = {
    "densenet121": "timm/densenet121.tv_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vgg16": "timm/vgg16.tv_in1k",
}


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A state dict in torchvision's layout, and the normalisation that it was trained with."""

    state: dict[str, Tensor] = field(repr=False)
    mean: PerChannel
    std: PerChannel


def fetch_weights(name: str, **options: Any) -> Weights | None:
    """The weights that the options ask for, or None for a model trained from scratch."""
    if source := _source(name, options):
        state = checkpoints.read_state(source)
    elif options.get("pretrained"):
        from models import zoo

        state = zoo.download(name)
    else:
        return None
    mean, std = normalisation(name, **options)
    return Weights(state=checkpoints.in_torchvision_layout(name, state), mean=mean, std=std)


def normalisation(name: str, **options: Any) -> tuple[PerChannel, PerChannel]:
    """The mean and std of pixels in [0, 1]: ImageNet's, unless the weights say otherwise."""
    stated = None
    if source := _source(name, options):
        stated = checkpoints.read_normalisation(source)
    elif options.get("pretrained"):
        from models import zoo

        stated = zoo.normalisation(name)
    mean, std = stated or IMAGENET
    return tuple(mean), tuple(std)


def load_weights(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Loads `state` into `model`, all of it or nothing.

    The one exception is an output layer for another number of classes, which is left as it is.
    """
    own = model.state_dict()
    resized = [key for key in own if key in state and own[key].shape != state[key].shape]
    fresh = resized if _is_output_layer(model, resized, state) else []
    # Older checkpoints lack BatchNorm's step counter. A tied tensor may be saved under one name.
    given = {own[key].data_ptr() for key in own if key in state}
    faults = {
        "missing": [
            key
            for key, tensor in own.items()
            if tensor.data_ptr() not in given and not key.endswith("num_batches_tracked")
        ],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [
            f"{key} is {tuple(state[key].shape)}, not {tuple(own[key].shape)}"
            for key in resized
            if key not in fresh
        ],
    }
    if any(faults.values()):
        details = "; ".join(
            f"{len(keys)} {fault} ({', '.join(keys[:3])}{', ...' if keys[3:] else ''})"
            for fault, keys in faults.items()
            if keys
        )
        raise ModelError(f"the weights do not fit {type(model).__name__}. Tensors: {details}")
    # Updating the model's own dict keeps the version metadata that some modules insist on.
    own.update({key: tensor for key, tensor in state.items() if key not in fresh})
    model.load_state_dict(own)


def _is_output_layer(model: nn.Module, resized: list[str], state: Mapping[str, Tensor]) -> bool:
    """Only the last layer can change its outputs alone: any other would resize its reader too."""
    paths = {key.rpartition(".")[0] for key in resized}
    layers = {model.get_submodule(path) for path in paths}
    if len(layers) != 1 or not isinstance(layers.pop(), nn.Linear | nn.Conv2d):
        return False
    own = model.state_dict()
    return all(own[key].shape[1:] == state[key].shape[1:] for key in resized)


def _source(name: str, options: Mapping[str, Any]) -> str | Path | None:
    names.check_options(name, options)
    if options.get("pretrained") and name in PRETRAINED_REPOS:
        return f"hf:{PRETRAINED_REPOS[name]}"
    return options.get("weights")
