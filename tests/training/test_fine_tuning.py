"""What fine-tuning a pretrained network leans on: depthwise gradients, held layers and crops."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from timm.layers import BatchNormAct2d, Linear, SqueezeExcite
from torch import nn
from torch.nn import functional

from ace_ray.training import Recipe, Viewer, fit, frozen
from ace_ray.training.fast import speedups
from ace_ray.training.fast.depthwise import QuickDepthwise
from tests.training.test_training import colours, same_weights


@pytest.mark.parametrize("seed", range(30))
def test_depthwise_gradients_are_torchs(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    ranges = (1, 9), (1, 4), (0, 4), (8, 14)
    kernel, stride, padding, size = (random.integers(*each, 2).tolist() for each in ranges)
    conv = nn.Conv2d(6, 6, kernel, stride, padding, groups=6, bias=random.random() < 0.5)
    block = nn.Sequential(conv, SqueezeExcite(6), nn.AdaptiveAvgPool2d(1))
    maps = torch.randn(3, 6, *size).contiguous(memory_format=torch.channels_last).requires_grad_()

    def gradients(mode, mixed=False):
        with mode, torch.autocast("cpu", enabled=mixed):
            steered = "Conv" not in conv(maps).grad_fn.name()
            output = block(maps) + conv(maps).sin()
        assert steered == isinstance(mode, QuickDepthwise)
        return output, *torch.autograd.grad(output.sum(), [maps, *conv.parameters()])

    expected = gradients(nullcontext())
    torch.testing.assert_close(gradients(QuickDepthwise()), expected, atol=1e-4, rtol=1e-4)
    for rounded, exact in zip(gradients(QuickDepthwise(), mixed=True), expected, strict=True):
        assert (rounded - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"groups": 1}, torch.bfloat16),
        ({"groups": 6}, torch.bfloat16),
        ({"groups": 2}, torch.float32),
        ({"groups": 6, "dilation": 2}, torch.float32),
    ],
)
def test_a_cpu_takes_bfloat16_where_every_convolution_is_quick_in_it(options, dtype, monkeypatch):
    monkeypatch.setattr(speedups, "_cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    model = nn.Sequential(nn.Conv2d(3, 6, 1), nn.Conv2d(6, 6, 3, **options), nn.Flatten())
    with speedups.sped_up(model, torch.randn(2, 3, 8, 8), "auto") as fast:
        assert fast.dtype == dtype


class Backwards(nn.Module):
    """Of timm's layers, which it declares in another order than it runs them."""

    def __init__(self):
        super().__init__()
        self.head = Linear(3, 3)
        blocks = (nn.Sequential(nn.Conv2d(3, 3, 3, 1, 1), BatchNormAct2d(3)) for _ in range(4))
        self.blocks = nn.ModuleList(blocks)

    def forward(self, maps):
        for block in reversed(self.blocks):
            maps = block(maps)
        return self.head(maps.mean((2, 3)))


@pytest.mark.parametrize(("share", "held"), [(0, 0), (0.25, 1), (0.6, 2), (0.99, 3), (None, 4)])
def test_the_layers_that_run_first_are_held_with_their_statistics(share, held):
    torch.manual_seed(0)
    model = Backwards()
    before = copy.deepcopy(model)
    with frozen.holding_trunk(model) if share is None else nullcontext():
        fit(model, colours(48, 0), colours(12, 1), Recipe(epochs=1, frozen_share=share or 0))
    still = [same_weights(*pair) for pair in zip(model.blocks, before.blocks, strict=True)]
    assert still == [False] * (4 - held) + [True] * held
    assert not same_weights(model.head, before.head)
    assert all(param.requires_grad for param in model.parameters())


@pytest.mark.parametrize("held", [False, True])
def test_frozen_norms_keep_their_statistics_and_still_learn(held):
    torch.manual_seed(0)
    model = Backwards()
    fit(model, colours(48, 0), colours(12, 1), Recipe(epochs=1, frozen_norms=held))
    norms = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    assert [bool((norm.running_var == 1).all()) for norm in norms] == [held] * 4
    assert all(norm.bias.any() for norm in norms)


def views_of_a_ruler(augment, side, size, draws):
    """Red says how far down the stored image a pixel was, and green how far across, from 0 to 1."""
    steps = ((torch.arange(side) + 0.5) / side * 255).round()
    image = torch.stack(torch.broadcast_tensors(steps[:, None], steps, steps), 2).byte()
    viewer = Viewer(size=size, mean=(0,) * 3, std=(1,) * 3, augment=augment)
    return viewer(image.expand(len(draws), -1, -1, -1), draws)


@pytest.mark.parametrize(
    ("augment", "least", "flipped"),
    [("resized-crop", 0.08, 0.5), ("flip-zoom", 0.65, 0.5), ("zoom", 0.7, 0)],
)
def test_a_draw_gives_the_same_view_at_any_size(augment, least, flipped):
    draws = torch.rand(200, 5, generator=torch.Generator().manual_seed(0))
    small, large = (
        views_of_a_ruler(augment, 24, 16, draws),
        views_of_a_ruler(augment, 64, 64, draws),
    )
    assert (functional.avg_pool2d(large, 4) - small).abs().max() < 0.02
    height, width = (large[:, :2, -1, -1] - large[:, :2, 0, 0]).T * 64 / 63
    areas = height * width.abs()
    assert areas.min() == pytest.approx(least, abs=0.03) and areas.max() > 0.95
    assert (width < 0).float().mean() == pytest.approx(flipped, rel=0.2)
