"""Repairs a pruned model by least squares, one layer after another.

Each layer is fitted so that, given what the pruned model now feeds it, it gives what it gave in
the original. It thereby makes up for its lost inputs and for the errors of earlier layers too.

Both models are paused before the layer on every batch, so an image passes through each once.
Batches join as memory allows: early layers have large maps and need few images, and late layers
have small maps and need many.
"""

import heapq
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.errors import InputError
from ace_ray.pruning.calls import Call
from ace_ray.pruning.curvature import WIDEST
from ace_ray.pruning.ledger import Ledger
from ace_ray.pruning.regression import regress
from ace_ray.pruning.running import (
    Batches,
    evaluating,
    fingerprints,
    for_model,
    images_of,
    in_chunks,
)
from ace_ray.pruning.stepping import Pass, Stop, survey
from ace_ray.pruning.surgery import Keep

MEMORY = 2**30
"""Bytes, for each of: the images, the paused passes, and one layer's rows."""
MOST_IMAGES = 8192
ROWS_PER_INPUT = 16
FEWEST_ROWS = 8192


@dataclass(frozen=True, kw_only=True)
class _Pair:
    """The two models on the same images."""

    original: Pass
    pruned: Pass
    seeds: Tensor


def refit(
    pruned: nn.Module, original: nn.Module, ledger: Ledger, keep: Keep, batches: Batches
) -> None:
    """Changes the weights of `pruned`, which is `original` with the units to `keep`."""
    with evaluating(original), evaluating(pruned), ExitStack() as stack:
        images = _sample(batches)
        stops = survey(original, for_model(images[:2], original))
        own_stops = survey(pruned, for_model(images[:2], pruned))
        calls = Counter(stop.name for stop in stops)
        chunks = [part for chunk in in_chunks(images) for part in chunk.split(256)]
        pairs: list[_Pair] = []
        damaged = False
        for index, stop in enumerate(own_stops):
            damaged = damaged or not keep[ledger.inputs(stop.name)].all()
            # A layer that runs twice has no single input to be fitted on.
            if not damaged or calls[stop.name] > 1 or ledger.uses[stop.name].depthwise:
                continue
            room = MEMORY // (2 * max(later.held for later in stops[index:]) * len(chunks[0]) + 1)
            for chunk in chunks[len(pairs) : max(room, 1)]:
                first, second = (
                    stack.enter_context(closing(Pass(model, for_model(chunk, model))))
                    for model in (original, pruned)
                )
                pairs.append(_Pair(original=first, pruned=second, seeds=fingerprints(chunk)))
            _fit(pairs, index, stop, np.flatnonzero(keep[ledger.outputs[stop.name]]))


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


def _fit(pairs: list[_Pair], index: int, stop: Stop, outputs: np.ndarray) -> None:
    call, inputs, errors, per_image = _rows(pairs, index, stop, outputs)
    if not (inputs.isfinite().all() and errors.isfinite().all()):
        raise InputError(f"{stop.name} meets NaN or inf, from the weights or the images.")
    live = inputs.any(0) if call.groups == 1 else torch.ones_like(inputs[0], dtype=torch.bool)
    if not live.all():
        inputs = inputs[:, live]
    has_offset = call.bias is not None or stop.norm is not None
    input_mean, error_mean = inputs.mean(0) * has_offset, errors.mean(0) * has_offset

    def by_group(rows: Tensor) -> Tensor:
        return rows.view(len(rows), call.groups, -1).transpose(0, 1)

    if live.any():
        held_out = len(inputs) // per_image // 5 * per_image
        change = regress(by_group(inputs.sub_(input_mean)), by_group(errors - error_mean), held_out)
        error_mean -= (by_group(input_mean[None]) @ change).flatten()
        whole = change.new_zeros(len(call.weight), call.weight[0].numel())
        whole[:, live[: whole.shape[1]]] = change.mT.flatten(0, 1)
        call.weight.add_(whole.view(call.weight.shape).to(call.weight.dtype))
    if call.bias is not None:
        call.bias.add_(error_mean)
    elif stop.norm is not None and stop.norm.running_mean is not None:
        stop.norm.running_mean.sub_(error_mean)


def _rows(
    pairs: list[_Pair], index: int, stop: Stop, outputs: np.ndarray
) -> tuple[Call, Tensor, Tensor, int]:
    """The pruned layer's input patches, and what its output lacks at each."""
    inputs, errors = [], []
    images = sum(len(pair.seeds) for pair in pairs)
    rows = 0
    for pair in pairs:
        call, model_call = pair.pruned.advance(index), pair.original.advance(index)
        width = call.weight[0].numel()
        most = MEMORY // (8 * (width * call.groups + len(outputs))) if width <= WIDEST else WIDEST
        count = -(-min(max(ROWS_PER_INPUT * width, FEWEST_ROWS), most) // images)
        wanted = model_call.rows(pair.seeds, count, model_call.run())[:, outputs]
        error = wanted - call.rows(pair.seeds, count, output := call.run())
        if stop.shortcut is not None:
            theirs, ours = (side.tensor(stop.shortcut) for side in (pair.original, pair.pruned))
            if theirs is not None and ours is not None and ours.shape == output.shape:
                drift = model_call.rows(pair.seeds, count, theirs)[:, outputs]
                error += (drift - call.rows(pair.seeds, count, ours)) * _inverse_gain(stop.norm)
        inputs.append(call.rows(pair.seeds, count))
        errors.append(error)
        if (rows := rows + len(error)) >= most:
            break
    return call, torch.cat(inputs), torch.cat(errors), len(errors[0]) // len(pairs[0].seeds)


def _inverse_gain(norm: nn.modules.batchnorm._BatchNorm | None) -> Tensor | float:
    """What a change after the BatchNorm is worth before it. A muted channel is left alone."""
    if norm is None or norm.running_var is None:
        return 1.0
    gamma = norm.weight if norm.affine else torch.ones_like(norm.running_var)
    softened = gamma / (gamma.square() + 0.01 * gamma.square().mean() + 1e-12)
    return softened * (norm.running_var + norm.eps).sqrt()
