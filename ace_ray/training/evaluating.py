"""What a model answers on held-out images, in full precision, as it would once exported."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ace_ray.shards import Ids
from ace_ray.training.feeds import Feed

BATCH_SIZE = 64
KEPT_CLASSES = 5


@dataclass(frozen=True, kw_only=True)
class Answers:
    top: Ids  # (images, up to 5), likeliest class first, in the order of the feed's rows
    top1: float
    loss: float


@torch.no_grad()
def predict(
    model: nn.Module, feed: Feed, layout: torch.memory_format = torch.contiguous_format
) -> Answers:
    model.eval()
    positions, tops, truths, losses = [], [], [], []
    for where, (inputs, labels) in feed.plain(BATCH_SIZE):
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
