"""The thesis's baseline: small weights are set to zero, and the model keeps its size."""

import math

import numpy as np
import torch
from torch import nn

from ace_ray.unwrapping import copy_of


def mask_weights(model: nn.Module, shares: dict[str, float]) -> tuple[nn.Module, float]:
    """A copy with that share of each layer's weights zeroed, and the share of them all."""
    model, zeroed, total = copy_of(model), 0, 0
    for name, share in shares.items():
        weight = model.get_parameter(f"{name}.weight").detach()
        count = math.floor(weight.numel() * share + 1e-9)
        if count:
            sizes = weight.abs().flatten()
            # Ten times as fast as torch's kthvalue.
            exact = sizes.to("cpu", torch.promote_types(sizes.dtype, torch.float32)).numpy()
            limit = float(np.partition(exact, count - 1)[count - 1])
            gone = sizes < limit
            gone[(sizes == limit).nonzero()[: count - int(gone.sum()), 0]] = True
            weight.masked_fill_(gone.view(weight.shape), 0)
        zeroed, total = zeroed + count, total + weight.numel()
    return model, zeroed / max(total, 1)
