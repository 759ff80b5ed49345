"""Structured pruning: `find_targets`, `rank` once, then `remove` for each ratio or budget.

The names load on first use, so that `names` and `statistics` can be imported without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
