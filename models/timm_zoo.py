"""timm's models, named timm/NAME or timm/NAME.TAG. Building one never uses the network."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from models.errors import ModelError, UnknownName
from models.names import TIMM

# timm scales a MobileNet's head by its number of classes. With ten, the first logits are so large
# that the first steps wreck the pretrained features.
HEAD_STD = 0.001

_DRAWS = ("normal_", "uniform_", "kaiming_normal_", "kaiming_uniform_")


def classifier(name: str, num_classes: int, image_size: int, *, awaits_weights: bool) -> nn.Module:
    known = _known_as(name)
    try:
        with _ZerosForDraws() if awaits_weights else nullcontext():
            model = _create(known, num_classes, image_size)
    except Exception as error:  # each family checks the size in its own way
        raise ModelError(f"{name} cannot be built for {image_size} px images: {error}") from error
    for layer in _heads(model).values():
        nn.init.normal_(layer.weight, std=HEAD_STD)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return model


def source(name: str) -> str:
    """Where timm keeps the model's weights: hf:REPO or a URL."""
    config = _config(_known_as(name))
    if config.hf_hub_id and not config.hf_hub_filename:
        return f"hf:{config.hf_hub_id}"
    if config.url and not config.custom_load:
        return str(config.url)
    raise ModelError(f"{name} has no pretrained weights; give your own with weights: FILE")


def normalisation(name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    config = _config(_known_as(name))
    return config.mean, config.std


def fitted(
    name: str, model: nn.Module, image_size: int, state: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """`state` for this image size, and with the model's own head where it has none that fits."""
    own = model.state_dict()
    heads = _heads(model)
    head_keys = [key for key in own if key.rpartition(".")[0] in heads]

    def fits(key: str) -> bool:
        return key in state and state[key].shape == own[key].shape

    if not all(fits(key) for key in own if key not in head_keys):
        classes = next((len(state[key]) for key in head_keys if key in state), None)
        state = _through_timm(_known_as(name), classes, image_size, state)
    return {**state, **{key: own[key] for key in head_keys if not fits(key)}}


def tensor_names(name: str) -> list[str]:
    """In the order of the layers."""
    with torch.device("meta"):
        return list(timm.create_model(_known_as(name)).state_dict())


def _through_timm(
    known: str, classes: int | None, image_size: int, state: Mapping[str, Tensor]
) -> Mapping[str, Tensor]:
    """timm's loader resizes position embeddings, and renames the tensors of older checkpoints."""
    classes = _config(known).num_classes if classes is None else classes
    given = {"state_dict": dict(state), "num_classes": classes, "label_offset": 0}
    try:
        with _ZerosForDraws():
            loaded = _create(
                known, classes, image_size, pretrained=True, pretrained_cfg_overlay=given
            )
    except Exception:  # they do not fit, and `load_weights` will say how
        return state
    return loaded.state_dict()


def _create(known: str, num_classes: int, image_size: int, **options: Any) -> nn.Module:
    if _config(known).fixed_input_size:
        options["img_size"] = image_size
    return timm.create_model(known, num_classes=num_classes, **options)


def _config(known: str) -> PretrainedCfg:
    return timm.get_pretrained_cfg(known) or PretrainedCfg()


def _known_as(name: str) -> str:
    """timm's own spelling."""
    known = [*timm.list_models(), *timm.list_models(include_tags=True)]
    spelled = {each.lower(): each for each in known}
    if found := spelled.get(name.removeprefix(TIMM).lower()):
        return found
    raise UnknownName(
        f"timm {timm.__version__} has no model named {name.removeprefix(TIMM)!r}.",
        name,
        [TIMM + each for each in spelled.values()],
    )


def _heads(model: Any) -> dict[str, nn.Linear | nn.Conv2d]:
    """The output layers. A distilled model has two."""
    found = model.get_classifier()
    parts = found if isinstance(found, tuple | list) else [found]
    inside = {layer for part in parts if part is not None for layer in part.modules()}
    return {
        path: layer
        for path, layer in model.named_modules()
        if layer in inside
        and isinstance(layer, nn.Linear | nn.Conv2d)
        and len(layer.weight) == model.num_classes
    }


class _ZerosForDraws(TorchFunctionMode):
    """Skips drawing parameters. The meta device would also lose the buffers that no file holds."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWS:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                tensor.data.zero_()
                return tensor
        return func(*args, **kwargs)
