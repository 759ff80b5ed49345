"""Reads weights that others saved, from a file, a folder or Hugging Face."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from models.errors import ModelError, OutOfReach
from models.names import WEIGHTS_FILES


def read_state(source: str | Path) -> dict[str, Tensor]:
    """The tensors of a path, of hf:REPO or of a publisher's URL. No pickled code runs."""
    if isinstance(source, str) and not source.startswith("hf:"):
        return _download(source)
    path = _find(source, *WEIGHTS_FILES)
    if path is None:
        raise ModelError(f"{source} holds neither {' nor '.join(WEIGHTS_FILES)}")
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


def read_config(source: str | Path) -> dict[str, Any]:
    """timm's config.json, flattened. Empty if the repo or folder has none."""
    is_file = isinstance(source, Path) and source.is_file()
    path = _find(Path(source).parent if is_file else source, "config.json")
    try:
        config = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error
    match config:
        case {"pretrained_cfg": dict(inner)}:
            return {**config, **inner}
        case {"architecture": _}:  # timm's older layout
            return config
    return {}


def _unwrapped(saved: Any) -> Any:
    """The weights within a training checkpoint."""
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(saved, dict) and isinstance(saved.get(key), dict):
            return saved[key]
    return saved


def _find(source: str | Path, *files: str) -> Path | None:
    """`source` if it is a file, or else the first of `files` that the folder or repo has."""
    if isinstance(source, str):
        from models import hub

        return hub.find(source.removeprefix("hf:"), *files)
    return next(filter(Path.is_file, [source, *(source / file for file in files)]), None)


def _download(url: str) -> dict[str, Tensor]:
    try:
        saved = torch.hub.load_state_dict_from_url(
            url, map_location="cpu", progress=False, check_hash=True, weights_only=True
        )
    except (OSError, RuntimeError) as error:
        raise OutOfReach(
            f"cannot download {url}: {error}. "
            "You can fetch that file another way, and give it as weights: FILE."
        ) from error
    return dict(_unwrapped(saved))
