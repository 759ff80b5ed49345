"""What travels with an exported model: its class names, its preprocessing, and what it has seen."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import get_args

import numpy as np

from ace_ray.errors import InputError
from ace_ray.image_settings import Fit

CARD_NAME = "card.json"  # the key in ONNX metadata, and the extra file in a torch program
LUMA = (0.299, 0.587, 0.114)  # as Pillow turns colour to grey

Extent = int | tuple[int, int]  # a square's side, or height and width


@dataclass(frozen=True)
class Card:
    """An image is fitted to `resize`; then centre crop `size`, /255, normalise."""

    classes: Sequence[str]  # in the order of the logits
    size: Extent
    resize: Extent
    mean: Sequence[float]  # one figure for a model that takes grey, else three
    std: Sequence[float]
    fit: Fit = "crop"  # what a card without the field means
    bits: int | None = None  # the depth of the values in the 16-bit files that it trained on
    seen: str = field(default="", repr=False)  # `images.Seen` as text; empty if unknown

    def __post_init__(self) -> None:
        for name, kind in (("classes", str), ("mean", float), ("std", float)):
            object.__setattr__(self, name, tuple(map(kind, getattr(self, name))))
        for name in ("size", "resize"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        sides = zip(_pair(self.size), _pair(self.resize), strict=True)
        if not all(0 < size <= resize for size, resize in sides):
            raise InputError(f"cannot crop {self.size} px from an image of {self.resize} px")
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean) or min(self.std) <= 0:
            raise InputError("mean and std need one figure per colour, and std must be positive")
        if self.fit not in get_args(Fit):
            raise InputError(f"fit is whole or crop, not {self.fit}")
        if self.fit == "whole" and _pair(self.size) != _pair(self.resize):
            raise InputError("a resize larger than size cuts the image, so fit must be crop")
        if self.bits is not None and self.bits not in range(8, 17):
            raise InputError(f"bits is 8 to 16, not {self.bits}")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one input: channels, height, width."""
        return len(self.mean), *_pair(self.size)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Card:
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise InputError(f"the model's card is damaged: {error}") from error

    def decode(self, data: bytes) -> np.ndarray:
        """From an image file's bytes to uint8 (resize, resize, 3), as training stored it."""
        from ace_ray.images import decode  # brings pandas, which saving a model does not need

        return decode(data, self.resize, fit=self.fit, bits=self.bits)

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """From uint8 (n, resize, resize, 3) to the model's input, float32 (n, *shape)."""
        channels, height, width = self.shape
        top, left = np.subtract(_pair(self.resize), (height, width)) // 2
        values = pixels[:, top : top + height, left : left + width].astype(np.float32)
        if channels == 1:
            values = np.rint(values @ np.array(LUMA, dtype=np.float32))[..., None]
        mean, std = np.array([self.mean, self.std], dtype=np.float32)
        return np.ascontiguousarray(((values / 255 - mean) / std).transpose(0, 3, 1, 2))


def _pair(extent: Extent) -> tuple[int, int]:
    height, width = extent if isinstance(extent, tuple) else (extent, extent)
    return height, width
