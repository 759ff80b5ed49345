"""Which layers a request for "all", "dense", "conv" or a list of names comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.coupling import Coupling, Group, couple
from ace_ray.pruning.names import LAYER_KINDS
from ace_ray.unwrapping import WRAPPER_NAMES
from ace_ray.wording import suggestion

Layers = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Targets:
    prunable: list[str]
    """The layers that lose units, with those that are coupled to them, in the order of running."""
    skipped: dict[str, str]
    """Layers of the kind asked for that keep all their units, each with the reason."""


def find_targets(model: nn.Module, example: Tensor, layers: Layers = "all") -> Targets:
    """`example` is a batch of inputs. Nothing to prune is not an error."""
    coupling = couple(model, example)
    return targets_of(coupling, choose(coupling, layers), layers)


def targets_of(coupling: Coupling, groups: list[Group], layers: Layers) -> Targets:
    chosen = {name for group in groups for name in group.layers}
    skipped = {
        name: reason_for(coupling, name)
        for name, layer in layers_of(coupling.model).items()
        if name not in chosen and layers in ("all", kind_of(layer))
    }
    return Targets(prunable=[n for n in coupling.unit_map.outputs if n in chosen], skipped=skipped)


def choose(coupling: Coupling, layers: Layers) -> list[Group]:
    known = layers_of(coupling.model)
    if isinstance(layers, str):
        if layers not in LAYER_KINDS:
            raise InputError(
                f"layers must be all, dense, conv or a list of module names, not {layers!r}."
            )
        return [g for g in coupling.groups if layers in ("all", kind_of(known[g.layers[0]]))]
    prunable = [name for group in coupling.groups for name in group.layers]
    names = [name if name in known else _without_wrappers(name) for name in layers]
    for name in names:
        if name not in known:
            raise InputError(
                f"The model has no convolution or dense layer {name!r}. "
                + suggestion(str(name), prunable or known)
            )
        if name not in prunable:
            raise InputError(f"Layer {name!r} cannot be pruned: {reason_for(coupling, name)}.")
    return [group for group in coupling.groups if set(group.layers) & set(names)]


def _without_wrappers(name: str) -> str:
    return ".".join(part for part in str(name).split(".") if part not in WRAPPER_NAMES)


def kind_of(layer: nn.Module) -> str:
    return "dense" if isinstance(layer, nn.Linear) else "conv"


def reason_for(coupling: Coupling, name: str) -> str:
    for group in coupling.groups:
        if name in group.layers:
            return f"its units are those of {group.layers[0]}, a layer of the other kind"
    if name in coupling.unit_map.computed:
        return "its weight is computed at each call"
    return coupling.reasons.get(name, "is never run, or not with its stored weight")
