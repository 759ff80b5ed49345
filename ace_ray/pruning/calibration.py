"""Which calibration images are used, and in what form a model runs them fastest.

Every choice follows from the images' own pixels, so none depends on shards or on their order.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from ace_ray.pruning.statistics import Gather, Statistics
from ace_ray.running import Batches, fingerprints, for_model, images_of

MOST_IMAGES = 8192
MOST_BYTES = 2**30


def sample(batches: Batches) -> Tensor:
    """As many images as fit, in the order of their fingerprints."""
    heap: list[tuple[int, int, Tensor]] = []
    seen = 0
    for batch in batches:
        images = images_of(batch)
        for seed, image in zip(fingerprints(images).tolist(), images, strict=True):
            heapq.heappush(heap, (seed, seen := seen + 1, image.to("cpu", copy=True)))
            if len(heap) > min(MOST_IMAGES, max(MOST_BYTES // image.nbytes, 1)):
                heapq.heappop(heap)
    # Images of the commonest size only, since they are run together.
    shape = Counter(image.shape for *_, image in heap).most_common(1)[0][0]
    return torch.stack([image for *_, image in sorted(heap) if image.shape == shape])


@dataclass
class Census:
    """The images of all the shards. They are read only if asked about, and no model is run."""

    gather: Gather

    @cached_property
    def _fingerprints(self) -> list[int]:
        return list(Counter(self.gather(_census)).elements())

    def __len__(self) -> int:
        return len(self._fingerprints)

    def least_fingerprint(self, count: int) -> int:
        """The one that `count` images reach."""
        if count >= MOST_IMAGES:
            return 0
        return min(heapq.nlargest(count, self._fingerprints), default=0)


def _census(_: nn.Module, batches: Batches) -> Statistics:
    return dict(Counter(s for batch in batches for s in fingerprints(images_of(batch)).tolist()))


def chunk_size(images: Tensor, model: nn.Module) -> int:
    """Images to run at once. A CPU is fastest while their maps stay in its cache."""
    values = 2**19 if next(model.parameters()).is_cpu else 2**22
    return max(1, values // images.shape[1:].numel())


def fastest_layout(model: nn.Module, images: Tensor) -> torch.memory_format:
    """A CPU convolves channels-last maps without reordering them. A `view` may refuse them."""
    if images.ndim == 4 and next(model.parameters()).is_cpu:
        try:
            model(for_model(images[[0, -1]], model, torch.channels_last))
        except RuntimeError:
            return torch.contiguous_format
        return torch.channels_last
    return torch.contiguous_format
