"""Ridge regression whose strength is chosen on held-out rows."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from ace_ray.pruning.algebra import gram

RIDGES = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
"""As shares of the inputs' mean square."""
JUDGED = 64
"""The most targets on which ridges are compared."""
MOST_STEPS = 20
_START = RIDGES.index(0.1)


def regress(inputs: Tensor, targets: Tensor, held_out: int) -> Tensor:
    """The matrix B with `inputs @ B` nearest to `targets`, over the last two axes.

    The last `held_out` rows choose the ridge, and then join the fit.
    """
    count, width = inputs.shape[-2:]
    split = count - held_out
    scale = inputs.norm(dim=(-2, -1)).square()[..., None] / (count * width) + 1e-20
    solve = (_primal if count >= width else _dual)(inputs, targets, split, scale)

    some = slice(None, None, -(-targets.shape[-1] // JUDGED))

    @cache
    def error(index: int) -> float:
        predicted = inputs[..., split:, :] @ solve(split, RIDGES[index], some)
        return float((predicted - targets[..., split:, some]).square().sum())

    best = _START
    for step in (-1, 1) if held_out else ():
        while 0 <= best + step < len(RIDGES) and error(best + step) < error(best):
            best += step
    return solve(count, RIDGES[best], slice(None))


def regress_masked(inputs: Tensor, targets: Tensor, held_out: int, free: Tensor) -> Tensor:
    """As `regress`, with B zero except where it is `free`.

    Each column then has its own system. Conjugate gradients solves them all at once, and stops,
    in place of a ridge, when the held-out rows no longer gain.
    """
    x, x_check = inputs.tensor_split([inputs.shape[-2] - held_out], dim=-2)
    left, left_check = targets.tensor_split([x.shape[-2]], dim=-2)

    def squares(matrix: Tensor) -> Tensor:
        return matrix.square().sum(-2, keepdim=True) + 1e-30

    direction = gradient = (x.mT @ left) * free
    solution = torch.zeros_like(gradient)
    for _ in range(MOST_STEPS):
        step = direction * (squares(gradient) / squares(x @ direction))
        check = left_check - x_check @ step
        if check.norm() >= left_check.norm():
            break
        solution, left, left_check = solution + step, left - x @ step, check
        previous, gradient = gradient, (x.mT @ left) * free
        direction = gradient + direction * (squares(gradient) / squares(previous))
    return solution


Solver = Callable[[int, float, slice], Tensor]
"""Fits that many leading rows, with that ridge, to those targets."""


def _primal(inputs: Tensor, targets: Tensor, split: int, scale: Tensor) -> Solver:
    def sums(rows: slice) -> tuple[Tensor, Tensor]:
        x = inputs[..., rows, :]
        return gram(x), x.mT @ targets[..., rows, :]

    head, tail = sums(slice(split)), sums(slice(split, None))

    def solve(count: int, ridge: float, which: slice) -> Tensor:
        products, right = head if count == split else (head[0] + tail[0], head[1] + tail[1])
        return _solve(products, right[..., which], ridge * count * scale)

    return solve


def _dual(inputs: Tensor, targets: Tensor, split: int, scale: Tensor) -> Solver:
    """The same fit through a matrix of rows by rows, when there are fewer rows than inputs."""
    kernel = gram(inputs.mT)

    def solve(count: int, ridge: float, which: slice) -> Tensor:
        right = targets[..., :count, which]
        mixture = _solve(kernel[..., :count, :count], right, ridge * count * scale)
        return inputs[..., :count, :].mT @ mixture

    return solve


def _solve(products: Tensor, right: Tensor, ridge: Tensor) -> Tensor:
    matrix = products.clone().mT  # symmetric, and LAPACK's order saves a transposing copy
    matrix.diagonal(0, -2, -1).add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed.any():  # The ridge was lost in the rounding of the products.
        return _solve(products, right, ridge * 10)
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)
