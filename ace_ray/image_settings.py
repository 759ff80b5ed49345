"""The choices about images. They stand apart from `images` so that a spec loads no pandas."""

from typing import Literal

Fit = Literal["whole", "crop"]
Copies = Literal["similar", "exact"]
SplitBy = Literal["content", "order"]
