"""From stored pixels to a network's input, a batch at a time, on the device that holds them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ace_ray.recipe import Augment

DRAWS = 5  # uniform numbers that decide one image's view


class _Boxes(NamedTuple):
    """The crops that an augmentation draws, in shares of the stored image."""

    smallest_area: float
    widest_aspect: float
    flips: bool


BOXES = {
    "resized-crop": _Boxes(0.08, 4 / 3, flips=True),
    "flip-zoom": _Boxes(0.65, 4 / 3, flips=True),
    "zoom": _Boxes(0.7, 8 / 7, flips=False),
}


@dataclass(frozen=True, kw_only=True)
class Viewer:
    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    augment: Augment = "none"

    def __call__(self, pixels: Tensor, draws: Tensor | None = None) -> Tensor:
        """uint8 (n, side, side, 3) to float (n, 3, size, size). No `draws` is the centre crop."""
        if draws is None or self.augment == "none":
            start = (pixels.shape[1] - self.size) // 2
            view = pixels[:, start : start + self.size, start : start + self.size]
        elif self.augment == "flip-crop":
            view = _flip_and_crop(pixels, draws, self.size)
        else:
            view = _resized_crop(pixels, draws, self.size, BOXES[self.augment])
        scale, shift = self._normaliser(view.device)
        rows = view.flatten(2).float().mul_(scale).add_(shift)
        return rows.unflatten(2, (self.size, 3)).permute(0, 3, 1, 2)

    def _normaliser(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """For whole rows of pixels: broadcasting over three channels would not vectorise."""
        mean, std = torch.tensor([self.mean, self.std], dtype=torch.float64).repeat(1, self.size)
        scale, shift = (
            torch.stack([1 / (255 * std), -mean / std]).float().to(device, non_blocking=True)
        )
        return scale, shift


def _flip_and_crop(pixels: Tensor, draws: Tensor, size: int) -> Tensor:
    """One gather. An image with no margin to crop from is mirrored outwards by an eighth."""
    count, side = pixels.shape[:2]
    pad = size // 8 if side == size else 0
    corners = (draws[:, :2] * (side + 2 * pad - size + 1)).long() - pad
    lines = (corners[:, :, None] + torch.arange(size, device=pixels.device)).abs()
    rows, columns = (side - 1 - (side - 1 - lines).abs()).unbind(1)
    columns = torch.where(draws[:, 4:] < 0.5, columns.flip(1), columns)
    images = torch.arange(count, device=pixels.device)[:, None, None]
    flat = (images * side + rows[:, :, None]) * side + columns[:, None, :]
    return pixels.reshape(-1, 3).index_select(0, flat.flatten()).view(count, size, size, 3)


def _resized_crop(pixels: Tensor, draws: Tensor, size: int, boxes: _Boxes) -> Tensor:
    """Bilinear, rows and then columns, which on a CPU is three times as fast as `grid_sample`.

    A box that is too wide or tall is clipped, not drawn again.
    """
    count, side = pixels.shape[:2]
    area = boxes.smallest_area + (1 - boxes.smallest_area) * draws[:, 2:3]
    aspect = torch.exp((2 * draws[:, 3:4] - 1) * math.log(boxes.widest_aspect))
    spans = torch.cat([area / aspect, area * aspect], 1).sqrt().clamp(max=1)[:, :, None]
    steps = (torch.arange(size, device=pixels.device) + 0.5) / size
    lines = (side * (draws[:, :2, None] * (1 - spans) + steps * spans) - 0.5).clamp(0, side - 1)
    rows, columns = lines.unbind(1)
    if boxes.flips:
        columns = torch.where(draws[:, 4:] < 0.5, columns.flip(1), columns)
    above, left = (each.floor().clamp(max=side - 2) for each in (rows, columns))
    first = above.long() + side * torch.arange(count, device=pixels.device)[:, None]
    down = (rows - above).flatten()
    strips = functional.embedding_bag(
        torch.stack([first, first + 1], 2).view(-1, 2),
        pixels.reshape(count * side, -1).float(),
        per_sample_weights=torch.stack([1 - down, down], 1),
        mode="sum",
    ).view(count, size, -1)
    values = 3 * left.long()[:, :, None] + torch.arange(3, device=pixels.device)
    values = values.view(count, 1, -1).expand(-1, size, -1)
    across = (columns - left).repeat_interleave(3, 1)[:, None]
    view = strips.gather(2, values).lerp_(strips[:, :, 3:].gather(2, values), across)
    return view.view(count, size, size, 3)


def fixed_draws(pixel_digests: Iterable[str], view: int) -> np.ndarray:
    """An image's view depends on no other image, so none can change a training unnoticed."""
    seeds = ([view, int(digest, 16)] for digest in pixel_digests)
    return np.stack([np.random.default_rng(seed).random(DRAWS, np.float32) for seed in seeds])
