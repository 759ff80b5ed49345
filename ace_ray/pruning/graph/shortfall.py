"""Says when the layers that had to be skipped leave a model much larger than was asked for."""

import numpy as np

from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.coupling import Coupling
from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.targets import Layers, kind_of, reason_for
from ace_ray.pruning.graph.units import FIXED, OUTPUT, SINGLE, TRAINING_ONLY
from ace_ray.wording import count

ENOUGH = 0.8
"""The share of the expected saving, in weights and in multiply-adds, that needs no warning."""
SHOWN = 5


class PruningWarning(UserWarning):
    """The pruned model is correct, but well short of what was asked."""


def obstacles(coupling: Coupling, layers: Layers) -> dict[str, str]:
    """The layers asked for that keep units which a caller would expect to lose, with the reason."""
    return {
        name: reason
        for name, layer in layers_of(coupling.model).items()
        if (name in layers if not isinstance(layers, str) else layers in ("all", kind_of(layer)))
        and (name in coupling.reasons or name in coupling.unit_map.computed)
        and not (name in coupling.unit_map.outputs and coupling.unit_map.passes_on(name))
        and (reason := coupling.reasons.get(name) or reason_for(coupling, name))
        not in (OUTPUT, SINGLE, TRAINING_ONLY)
    }


def listed(skipped: dict[str, str]) -> str:
    lines = "".join(f"\n  {name}: {reason}" for name, reason in list(skipped.items())[:SHOWN])
    more = "\n  ace_ray.pruning.find_targets lists them all." if len(skipped) > SHOWN else ""
    return f"{count(len(skipped), 'layer')} could not be cut in full:{lines}{more}"


def shortfall(coupling: Coupling, layers: Layers, keep: Keep, ratio: float) -> str | None:
    """What to tell a caller who asked for `ratio` of `layers`, and got the units to `keep`."""
    if not (skipped := obstacles(coupling, layers)):
        return None
    unit_map, modules = coupling.unit_map, layers_of(coupling.model)
    stuck = np.zeros(unit_map.count, bool)
    for name in skipped.keys() & unit_map.outputs.keys():
        stuck[unit_map.outputs[name]] = True
    for group in coupling.groups:
        stuck[group.cells] = False
    # The image's channels are FIXED, and so are those of a layer that is tied to them.
    got, asked = keep.astype(float), np.where(stuck, 1 - ratio, keep)
    totals = np.zeros((2, 3))  # (weights, multiply-adds) by (whole, got, asked)
    for name, use in unit_map.uses.items():
        made, read = unit_map.outputs[name], unit_map.lost_inputs.get(name, unit_map.inputs(name))
        left = [
            share[made].mean() * np.where(read == FIXED, 1, share[read]).mean()
            for share in (got, asked)
        ]
        totals += modules[name].weight.numel() * np.outer([1, use.positions], [1, *left])
    for name in skipped.keys() & unit_map.computed:
        totals[0] += modules[name].weight.numel() * np.array([1, 1, (1 - ratio) ** 2])
    for measure, (whole, kept, expected) in zip(("weights", "multiply-adds"), totals, strict=True):
        if whole - kept < ENOUGH * (whole - expected):
            return (
                f"The pruned model keeps {kept / whole:.0%} of its {measure}, where a ratio of "
                f"{ratio:g} would keep about {expected / whole:.0%}. {listed(skipped)}"
            )
    return None
