"""Repairs a pruned model by least squares, one layer after another.

Each layer is fitted so that, given what the pruned model now feeds it, it gives what it gave in
the original. It thereby makes up for its lost inputs and for the errors of earlier layers too.

Both models are paused before the layer on every batch, so an image passes through each once.
Batches join as memory allows: early layers have large maps and need few images, and late layers
have small maps and need many.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, closing

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.algebra import NARROW, WIDEST
from ace_ray.pruning.calibration import chunk_size, fastest_layout, sample
from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.pruning.refit import sampling
from ace_ray.pruning.refit.bottleneck import turn, worth_turning
from ace_ray.pruning.refit.fitting import SPREAD_ROWS, fit_channels, fit_layer
from ace_ray.pruning.refit.sampling import Pair
from ace_ray.pruning.refit.stepping import Pass, Stop, survey
from ace_ray.running import Batches, evaluating, fingerprints, for_model

MEMORY = 2**30
"""Bytes, for the paused passes and for one layer's rows."""
MOST_PAIRS = 128
FEWEST_ROWS_PER_INPUT = 2
"""With fewer, one map between channels stands in for a fit of each tap."""


def refit(
    pruned: nn.Module,
    original: nn.Module,
    unit_map: UnitMap,
    keep: Keep,
    batches: Batches,
    masked: Collection[str] = (),
) -> None:
    """Changes the weights of `pruned`, which is `original` with the units to `keep`.

    In the `masked` layers, weights that are zero stay zero.
    """
    with evaluating(original), evaluating(pruned), ExitStack() as stack:
        images = sample(batches)
        layouts = {model: fastest_layout(model, images) for model in (original, pruned)}
        stops, own_stops = (
            survey(model, for_model(images[:2], model, layout)) for model, layout in layouts.items()
        )
        calls, layers, uses = Counter(s.name for s in stops), layers_of(original), unit_map.uses
        size = max(min(chunk_size(images, original), 256), -(-len(images) // MOST_PAIRS))
        chunks = images.split(size)
        pairs: list[Pair] = []
        damaged = False
        for index, stop in enumerate(own_stops):
            name = stop.name
            read, made = keep[unit_map.inputs(name)], keep[unit_map.outputs[name]]
            damaged = damaged or name in masked or not read.all()
            narrowed = stop.reader is not None and uses[name].dense and not made.all()
            # A layer that runs twice has no single input to be fitted on.
            if not (damaged or narrowed) or calls[name] > 1 or unit_map.passes_on(name):
                continue
            room = MEMORY // (2 * max(later.held for later in stops[index:]) * size + 1)
            needed = sampling.images_needed(layers[name].weight, uses[name].positions)
            for chunk in chunks[len(pairs) : max(min(room, -(-needed // size)), 1)]:
                first, second = (
                    stack.enter_context(closing(Pass(model, for_model(chunk, model, layout))))
                    for model, layout in layouts.items()
                )
                pairs.append(Pair(original=first, pruned=second, seeds=fingerprints(chunk)))
            if damaged:
                total = len(images) * uses[name].positions
                _repair(pairs, index, stop, read, made, total, masked=name in masked)
            if narrowed and stop.reader is not None and calls[stop.reader] == 1:
                remaining = torch.from_numpy(keep[unit_map.outputs[stop.reader]])
                _turn(pairs, index, layers[stop.reader].weight[remaining])


def _repair(
    pairs: list[Pair], index: int, stop: Stop, read: Keep, made: Keep, total: int, *, masked: bool
) -> None:
    """`read` and `made` say which of the original layer's inputs and outputs stay.

    The images have `total` rows for it.
    """
    call, original = pairs[0].pruned.advance(index), pairs[0].original.advance(index).weight
    outputs = torch.from_numpy(np.flatnonzero(made)).to(original.device)
    width, taps = call.weight[0].numel(), call.weight[0, 0].numel()
    enough, weights = sampling.rows_needed(width, len(outputs)), True
    if taps > 1 and call.groups == 1 and not masked:
        if scarce := total < FEWEST_ROWS_PER_INPUT * width:
            rows = sampling.channels(pairs, index, sampling.rows_needed(len(read), len(read)))
            fit_channels(call, original[outputs], torch.from_numpy(read).to(original.device), rows)
        if width > NARROW and taps <= 9:
            # A layer that lost no input and feeds no sum has only earlier errors to correct.
            weights = not scarce and (not read.all() or stop.shortcut is not None)
    most = MEMORY // (8 * (width * call.groups + 3 * len(outputs))) if width <= WIDEST else WIDEST
    enough = enough if weights else SPREAD_ROWS // 2
    rows = sampling.patches(pairs, index, stop.shortcut, outputs, enough, most)
    fit_layer(call, stop.norm, rows, masked=masked, weights=weights)


def _turn(pairs: list[Pair], index: int, reader: Tensor) -> None:
    """`reader` is the original weight of the next layer's remaining units."""
    calls = [pair.pruned.advance(index) for pair in pairs]
    weight, bias, images = calls[0].weight, calls[0].bias, sum(len(call.input) for call in calls)
    if bias is not None and calls[0].input.ndim == 2 and worth_turning(weight, images):
        wanted = [pair.original.output(index).relu() @ reader.T for pair in pairs]
        inputs = [call.input for call in calls]
        turn(weight, bias, torch.cat(inputs).float(), torch.cat(wanted).float())
