"""Reads weights that others saved, from a file, a folder or Hugging Face, into our layout."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from models.errors import ModelError
from models.names import hub_repo

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
_TIMM_VGG = {
    "pre_logits.fc1": "classifier.0",
    "pre_logits.fc2": "classifier.3",
    "head.fc": "classifier.6",
}


def read_state(source: str | Path) -> dict[str, Tensor]:
    """The tensors of a safetensors or torch file. No pickled code runs."""
    path = _find(source, *_WEIGHTS_FILES)
    if path is None:
        raise ModelError(f"{source} holds neither {' nor '.join(_WEIGHTS_FILES)}")
    is_safetensors = path.suffix.lower() == ".safetensors"
    try:
        if is_safetensors:
            saved = safetensors.torch.load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler raises nearly any type on a damaged file
        raise ModelError(
            f"cannot read {path} as weights ({type(error).__name__}): it is damaged, or holds "
            "pickled objects, which are never loaded. Save model.state_dict() with torch.save, "
            "or as a .safetensors file."
        ) from error
    state = _unwrapped(saved)
    if not (state and isinstance(state, dict) and all(map(torch.is_tensor, state.values()))):
        raise ModelError(f"{path} does not hold a state dict, a mapping from names to tensors")
    for wrapper in ("module.", "_orig_mod."):  # left by DataParallel and torch.compile
        if all(key.startswith(wrapper) for key in state):
            state = {key.removeprefix(wrapper): tensor for key, tensor in state.items()}
    if is_safetensors:
        return state
    # As safetensors would give them, so that they can be stored in it: dense and unshared.
    dense = torch.contiguous_format
    return {key: tensor.detach().clone(memory_format=dense) for key, tensor in state.items()}


def read_normalisation(source: str | Path) -> tuple[list[float], list[float]] | None:
    """The mean and std in timm's config.json, if the repo or folder has one."""
    is_file = hub_repo(source) is None and Path(source).expanduser().is_file()
    path = _find(Path(source).parent if is_file else source, "config.json")
    try:
        config = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error
    match config:
        case {"pretrained_cfg": {"mean": mean, "std": std}}:
            return mean, std
        case {"architecture": _, "mean": mean, "std": std}:  # timm's older layout
            return mean, std
    return None


def in_torchvision_layout(name: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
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


def _unwrapped(saved: Any) -> Any:
    """The weights within a training checkpoint."""
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(saved, dict) and isinstance(saved.get(key), dict):
            return saved[key]
    return saved


def _find(source: str | Path, *files: str) -> Path | None:
    """`source` if it is a file, or else the first of `files` that the folder or repo has."""
    if (repo := hub_repo(source)) is not None:
        found = (_download(repo, file) for file in files)
        return next(filter(None, found), None)
    path = Path(source).expanduser()
    return next(filter(Path.is_file, [path, *(path / file for file in files)]), None)


def _download(repo: str, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # The cache comes first: a rerun then needs no network, and gets the same weights.
        if cached := try_to_load_from_cache(repo, file):
            return Path(cached) if isinstance(cached, str) else None  # None: known to be absent
        return Path(hf_hub_download(repo, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # its HTTP client's errors pass through, and that client varies
        cause = " ".join(str(error).split())
        raise ModelError(f"cannot fetch {file} of the Hugging Face repo {repo}: {cause}") from error
