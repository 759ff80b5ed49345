"""Starting weights: where they come from, their normalisation, and loading them strictly."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from models import checkpoints, names, origins
from models.errors import ModelError, OutOfReach
from models.layouts import in_torchvision_layout

PerChannel = tuple[float, ...]
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A state dict in the model's layout, and the normalisation that it was trained with."""

    state: dict[str, Tensor] = field(repr=False)
    mean: PerChannel
    std: PerChannel


def fetch_weights(name: str, *, origin: str | None = None, **options: Any) -> Weights | None:
    """The weights that the options ask for, or None for a model trained from scratch.

    `origin` is what they were pinned to earlier, if they were.
    """
    names.check_options(name, options)
    if (source := origin or origins.requested(name, options)) is None:
        return None
    state = checkpoints.read_state(
        origins.published(name) if source == origins.PUBLISHED else source
    )
    config = _config(name, source, options)
    if name in names.TORCHVISION:
        _refuse_other_padding(name, config)
        state = in_torchvision_layout(name, state)
    return Weights(state=state, mean=tuple(config["mean"]), std=tuple(config["std"]))


def normalisation(name: str, **options: Any) -> tuple[PerChannel, PerChannel]:
    """The mean and std of pixels in [0, 1]: ImageNet's, unless the weights say otherwise."""
    names.check_options(name, options)
    if (source := origins.requested(name, options)) is None:
        return IMAGENET
    config = _config(name, source, options)
    return tuple(config["mean"]), tuple(config["std"])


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


def _config(name: str, source: str | Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """What is stated of the weights, with a mean and std in any case."""
    pretrained = names.with_defaults(name, options)["pretrained"]
    try:
        config = {} if pretrained else checkpoints.read_config(source)
    except OutOfReach:
        # timm leaves the file out of the cache that it fills, since its code has the same facts.
        if not names.is_timm(repo := str(source).removeprefix("hf:").partition("@")[0]):
            raise
        name, config = repo, {"architecture": repo.removeprefix(names.TIMM)}
    if "mean" in config and "std" in config:
        return config
    stated: tuple[Any, Any] = IMAGENET
    if names.is_timm(name):
        from models import timm_zoo

        stated = timm_zoo.normalisation(name)
    elif pretrained and name not in origins.PRETRAINED_REPOS:
        from models import zoo

        stated = zoo.normalisation(name)
    return {**config, "mean": stated[0], "std": stated[1]}


def _refuse_other_padding(name: str, config: Mapping[str, Any]) -> None:
    """timm's ports from TensorFlow have tensors of the right shapes, for another function."""
    if (architecture := str(config.get("architecture"))).startswith("tf_"):
        raise ModelError(
            f"the weights do not fit {name}, which pads its images in another way. "
            f"They are for {names.TIMM}{architecture}."
        )
