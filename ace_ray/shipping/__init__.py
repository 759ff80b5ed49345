"""Gets a model out: saved without pickle, exported with its card, and run from ONNX.

Names load on first use, so that predicting never imports torch.
"""

import os
from typing import TYPE_CHECKING

from ace_ray import lazy

if TYPE_CHECKING:
    from ace_ray.shipping.card import Card
    from ace_ray.shipping.exporting import export
    from ace_ray.shipping.predicting import Prediction, Unreadable, predict
    from ace_ray.shipping.saving import from_bytes, load, save, to_bytes

# ONNX Runtime reports to its vendor unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Card",
    "Prediction",
    "Unreadable",
    "export",
    "from_bytes",
    "load",
    "predict",
    "save",
    "to_bytes",
]
_HOMES = {
    "Card": "card",
    "export": "exporting",
    **dict.fromkeys(["Prediction", "Unreadable", "predict"], "predicting"),
    **dict.fromkeys(["from_bytes", "load", "save", "to_bytes"], "saving"),
}
__getattr__ = lazy.loader(__name__, _HOMES)
