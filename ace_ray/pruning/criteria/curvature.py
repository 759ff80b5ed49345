"""The second moments that say what removing a layer's inputs does to the model's output.

For each layer that reads chosen units: H, of its input patches, and G, of the gradients of the
logits at its output. A change D in its weights moves the predictions by about trace(G D H D').

Inverting H costs the cube of its width. So a wide layer pools its taps: H is taken as the
Kronecker product of a covariance of units and one of taps, as if a unit's stand-ins were the
others at the same position. For a 3x3 kernel that is 729 times less algebra.
"""

from collections import defaultdict
from collections.abc import Sized
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.pruning.algebra import NARROW, WIDEST, gram
from ace_ray.pruning.calibration import chunk_size, fastest_layout
from ace_ray.pruning.graph.calls import Call, Intercept
from ace_ray.pruning.graph.units import Ids, UnitMap
from ace_ray.pruning.statistics import Statistics
from ace_ray.running import Batches, evaluating, fingerprints, for_model, images_of, logits_of

BLOCK = 1024
"""A matrix wider than WIDEST keeps only diagonal blocks of about this width."""
EVEN_SHARE = 0.05
POSITIONS = 32
"""Positions sampled in each image. Neighbours add little, and early layers have thousands."""
POOLED_POSITIONS = 6


@dataclass(frozen=True, kw_only=True)
class Block:
    """A part of a layer's weight matrix whose inputs may stand in for each other."""

    outputs: slice
    columns: Ids
    """Of a patch over all input channels."""
    taps: int
    """That many successive columns are pooled into one row of H."""
    units: Ids
    """The unit behind each row of H."""


def blocks_of(unit_map: UnitMap, name: str, images: Sized) -> list[Block]:
    use, ids = unit_map.uses[name], unit_map.inputs(name)
    columns = np.arange(len(ids) * len(use.live_taps)).reshape(len(ids), -1)[:, use.live_taps]
    rows = len(unit_map.outputs[name]) // use.groups
    blocks = []
    for group, channels in enumerate(np.split(np.arange(len(ids)), use.groups)):
        outputs = slice(group * rows, (group + 1) * rows)
        flat, owners = columns[channels].ravel(), ids[channels].repeat(columns.shape[1])
        if _is_exact(len(flat), use.positions, images):
            blocks.append(Block(outputs=outputs, columns=flat, taps=1, units=owners))
            continue
        flat = flat[np.argsort(owners, kind="stable")]
        units, widths = np.unique(owners, return_counts=True)
        for width in np.unique(widths):
            # A unit that is a whole flattened map may be judged on a part of its positions.
            table = flat[widths.repeat(widths) == width].reshape(-1, width)
            table, alike = table[:, :: -(-width // BLOCK)], units[widths == width]
            pieces = 1 if len(alike) <= WIDEST else -(-len(alike) // BLOCK)
            blocks += [
                Block(outputs=outputs, columns=table[i].ravel(), taps=len(table[0]), units=alike[i])
                for i in np.array_split(np.arange(len(alike)), pieces)
            ]
    return blocks


def _is_exact(width: int, positions: int, images: Sized) -> bool:
    """Pooling 256 channels of 3x3 costs a ResNet accuracy, and pooling 512 next to none."""
    if NARROW < width <= 2 * NARROW:
        return len(images) * min(positions, POSITIONS) >= 2 * width
    return width <= NARROW


class _Moments:
    """Sums of rows of shape (units, taps), and of their products along each axis."""

    def __init__(self) -> None:
        self._waiting: list[Tensor] = []  # a product of a few rows is mostly overhead
        self._sums: dict[str, Tensor] = {}

    def add(self, rows: Tensor) -> None:
        self._waiting.append(rows)
        if sum(map(len, self._waiting)) * rows.shape[2] >= 2048:
            self._flush()

    def result(self) -> Statistics:
        self._flush()
        return {key: value.cpu().numpy() for key, value in self._sums.items()}

    def _flush(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting = torch.cat(self._waiting), []
        # Products about the local mean lose nothing to cancellation in single precision.
        centre, count = rows.mean(0), len(rows)
        rows -= centre
        mean = centre.double() + rows.mean(0)
        new = {
            "count": torch.tensor(count),
            "sum": mean * count,
            "products": gram(rows.mT.flatten(0, 1)).double().addmm_(mean, mean.T, alpha=count),
        }
        if rows.shape[2] > 1:
            new["taps"] = gram(rows.flatten(0, 1)).double().addmm_(mean.T, mean, alpha=count)
        for key, value in new.items():
            self._sums[key] = self._sums[key].add_(value) if key in self._sums else value


_Sums = dict[tuple[str, str, int], _Moments]


@dataclass(frozen=True, kw_only=True)
class Curvature:
    """The collector. Its statistics are keyed by ("H", layer, block) and ("G", layer, piece)."""

    readers: dict[str, list[Block]]
    backward: int
    """Only images with at least this fingerprint count towards G."""

    def __call__(self, model: nn.Module, batches: Batches) -> Statistics:
        moments: _Sums = defaultdict(_Moments)
        layout = None
        with evaluating(model):
            for batch in batches:
                if not len(images := images_of(batch)):
                    continue
                layout, seeds = layout or fastest_layout(model, images), fingerprints(images)
                for backward in (False, True):
                    chosen = ((seeds >= self.backward) == backward).nonzero()[:, 0]
                    for rows in filter(len, chosen.split(chunk_size(images, model))):
                        with torch.set_grad_enabled(backward):
                            chunk = for_model(images[rows], model, layout)
                            self._observe(model, chunk, seeds[rows], moments)
        return {key: moments.pop(key).result() for key in list(moments)}

    def _observe(self, model: nn.Module, images: Tensor, seeds: Tensor, moments: _Sums) -> None:
        probes: list[tuple[Call, Tensor]] = []

        def probe(call: Call) -> Tensor:
            output = call.run()
            if call.name not in self.readers:
                return output
            self._observe_input(call, seeds, moments)
            if not torch.is_grad_enabled():
                return output
            # The gradient at an added zero survives whatever overwrites the output in place.
            probes.append((call, output.new_zeros((), requires_grad=True).expand_as(output)))
            return output + probes[-1][1]

        with Intercept(model, probe):
            logits = logits_of(model, images)
        if not probes:
            return
        zeros = [zero for _, zero in probes]
        direction = _directions(seeds, logits)
        gradients = torch.autograd.grad(logits, zeros, direction, materialize_grads=True)
        for (call, _), gradient in zip(probes, gradients, strict=True):
            rows = call.rows(seeds, POSITIONS, gradient)
            for i, piece in enumerate(rows.split(WIDEST if rows.shape[1] <= WIDEST else BLOCK, 1)):
                moments["G", call.name, i].add(piece[..., None])

    @torch.no_grad()
    def _observe_input(self, call: Call, seeds: Tensor, moments: _Sums) -> None:
        blocks = self.readers[call.name]
        pooled = not call.dense and min(block.taps for block in blocks) > 1
        patches = call.rows(seeds, POOLED_POSITIONS if pooled else POSITIONS)
        for i, block in enumerate(blocks):
            whole = np.array_equal(block.columns, np.arange(patches.shape[1]))
            rows = patches.clone() if whole else patches[:, block.columns]
            moments["H", call.name, i].add(rows.unflatten(1, (-1, block.taps)))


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
