"""From stored pixels to a network's input, a batch at a time, on the device that holds them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ace_ray.recipe import Augment

DRAWS = 5  # uniform numbers that decide one image's view
SMALLEST_AREA = 0.08
WIDEST_ASPECT = 4 / 3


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
            view = _resized_crop(pixels, draws, self.size)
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


def _resized_crop(pixels: Tensor, draws: Tensor, size: int) -> Tensor:
    """torchvision's ranges, with a box that is too wide or tall clipped, not drawn again."""
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * draws[:, 2]
    aspect = torch.exp((2 * draws[:, 3] - 1) * math.log(WIDEST_ASPECT))
    width, height = (area * aspect).sqrt().clamp(max=1), (area / aspect).sqrt().clamp(max=1)
    box = draws.new_zeros(len(pixels), 2, 3)
    box[:, 0, 0] = torch.where(draws[:, 4] < 0.5, -width, width)
    box[:, 1, 1] = height
    box[:, 0, 2] = (2 * draws[:, 1] - 1) * (1 - width)
    box[:, 1, 2] = (2 * draws[:, 0] - 1) * (1 - height)
    grid = functional.affine_grid(box, [len(pixels), 3, size, size], align_corners=False)
    images = pixels.permute(0, 3, 1, 2).float()
    view = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return view.permute(0, 2, 3, 1)
