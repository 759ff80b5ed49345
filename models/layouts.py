"""Renames the tensors that others saved to those of torchvision's models."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from models.origins import PRETRAINED_REPOS

_TIMM_VGG = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}
_TIMM_EPS = 1e-5


def in_torchvision_layout(name: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if name in PRETRAINED_REPOS and "conv_stem.weight" in state:
        return _from_timms_twin(name, state)
    converted = {}
    for key, tensor in state.items():
        layer, _, kind = key.rpartition(".")
        if name in ("googlenet", "inception_v3") and key.lower().startswith("aux"):
            continue
        if name.startswith("vgg") and layer in _TIMM_VGG:
            # timm stores the hidden dense layers as convolutions.
            key = f"{_TIMM_VGG[layer]}.{kind}"
            tensor = tensor.flatten(1) if tensor.ndim > 2 else tensor
        if name.startswith("densenet"):
            # torchvision's published files predate its ban on dots in module names.
            key = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key)
        converted[key] = tensor
    return converted


def _from_timms_twin(name: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The two libraries' MobileNets and EfficientNet have the same layers in the same order."""
    import torchvision

    from models import timm_zoo

    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    theirs, ours = timm_zoo.tensor_names(PRETRAINED_REPOS[name]), model.state_dict()
    if set(theirs) != set(state) or len(theirs) != len(ours):
        return dict(state)  # another architecture, which `load_weights` will refuse
    converted = {
        key: state[their_key].flatten(1) if ours[key].ndim == 2 else state[their_key]
        for key, their_key in zip(ours, theirs, strict=True)
    }
    for path, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm2d) and norm.eps != _TIMM_EPS:
            # The scale makes up for another epsilon, so the module is the same for any weights.
            variance = converted[f"{path}.running_var"]
            ratio = (variance + norm.eps) / (variance + _TIMM_EPS)
            converted[f"{path}.weight"] = converted[f"{path}.weight"] * ratio.sqrt()
    return converted
