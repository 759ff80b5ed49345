"""A model, pruned or not, as a safetensors file.

The file holds tensors alone. The code comes from a skeleton, the same architecture unpruned,
which is reshaped to fit them.
"""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ace_ray import files
from ace_ray.errors import InputError
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.unwrapping import plain

_LENGTH_BYTES = 8  # a safetensors file is the length of its JSON header, the header, then the data


def to_bytes(model: nn.Module, card: Card | None = None) -> bytes:
    """The same weights give the same bytes, whatever their device or memory format."""
    tensors, metadata = _distinct_tensors(model)
    if card:
        metadata = (metadata or {}) | {CARD_NAME: card.to_json()}
    storages = set()
    for key, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        # safetensors refuses overlapping views.
        tensors[key] = tensor.to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    return safetensors.torch.save(tensors, metadata)


def from_bytes(skeleton: nn.Module, data: bytes) -> nn.Module:
    """The saved model, in eval mode."""
    from ace_ray.pruning import restore

    state = skeleton.state_dict()  # for its version metadata, which some modules insist on
    state.clear()
    try:
        state.update(safetensors.torch.load(data))
    except SafetensorError as error:
        raise InputError(f"not a safetensors file, or a damaged one: {error}") from error
    metadata = _header(data).get("__metadata__") or {}
    for alias, key in json.loads(metadata.get("tied", "{}")).items():
        state[alias] = state[key]
    return restore(skeleton, state).eval()


def card_of(data: bytes) -> Card | None:
    """The card of a safetensors file that `export` wrote. Other files have none."""
    try:
        text = _header(data)["__metadata__"][CARD_NAME]
    except KeyError, TypeError, ValueError:
        return None
    return Card.from_json(text)


def save(model: nn.Module, path: str | Path) -> None:
    """Writes `model` to a safetensors file, whole or not at all."""
    with files.drafting(Path(path)) as draft:
        draft.write_bytes(to_bytes(model))


def load(skeleton: nn.Module, path: str | Path) -> nn.Module:
    """The model that `save` wrote, in eval mode. `skeleton` is its architecture, unpruned."""
    data = files.read(path)
    try:
        return from_bytes(skeleton, data)
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error


def count_bytes(model: nn.Module) -> int:
    """The exact size of the file that `save` would write, without copying a weight."""
    tensors, metadata = _distinct_tensors(model)
    # Saving empty stand-ins lets the library decide the header's order and names of types.
    stand_ins = {key: tensor.new_empty(0, device="cpu") for key, tensor in tensors.items()}
    header = _header(safetensors.torch.save(stand_ins, metadata))
    end = 0
    for key, entry in header.items():
        if key in tensors:
            start, end = end, end + tensors[key].nbytes
            entry.update(shape=tensors[key].shape, data_offsets=[start, end])
    length = len(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode())
    padding = -length % 8
    return _LENGTH_BYTES + length + padding + end


def _distinct_tensors(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str] | None]:
    """The state with each tied tensor once, and metadata that gives its other names."""
    tensors: dict[str, Tensor] = {}
    first_names: dict[int, str] = {}
    tied = {}
    for key, tensor in plain(model).state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor):
            raise InputError(f"cannot save {key} without pickle: it is not a tensor")
        if (first := first_names.setdefault(id(tensor), key)) == key:
            tensors[key] = tensor.detach()
        else:
            tied[key] = first
    # One entry only, since safetensors writes several in a random order.
    return tensors, {"tied": json.dumps(tied)} if tied else None


def _header(data: bytes) -> dict[str, Any]:
    length = int.from_bytes(data[:_LENGTH_BYTES], "little")
    return json.loads(data[_LENGTH_BYTES : _LENGTH_BYTES + length])
