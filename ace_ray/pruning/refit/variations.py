"""Views of a few images. Mixing or recolouring them does harm: it weakens the telling features."""

import torch
from torch import Tensor
from torch.nn import functional

LEAST_SIDE = 0.65
"""Of a crop, as a share of the image's."""


def variations(images: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Crops, of which half are mirrored. Inputs that are no maps of floats are only drawn."""
    images = images[torch.randint(len(images), (count,), generator=random)]
    if images.ndim != 4 or not images.is_floating_point():
        return images
    zoom, stretch, place, mirror = torch.rand(4, count, 2, generator=random)
    sides = (LEAST_SIDE + (1 - LEAST_SIDE) * zoom[:, :1]) * (0.9 + 0.2 * stretch)
    shifts = (1 - sides).abs() * (2 * place - 1)
    sides[:, 0] *= torch.where(mirror[:, 0] < 0.5, -1, 1)
    frames = torch.cat([sides.diag_embed(), shifts[..., None]], 2)
    grid = functional.affine_grid(frames, list(images.shape), align_corners=False)
    return functional.grid_sample(images.float(), grid, "bilinear", "reflection", False)
