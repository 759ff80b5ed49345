"""What travels with an exported model: its class names and its preprocessing."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from ace_ray.errors import InputError

CARD_NAME = "card.json"  # the key in ONNX metadata, and the extra file in a torch program


@dataclass(frozen=True)
class Card:
    """An RGB image's short side goes to `resize`; then centre crop `size`, /255, normalise."""

    classes: Sequence[str]  # in the order of the logits
    size: int
    resize: int
    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        for name, kind in (("classes", str), ("mean", float), ("std", float)):
            object.__setattr__(self, name, tuple(map(kind, getattr(self, name))))
        if not 0 < self.size <= self.resize:
            raise InputError(f"cannot crop {self.size} px from an image of {self.resize} px")
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise InputError("mean and std need one figure per colour, and std must be positive")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Card":
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise InputError(f"the model's card is damaged: {error}") from error

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """From uint8 (n, resize, resize, 3) to the model's input, float32 (n, 3, size, size)."""
        start = (self.resize - self.size) // 2
        crop = slice(start, start + self.size)
        mean, std = np.array([self.mean, self.std], dtype=np.float32)
        normalised = (pixels[:, crop, crop].astype(np.float32) / 255 - mean) / std
        return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2))
