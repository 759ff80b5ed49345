"""The rows that a layer is fitted on: how many it needs, and how they are drawn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ace_ray.pruning.calibration import MOST_IMAGES
from ace_ray.pruning.refit.fitting import Samples
from ace_ray.pruning.refit.stepping import Pass

ROWS_PER_INPUT = 16
CHEAP_ROWS, CHEAP_PRODUCT = 2**14, 2**32
"""A narrow layer gets more rows: up to that many, within that many multiply-adds."""
ROWS_PER_IMAGE = 128
"""Images join until none has to give more rows than this, or than a quarter of its positions."""


@dataclass(frozen=True, kw_only=True)
class Pair:
    """The two models on the same images."""

    original: Pass
    pruned: Pass
    seeds: Tensor


def rows_needed(inputs: int, outputs: int) -> int:
    cheap = min(CHEAP_ROWS, CHEAP_PRODUCT // (inputs + outputs) ** 2)
    return max(ROWS_PER_INPUT * inputs, cheap)


def images_needed(weight: Tensor, positions: int) -> int:
    if positions == 1:
        return MOST_IMAGES
    return rows_needed(weight[0].numel(), len(weight)) // min(-(-positions // 4), ROWS_PER_IMAGE)


def channels(pairs: list[Pair], index: int, enough: int) -> Samples:
    """The input channels of that layer call, in the pruned model and in the original."""
    count = _per_image(pairs, enough)

    def rows(side: Pass, seeds: Tensor) -> Tensor:
        call = side.advance(index)
        return call.rows(seeds, count, call.input)

    inputs = [rows(pair.pruned, pair.seeds) for pair in pairs]
    wanted = [rows(pair.original, pair.seeds) for pair in pairs]
    per_image = len(inputs[0]) // len(pairs[0].seeds)
    return Samples(inputs=torch.cat(inputs), wanted=torch.cat(wanted), per_image=per_image)


def patches(
    pairs: list[Pair], index: int, shortcut: int | None, outputs: Tensor, enough: int, most: int
) -> Samples:
    """The pruned layer's input patches, with what its `outputs` should be at each."""
    count = _per_image(pairs, min(enough, most))
    inputs, wanted, drift = [], [], []
    for pair in pairs:
        ours, theirs = pair.pruned.advance(index), pair.original.advance(index)
        output = pair.original.output(index)
        inputs.append(ours.rows(pair.seeds, count))
        wanted.append(theirs.rows(pair.seeds, count, output).index_select(1, outputs))
        if shortcut is not None:
            right, actual = pair.original.tensor(shortcut), pair.pruned.tensor(shortcut)
            shape = list(output.shape)
            shape[ours.axis] = len(outputs)
            if right is not None and actual is not None and list(actual.shape) == shape:
                lost = theirs.rows(pair.seeds, count, right).index_select(1, outputs)
                drift.append(lost.sub_(ours.rows(pair.seeds, count, actual)))
        if sum(map(len, inputs)) >= most:
            break
    return Samples(
        inputs=torch.cat(inputs),
        wanted=torch.cat(wanted),
        drift=torch.cat(drift) if drift else None,
        per_image=len(inputs[0]) // len(pairs[0].seeds),
    )


def _per_image(pairs: list[Pair], rows: int) -> int:
    return -(-rows // sum(len(pair.seeds) for pair in pairs))
