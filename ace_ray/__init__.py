"""The engine: shards, training, ACE, pruning, measuring and saving.

Names load on first use, so that the parts that need no torch start without it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
