"""The second moments that say what removing a layer's inputs does to the model's output.

For each layer that reads chosen units: H, of its input patches, and G, of the gradients of the
logits at its output. A change D in its weights moves the predictions by about trace(G D H D').
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.pruning.graph.units import Ids, UnitMap
from ace_ray.pruning.statistics import Statistics
from ace_ray.running import (
    Batches,
    evaluating,
    fingerprints,
    for_model,
    images_of,
    in_chunks,
    logits_of,
)

WIDEST = 4608
"""The widest matrix that is kept whole: a 3x3 convolution on 512 channels, 170 MB."""
BLOCK = 1024
"""A wider one keeps only diagonal blocks of about this width."""
STRIP = 512
EVEN_SHARE = 0.05
POSITIONS = 32
"""Positions sampled in each image. Neighbours add little, and early layers have thousands."""


@dataclass(frozen=True, kw_only=True)
class Block:
    """A part of a layer's weight matrix whose inputs may stand in for each other."""

    outputs: slice
    columns: Ids
    """Of a patch over all input channels."""
    units: Ids
    """The unit behind each column."""


def blocks_of(unit_map: UnitMap, name: str) -> list[Block]:
    use, ids = unit_map.uses[name], unit_map.inputs(name)
    columns = np.arange(len(ids) * len(use.live_taps)).reshape(len(ids), -1)[:, use.live_taps]
    rows = len(unit_map.outputs[name]) // use.groups
    blocks = []
    for group, channels in enumerate(np.split(np.arange(len(ids)), use.groups)):
        width = columns[channels].size
        units = np.unique(ids[channels])
        pieces = 1 if width <= WIDEST else -(-width // BLOCK)
        for piece in np.array_split(units, min(pieces, len(units))):
            # A unit that is wider than the limit by itself is judged on a part of its columns.
            chosen = channels[np.isin(ids[channels], piece)]
            chosen = chosen[:: -(-columns[chosen].size // WIDEST)]
            blocks.append(
                Block(
                    outputs=slice(group * rows, (group + 1) * rows),
                    columns=columns[chosen].ravel(),
                    units=ids[chosen].repeat(columns.shape[1]),
                )
            )
    return blocks


def gram(rows: Tensor) -> Tensor:
    """rows' rows, over the last two axes, computing each pair of columns about once."""
    width = rows.shape[-1]
    products = rows.new_empty(*rows.shape[:-2], width, width)
    for start in range(0, width, STRIP):
        strip = slice(start, start + STRIP)
        part = rows[..., strip].mT @ rows[..., start:]
        products[..., start:, strip] = part.mT
        products[..., strip, start:] = part
    return products


class _Moments:
    """Sums of rows and of their products. Rows wait: a product of a few is mostly overhead."""

    def __init__(self) -> None:
        self._waiting: list[Tensor] = []
        self._sums: dict[str, Tensor] = {}

    def add(self, rows: Tensor) -> None:
        self._waiting.append(rows)
        if sum(map(len, self._waiting)) >= 2048:
            self._flush()

    def result(self) -> Statistics:
        self._flush()
        return {key: value.cpu().numpy() for key, value in self._sums.items()}

    def _flush(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting = torch.cat(self._waiting), []
        # Products about the local mean lose nothing to cancellation in single precision.
        mean = rows.mean(0, dtype=torch.float64)
        products = gram(rows - mean.float()).double().addr_(mean, mean, alpha=len(rows))
        new = {"count": torch.tensor(len(rows)), "sum": mean * len(rows), "products": products}
        for key, value in new.items():
            self._sums[key] = self._sums[key].add_(value) if key in self._sums else value


@dataclass(frozen=True, kw_only=True)
class Curvature:
    """The collector. Its statistics are keyed by ("H", layer, block) and ("G", layer, piece)."""

    readers: dict[str, list[Block]]

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        moments: dict[tuple[str, str, int], _Moments] = defaultdict(_Moments)
        with evaluating(model):
            for batch in batches:
                for images in in_chunks(images_of(batch)):
                    self._observe(model, images, moments)
        return {key: moments.pop(key).result() for key in list(moments)}

    def _observe(
        self, model: nn.Module, images: Tensor, moments: dict[tuple[str, str, int], _Moments]
    ) -> None:
        seeds = fingerprints(images)
        probes: list[tuple[Call, Tensor]] = []

        def probe(call: Call) -> Tensor:
            output = call.run()
            if call.name not in self.readers:
                return output
            with torch.no_grad():
                patches = call.rows(seeds, POSITIONS)
                for i, block in enumerate(self.readers[call.name]):
                    whole = len(block.columns) == patches.shape[1]
                    rows = patches.clone() if whole else patches[:, block.columns]
                    moments["H", call.name, i].add(rows)
            # The gradient at an added zero survives whatever overwrites the output in place.
            probes.append((call, output.new_zeros((), requires_grad=True).expand_as(output)))
            return output + probes[-1][1]

        with torch.enable_grad(), Intercept(model, probe):
            logits = logits_of(model, for_model(images, model))
        zeros = [zero for _, zero in probes]
        direction = _directions(seeds, logits)
        gradients = torch.autograd.grad(logits, zeros, direction, materialize_grads=True)
        for (call, _), gradient in zip(probes, gradients, strict=True):
            rows = call.rows(seeds, POSITIONS, gradient)
            for i, piece in enumerate(rows.split(WIDEST if rows.shape[1] <= WIDEST else BLOCK, 1)):
                moments["G", call.name, i].add(piece)


def _directions(seeds: Tensor, logits: Tensor) -> Tensor:
    """For each image a random direction in its logits, whose covariance is their Fisher matrix.

    A share of every class is mixed in, so that confident images and absent classes count too.
    """
    shape = logits.shape[1:]
    signs = [np.random.default_rng(seed).choice([-1.0, 1.0], shape) for seed in seeds.tolist()]
    noise = torch.from_numpy(np.stack(signs)).to(logits)
    if logits.ndim != 2 or shape[0] == 1:
        return noise
    chances = (1 - EVEN_SHARE) * logits.detach().softmax(1) + EVEN_SHARE / shape[0]
    noise *= chances.sqrt()
    return noise - chances * noise.sum(1, keepdim=True)
