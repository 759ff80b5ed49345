"""Architectures by name: FiberNet, torchvision's classifiers, or a user's own.

Importing this package does not import torch, so that a sweep file is checked at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
