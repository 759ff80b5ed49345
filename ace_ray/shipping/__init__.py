"""Gets a model out: saved without pickle, exported with its card, and run from ONNX.

Names load on first use, so that predicting never imports torch.
"""

import os

import lazy_loader

# ONNX Runtime reports to its vendor unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
