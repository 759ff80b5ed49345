"""What each of training's CPU fast paths gains alone, and what fine-tuning costs an image.

A path's gain is the time of a step without it over the time with it, all the others being on.
Times are CPU seconds on one thread, of the quickest of a few steps, so a busy machine will do.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import timm
import torch
from torch import nn
from torch.optim.adam import adam
from torchvision.transforms import v2

import models
from ace_ray.training import ImageFeed, Recipe, Split, Viewer, fit, optimizers, stepping
from ace_ray.training.fast import small_maps, speedups, wide_layers
from sweeps.environment import ALLOCATOR

STEPS = 4  # the first of which warms up
BACKBONES = [
    "mobilenetv3_small_100",
    "mobilenetv4_conv_small",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "resnet18",
]


@dataclass(frozen=True)
class _Stopwatch(ImageFeed):
    laps: list[float] = field(default_factory=list)

    def shuffled(self, *arguments: Any, **options: Any) -> Iterator[Any]:
        self.laps.append(time.process_time())
        for batch in super().shuffled(*arguments, **options):
            yield batch
            self.laps.append(time.process_time())


def step_ms(model: nn.Module, size: int, recipe: Recipe, augment: Any) -> float:
    """Milliseconds an image, with its augmentation."""
    count, random = STEPS * recipe.batch_size, np.random.default_rng(0)
    pixels, labels = random.integers(256, size=(count, size, size, 3)), np.arange(count) % 10
    viewer = Viewer(size=size, augment=augment)
    train = _Stopwatch(Split.of(pixels.astype(np.uint8), labels), viewer)
    fit(model, train, ImageFeed(Split.of(pixels[:2].astype(np.uint8), labels[:2]), viewer), recipe)
    return 1000 * np.diff(train.laps).min() / recipe.batch_size


def case(name: str) -> Callable[[], float]:
    """Our own models at 32 px or @200, timm's at 96, or VGG-16's dense layers."""
    recipe = Recipe(epochs=1, lr=1e-4)
    if name == "vgg16-head":  # on 3 x 91 x 91 inputs, about as many as its convolutions give
        layers = nn.Linear(3 * 91 * 91, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()
        head = nn.Sequential(nn.Flatten(), *layers, nn.Linear(4096, 10))
        return partial(step_ms, head, 91, replace(recipe, optimizer="sgd", batch_size=32), "none")
    if name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"), num_classes=10)
        return partial(step_ms, model, 96, replace(recipe, batch_size=32), "flip-zoom")
    if name.endswith("@200"):
        model = models.build(name.removesuffix("@200"), 10, 200)
        return partial(step_ms, model, 200, replace(recipe, batch_size=16), "flip-crop")
    return partial(step_ms, models.build(name, 10, 32), 32, recipe, "flip-crop")


def _image_by_image(viewer: Viewer, pixels: torch.Tensor, draws: Any = None) -> torch.Tensor:
    crop = v2.RandomCrop(viewer.size, viewer.size // 8, padding_mode="reflect")
    floats = v2.ToDtype(torch.float32, scale=True), v2.Normalize(viewer.mean, viewer.std)
    view = v2.Compose([crop, v2.RandomHorizontalFlip(), *floats])
    return torch.stack([view(image.permute(2, 0, 1)) for image in pixels])


def _unfused(*arguments: Any, **options: Any) -> None:
    adam(*arguments, **options | {"fused": False})


def _off(module: object, name: str, value: object) -> Callable[[], AbstractContextManager]:
    return partial(patch.object, module, name, value)


def _never(*_: object) -> bool:
    return False


def _nothing(*_: object) -> AbstractContextManager:
    return nullcontext()


MOBILE = "timm/mobilenetv4_conv_small", "timm/mobilenetv3_large_100"
PATHS = {  # how to switch each off, and the cases that it is for
    "augmentation": (_off(Viewer, "__call__", _image_by_image), ["fibernet", "vgg_mini"]),
    "fused": (_off(optimizers, "adam", _unfused), ["vgg_mini", "resnet18"]),
    "channels-last": (_off(speedups, "_repays_channels_last", _never), ["vgg_mini", MOBILE[0]]),
    "one-pixel": (_off(small_maps, "_as_product", _nothing), ["resnet18", "mobilenet_v2"]),
    "two-by-two": (_off(small_maps, "_unrolled", _nothing), ["resnet18", "mobilenet_v3_small"]),
    "relu-layout": (
        _off(speedups, "_align_gradient", lambda *_: None),
        ["fibernet", "shufflenet_v2_x1_0@200"],
    ),
    "depthwise": (_off(speedups, "_suits_depthwise", _never), [*MOBILE, "mobilenet_v2"]),
    "wide-layers": (_off(wide_layers, "_suits", _never), ["vgg16-head"]),
    "products": (_off(stepping, "quick_products", nullcontext), ["vgg16-head"]),
    "bfloat16": (
        _off(speedups, "_cpu_has_bfloat16", _never),
        ["vgg_mini", "resnet18", *MOBILE, "mobilenet_v2", "shufflenet_v2_x1_0"],
    ),
}


def gains(paths: list[str], rounds: int) -> None:
    for path in paths:
        without, names = PATHS[path]
        for name in names:
            measure, pairs = case(name), []
            for _ in range(rounds):
                with without():
                    slow = measure()
                pairs.append((slow, measure()))
            off, on = np.min(pairs, axis=0)
            print(f"{path}, {name}: {off:.2f} to {on:.2f} ms an image, {off / on:.2f}x", flush=True)


def costs(sizes: list[int], shares: list[float], batch_size: int) -> None:
    for name in BACKBONES:
        model = timm.create_model(name, num_classes=10)
        for size in sizes:
            recipes = (Recipe(epochs=1, batch_size=batch_size, frozen_share=s) for s in shares)
            times = [f"{step_ms(model, size, recipe, 'flip-zoom'):.2f}" for recipe in recipes]
            print(f"{name}, {size} px: {', '.join(times)} ms an image", flush=True)


def main() -> None:
    if not ALLOCATOR.keys() <= os.environ.keys():  # as a sweep's workers start
        os.execve(sys.executable, sys.orig_argv, ALLOCATOR | dict(os.environ))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--sizes", nargs="+", type=int, help="time fine-tuning at these instead")
    parser.add_argument("--frozen-shares", nargs="+", type=float, default=[0, 0.25, 0.5])
    parser.add_argument("--batch-size", type=int, default=32)
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.sizes:
        costs(given.sizes, given.frozen_shares, given.batch_size)
    else:
        gains(given.paths, given.rounds)


if __name__ == "__main__":
    main()
