"""Turns the few units left in a dense layer towards what the next layer needs of it.

Least squares can only recombine the units that remain. When a thousand become twenty, most of what
is lost is in directions that none of the twenty looks in. Here their weights take a few L-BFGS
steps on the error that least squares would leave in the next layer (variable projection).
"""

import torch
from torch import Tensor
from torch.nn import functional

ROUNDS, STEPS = 8, 5
IMAGES_PER_UNIT = 16
MOST_WORK = 2**33
"""Multiply-adds of the layer over all images. Each step costs about twice that."""


def worth_turning(weight: Tensor, images: int) -> bool:
    return images >= IMAGES_PER_UNIT * len(weight) and images * weight.numel() <= MOST_WORK


def turn(weight: Tensor, bias: Tensor, inputs: Tensor, wanted: Tensor) -> None:
    """Updates a layer so that a linear map of its ReLU's output comes closer to `wanted`.

    A fifth of the images are held out, and say when to stop.
    """
    start = functional.linear(inputs, weight.float(), bias.float())
    centre, wanted = inputs.mean(0), wanted - wanted.mean(0)
    inputs = inputs - centre
    # In these units a step of 1 moves the layer's output by about its own spread.
    spread, length = start.std(), inputs.square().sum(1).mean().sqrt()
    if not (spread > 0 and length > 0 and wanted.any()):
        return
    change, shift = (torch.zeros_like(each.float(), requires_grad=True) for each in (weight, bias))
    split = len(inputs) * 4 // 5

    def error(rows: slice) -> Tensor:
        units = (start + spread * functional.linear(inputs, change / length, shift)).relu()
        units = units - units[:split].mean(0)
        seen = units[:split].detach().double()
        products = seen.T @ seen
        products.diagonal().add_(1e-4 * products.diagonal().mean() + 1e-12)
        mixture = torch.linalg.solve(products, seen.T @ wanted[:split].double()).float()
        return (units[rows] @ mixture - wanted[rows]).square().mean() / wanted.var()

    def descend() -> Tensor:
        optimizer.zero_grad()
        loss = error(slice(split))
        loss.backward()
        return loss.detach()

    optimizer = torch.optim.LBFGS(
        [change, shift], max_iter=STEPS, history_size=10, line_search_fn="strong_wolfe"
    )
    least, best = error(slice(split, None)), (change.clone(), shift.clone())
    for _ in range(ROUNDS):
        optimizer.step(descend)
        if not (left := error(slice(split, None))) < least:
            break
        least, best = left, (change.clone(), shift.clone())
    weight.add_(spread * best[0] / length)
    bias.add_(spread * (best[1] - best[0] @ centre / length))
