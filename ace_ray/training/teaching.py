"""Training on fixed views of the images, for which a teacher's logits are stored.

A view of an image is stored as one row: the draws that make it, then the teacher's logits. The
draws are shares of the image, so a pupil of any size sees what the teacher saw.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ace_ray.shards import Ids
from ace_ray.training.evaluating import batch_size_for, laid_out
from ace_ray.training.fast.speedups import sped_up
from ace_ray.training.feeds import Batch, ImageFeed, Split, TrainingBatch
from ace_ray.training.views import DRAWS


def teacher_rows(
    teacher: nn.Module, images: ImageFeed, draws_of: Callable[[Ids], np.ndarray]
) -> Iterator[tuple[Ids, np.ndarray]]:
    """Yields the positions of each batch's images, and their rows."""
    size, device = images.viewer.size, images.pixels.device
    example = torch.linspace(-1, 1, 3 * size * size, device=device).view(1, 3, size, size)
    with sped_up(teacher, example, "auto", len(images)) as fast:
        for positions, (pixels, _) in images.pixels.plain(2 * batch_size_for(example)):
            draws = torch.from_numpy(draws_of(positions)).to(device)
            inputs = laid_out(images.viewer(pixels, draws), fast.layout)
            with torch.no_grad(), fast.computing():
                logits = teacher(inputs).float()
            yield positions, torch.cat([draws, logits], 1).cpu().numpy()


@dataclass(frozen=True)
class TaughtFeed:
    """Epochs take the views in turn. A batch is inputs, labels and the teacher's logits."""

    images: ImageFeed
    views: Sequence[Split]  # the rows of the same images, in shards of their own

    def __len__(self) -> int:
        return len(self.images)

    @property
    def labels(self) -> Ids:
        return self.images.labels

    def shuffled(
        self, batch_size: int, seed: int, epoch: int, copies: Ids | None = None
    ) -> Iterator[TrainingBatch]:
        def beside(positions: Ids) -> Sequence[Tensor]:
            return self.views[epoch % len(self.views)].take(positions).tensor_split([DRAWS], 1)

        batches = self.images.pixels.shuffled(batch_size, seed, epoch, copies, beside)
        for pixels, labels, draws, logits in batches:
            yield self.images.viewer(pixels, draws), labels, logits

    def plain(self, batch_size: int) -> Iterator[tuple[Ids, Batch]]:
        return self.images.plain(batch_size)
