"""FiberNet: six unpadded convolutions, with Defiber in place of pooling.

The widths are a reconstruction; docs/models.md lists every departure from the paper.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from models.schedules import FINAL_SIDE, KERNELS, WIDTHS, find_schedule, kept_indices

_POOLS = {"maxpool": nn.AdaptiveMaxPool2d, "avgpool": nn.AdaptiveAvgPool2d}


class Defiber(nn.Module):
    """Drops each row and column whose index is divisible by `t`, `repeats` times over."""

    kept: Tensor

    def __init__(self, side: int, t: int = 3, repeats: int = 1) -> None:
        super().__init__()
        self.register_buffer("kept", torch.tensor(kept_indices(side, t, repeats)), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps.index_select(2, self.kept).index_select(3, self.kept)


class FiberNet(nn.Module):
    """Built for one image size. The size changes the schedule, never the parameters."""

    def __init__(
        self,
        num_classes: int,
        image_size: int,
        *,
        t: int,
        schedule: str,
        reduce: str,
        widths: tuple[int, ...] = WIDTHS,
    ) -> None:
        super().__init__()
        self.image_size = image_size
        self.schedule = find_schedule(image_size, t, schedule)

        layers: OrderedDict[str, nn.Module] = OrderedDict()
        side, channels = image_size, 3
        stages = zip(self.schedule, KERNELS, widths, strict=True)
        for stage, (repeats, kernel, width) in enumerate(stages, start=1):
            reduced = len(kept_indices(side, t, repeats))
            if repeats:
                layers[f"reduce{stage}"] = (
                    Defiber(side, t, repeats) if reduce == "defiber" else _POOLS[reduce](reduced)
                )
            layers[f"conv{stage}"] = nn.Conv2d(channels, width, kernel)
            layers[f"norm{stage}"] = nn.BatchNorm2d(width)
            layers[f"relu{stage}"] = nn.ReLU(inplace=True)
            side, channels = reduced - kernel + 1, width
        self.features = nn.Sequential(layers)
        self.classifier = nn.Linear(channels * FINAL_SIDE**2, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        # Defiber's fixed indices would silently crop a larger image. Unlike `if`, this traces.
        size = self.image_size
        torch._assert(images.shape[2:] == (size, size), f"this FiberNet takes {size} px images")
        return self.classifier(self.features(images).flatten(1))
