"""A trial cut, which finds what tracing cannot see: widths written into `forward` as numbers."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.pruning.graph.grouping import Group, fill_empty_paths
from ace_ray.pruning.graph.surgery import Keep, cut
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.running import agree


def masked_output(model: nn.Module, images: Tensor, unit_map: UnitMap, keep: Keep) -> object:
    """The output when every layer that reads a removed unit is given zero instead."""

    def mask(call: Call) -> Tensor:
        stays = torch.from_numpy(keep[unit_map.inputs(call.name)]).to(call.input)
        stays = stays.view(-1, *[1] * (call.input.ndim - call.axis - 1))
        return replace(call, input=call.input * stays).run()

    with Intercept(model, mask):
        return model(images.clone())


def verified(
    model: nn.Module, example: Tensor, unit_map: UnitMap, groups: list[Group]
) -> list[Group]:
    """The groups that pass. The others are blocked, with what went wrong."""
    # Groups lose different shares, so that no two widths stay equal by chance.
    steps = {group: 3 + index % 3 for index, group in enumerate(groups)}

    def fault(suspects: list[Group]) -> str | None:
        keep = np.ones(unit_map.count, bool)
        for group in suspects:
            keep[group.cells[:, : group.cells.shape[1] - group.fewest : steps[group]]] = False
        fill_empty_paths(keep, unit_map, (g.cells for g in suspects), np.zeros(unit_map.count))
        try:
            output = cut(model, unit_map, keep)(example.clone())
        except Exception as error:
            return f"a trial cut fails with: {str(error).strip().partition(chr(10))[0]}"
        expected = masked_output(model, example, unit_map, keep)
        same = agree(expected, output) if suspects[0].exact else agree(expected, output, math.inf)
        return None if same else "a trial cut changes the output more than masking does"

    def passing(suspects: list[Group]) -> list[Group]:
        if not suspects or not (cause := fault(suspects)):
            return suspects
        if len(suspects) == 1:
            reason = "forward() relies on its width, as x.view(-1, 400) does (use x.flatten(1))"
            unit_map.block(suspects[0].units, f"{reason}; {cause}")
            return []
        half = len(suspects) // 2
        return passing(suspects[:half]) + passing(suspects[half:])

    good = [g for kind in (True, False) for g in passing([g for g in groups if g.exact == kind])]
    return [group for group in groups if group in good]
