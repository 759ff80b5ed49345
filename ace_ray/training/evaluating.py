"""What a model answers on held-out images, in full precision, as it would once exported."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ace_ray.shards import Ids
from ace_ray.training.fast.products import exact_products
from ace_ray.training.feeds import Feed, sample

PIXELS_PER_BATCH = 1 << 18  # few enough for a CPU's cache; a GPU takes 16 times as many
VECTORS_PER_BATCH = 256
KEPT_CLASSES = 5


@dataclass(frozen=True, kw_only=True)
class Answers:
    top: Ids  # (images, up to 5), likeliest class first, in the order of the feed's rows
    top1: float
    loss: float


@torch.no_grad()
def predict(
    model: nn.Module,
    feed: Feed,
    layout: torch.memory_format = torch.contiguous_format,
    batch_size: int | None = None,
) -> Answers:
    """Without a `batch_size` it looks at the feed first, which reads a streamed one's windows."""
    model.eval()
    positions, tops, truths, losses = [], [], [], []
    for where, (inputs, labels) in feed.plain(batch_size or batch_size_for(sample(feed))):
        with exact_products():
            logits = model(laid_out(inputs, layout))
        positions.append(where)
        truths.append(labels)
        # Stable, so that ties go to the first class, as with argmax.
        tops.append(logits.argsort(dim=1, descending=True, stable=True)[:, :KEPT_CLASSES].clone())
        losses.append(functional.cross_entropy(logits, labels, reduction="sum"))
    top = torch.cat(tops)
    return Answers(
        top=top.cpu().numpy()[np.argsort(np.concatenate(positions))],
        top1=int((top[:, 0] == torch.cat(truths)).sum()) / len(feed),
        loss=float(torch.stack(losses).sum()) / len(feed),
    )


def laid_out(inputs: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    return inputs.contiguous(memory_format=layout) if inputs.ndim == 4 else inputs


def batch_size_for(example: torch.Tensor) -> int:
    """How many inputs to run at once without gradients, so that no size runs out of memory."""
    if example.ndim != 4 or example.shape[1] != 3:
        return VECTORS_PER_BATCH
    return max(PIXELS_PER_BATCH * (16 if example.is_cuda else 1) // example[0, 0].numel(), 1)
