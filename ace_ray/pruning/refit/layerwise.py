"""Repairs a pruned model by least squares, one layer after another.

Each layer is fitted so that, given what the pruned model now feeds it, it gives what it gave in
the original. It thereby makes up for its lost inputs and for the errors of earlier layers too.

Both models are paused before the layer on every batch, so an image passes through each once.
Batches join as memory allows: early layers have large maps and need few images, and late layers
have small maps and need many.
"""

import heapq
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.criteria.curvature import WIDEST
from ace_ray.pruning.graph.calls import layers_of
from ace_ray.pruning.graph.surgery import Keep
from ace_ray.pruning.graph.units import UnitMap
from ace_ray.pruning.refit.bottleneck import turn, worth_turning
from ace_ray.pruning.refit.fitting import Samples, fit_layer
from ace_ray.pruning.refit.stepping import Pass, Stop, survey
from ace_ray.running import (
    Batches,
    evaluating,
    fingerprints,
    for_model,
    images_of,
    in_chunks,
)

MEMORY = 2**30
"""Bytes, for each of: the images, the paused passes, and one layer's rows."""
MOST_IMAGES = 8192
MOST_PAIRS = 32
ROWS_PER_INPUT = 16
CHEAP_ROWS, CHEAP_PRODUCT = 2**16, 2**34
"""A narrow layer gets more rows: up to that many, within that many multiply-adds."""


@dataclass(frozen=True, kw_only=True)
class _Pair:
    """The two models on the same images."""

    original: Pass
    pruned: Pass
    seeds: Tensor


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
        images = _sample(batches)
        stops = survey(original, for_model(images[:2], original))
        own_stops = survey(pruned, for_model(images[:2], pruned))
        calls = Counter(stop.name for stop in stops)
        chunks = images.split(
            max(min(len(in_chunks(images)[0]), 256), -(-len(images) // MOST_PAIRS))
        )
        pairs: list[_Pair] = []
        damaged = False
        for index, stop in enumerate(own_stops):
            damaged = damaged or stop.name in masked or not keep[unit_map.inputs(stop.name)].all()
            stays = keep[unit_map.outputs[stop.name]]
            narrowed = (
                stop.reader is not None and unit_map.uses[stop.name].dense and not stays.all()
            )
            # A layer that runs twice has no single input to be fitted on.
            if not (damaged or narrowed) or calls[stop.name] > 1 or unit_map.passes_on(stop.name):
                continue
            room = MEMORY // (2 * max(later.held for later in stops[index:]) * len(chunks[0]) + 1)
            for chunk in chunks[len(pairs) : max(room, 1)]:
                first, second = (
                    stack.enter_context(closing(Pass(model, for_model(chunk, model))))
                    for model in (original, pruned)
                )
                pairs.append(_Pair(original=first, pruned=second, seeds=fingerprints(chunk)))
            if damaged:
                rows = _rows(pairs, index, stop, np.flatnonzero(stays))
                call = pairs[0].pruned.advance(index)
                fit_layer(call, stop.norm, rows, masked=stop.name in masked)
            if narrowed and stop.reader is not None and calls[stop.reader] == 1:
                remaining = torch.from_numpy(keep[unit_map.outputs[stop.reader]])
                _turn(pairs, index, layers_of(original)[stop.reader].weight[remaining])


def _turn(pairs: list[_Pair], index: int, reader: Tensor) -> None:
    """`reader` is the original weight of the next layer's remaining units."""
    calls = [pair.pruned.advance(index) for pair in pairs]
    weight, bias, images = calls[0].weight, calls[0].bias, sum(len(call.input) for call in calls)
    if bias is not None and calls[0].input.ndim == 2 and worth_turning(weight, images):
        wanted = [pair.original.advance(index).run().relu() @ reader.T for pair in pairs]
        inputs = [call.input for call in calls]
        turn(weight, bias, torch.cat(inputs).float(), torch.cat(wanted).float())


def _sample(batches: Batches) -> Tensor:
    """As many images as fit, in an order that their pixels decide, not the loader."""
    heap: list[tuple[int, int, Tensor]] = []
    seen = 0
    for batch in batches:
        images = images_of(batch)
        for seed, image in zip(fingerprints(images).tolist(), images, strict=True):
            heapq.heappush(heap, (seed, seen := seen + 1, image.to("cpu", copy=True)))
            if len(heap) > min(MOST_IMAGES, max(MEMORY // image.nbytes, 1)):
                heapq.heappop(heap)
    # Images of the commonest size only, since they are run together.
    shape = Counter(image.shape for *_, image in heap).most_common(1)[0][0]
    return torch.stack([image for *_, image in sorted(heap) if image.shape == shape])


def _rows(pairs: list[_Pair], index: int, stop: Stop, outputs: np.ndarray) -> Samples:
    """Samples the pruned layer's input patches, with what it gives and should give at each."""
    call = pairs[0].pruned.advance(index)
    width = call.weight[0].numel()
    most = MEMORY // (8 * (width * call.groups + 3 * len(outputs))) if width <= WIDEST else WIDEST
    enough = max(
        ROWS_PER_INPUT * width, min(CHEAP_ROWS, CHEAP_PRODUCT // (width + len(outputs)) ** 2)
    )
    count = -(-min(enough, most) // sum(len(pair.seeds) for pair in pairs))
    parts: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
    for pair in pairs:
        ours, theirs = pair.pruned.advance(index), pair.original.advance(index)
        output = ours.run()
        wanted = theirs.rows(pair.seeds, count, theirs.run())[:, outputs]
        drift = torch.zeros_like(wanted)
        if stop.shortcut is not None:
            right, actual = (side.tensor(stop.shortcut) for side in (pair.original, pair.pruned))
            if right is not None and actual is not None and actual.shape == output.shape:
                drift = theirs.rows(pair.seeds, count, right)[:, outputs]
                drift -= ours.rows(pair.seeds, count, actual)
        given = ours.rows(pair.seeds, count, output)
        parts.append((ours.rows(pair.seeds, count), given, wanted, drift))
        if sum(len(part[0]) for part in parts) >= most:
            break
    inputs, given, wanted, drift = map(torch.cat, zip(*parts, strict=True))
    per_image = len(parts[0][0]) // len(pairs[0].seeds)
    return Samples(inputs=inputs, given=given, wanted=wanted, drift=drift, per_image=per_image)
