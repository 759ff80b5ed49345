"""What a model answers on held-out images, in full precision, as it would once exported."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ace_ray.shards import Ids
from ace_ray.training.fast.products import exact_products
from ace_ray.training.feeds import Feed, sample

PIXELS_PER_BATCH = 1 << 18  # few enough for a CPU's cache; a GPU takes 16 times as many
VECTORS_PER_BATCH = 256
KEPT_CLASSES = 5


@dataclass(frozen=True, kw_only=True)
class Answers:
    """Each array has a row for each image, in the order of the feed's rows."""

    top: Ids  # (images, up to 5), likeliest class first
    confidence: NDArray[np.float32]  # the probability of the likeliest class
    losses: NDArray[np.float32]  # cross-entropy
    labels: Ids

    @property
    def own(self) -> NDArray[np.float32]:
        """The probability of the given label."""
        return np.exp(-self.losses)

    @property
    def hits(self) -> NDArray[np.bool_]:
        return self.top[:, 0] == self.labels

    @property
    def top1(self) -> float:
        return float(self.hits.mean())

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))

    def score(self, balanced: bool) -> tuple[float, float]:
        """Accuracy, then minus the loss. `balanced` counts each class alike, not each image."""
        weights = 1 / np.bincount(self.labels)[self.labels] if balanced else None
        hits, loss = (np.average(each, weights=weights) for each in (self.hits, self.losses))
        return round(float(hits), 12), -float(loss)  # rounded, so that equal scores tie


def predict(
    model: nn.Module,
    feed: Feed,
    layout: torch.memory_format = torch.contiguous_format,
    batch_size: int | None = None,
) -> Answers:
    model.eval()
    with exact_products():
        return answers_of(lambda inputs: model(laid_out(inputs, layout)), feed, batch_size)


@torch.no_grad()
def answers_of(
    run: Callable[[Tensor], Tensor | np.ndarray], feed: Feed, batch_size: int | None = None
) -> Answers:
    """`run` is anything that turns a batch of inputs into logits, such as an ONNX session.

    Without a `batch_size` it looks at the feed first, which reads a streamed one's windows.
    """
    positions, batches = [], []
    for where, (inputs, labels) in feed.plain(batch_size or batch_size_for(sample(feed))):
        logits = torch.as_tensor(run(inputs), device=labels.device).float()
        # Stable, so that ties go to the first class, as with argmax.
        top = logits.argsort(dim=1, descending=True, stable=True)[:, :KEPT_CLASSES].clone()
        logs = logits.log_softmax(1)
        losses = functional.nll_loss(logs, labels, reduction="none")
        positions.append(where)
        batches.append((top, logs.amax(1).exp(), losses, labels))
    order = np.argsort(np.concatenate(positions))
    columns = [torch.cat(column).cpu().numpy()[order] for column in zip(*batches, strict=True)]
    return Answers(top=columns[0], confidence=columns[1], losses=columns[2], labels=columns[3])


def laid_out(inputs: Tensor, layout: torch.memory_format) -> Tensor:
    return inputs.contiguous(memory_format=layout) if inputs.ndim == 4 else inputs


def batch_size_for(example: Tensor) -> int:
    """How many inputs to run at once without gradients, so that no size runs out of memory."""
    if example.ndim != 4 or example.shape[1] != 3:
        return VECTORS_PER_BATCH
    return max(PIXELS_PER_BATCH * (16 if example.is_cuda else 1) // example[0, 0].numel(), 1)
