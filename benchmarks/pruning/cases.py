"""The models and images of the pruning benchmark. A seed draws the calibration images."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torchvision import datasets, transforms
from torchvision.models import resnet18

import models
from ace_ray.training import Feed, ImageFeed, Recipe, Split, Viewer, fit
from ace_ray.training.feeds import Batches

EPOCHS = {"vgg_mini": 5, "fibernet": 5, "mobilenet_v2": 6}
CALIBRATION = 2500
TUNING = 10_000
TRAIN = 40_000
"""Of CIFAR-10's training images. The other 10,000 are for validation and calibration."""


@dataclass(frozen=True, kw_only=True)
class Data:
    calibration: list[tuple[Tensor, Tensor]]
    test: Feed
    train: Feed
    tuning: Feed
    val: Feed


@cache
def _read(folder: Path, size: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    crop = transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size), np.asarray])
    images = datasets.ImageFolder(folder, crop)
    return np.stack([image for image, _ in images]), np.array(images.targets), images.classes


def _feed(pixels: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> Feed:
    viewer = Viewer(size=pixels.shape[1], augment="flip-crop")
    return ImageFeed(Split.of(pixels[rows], labels[rows]), viewer)


def cifar(folder: Path, seed: int) -> Data:
    pixels, labels, _ = _read(folder / "train", 32)
    test_pixels, test_labels, _ = _read(folder / "test", 32)
    train, val, spare = np.split(
        np.random.default_rng(0).permutation(len(labels)), [TRAIN, TRAIN + 1000]
    )
    calibration = np.random.default_rng(seed).choice(spare, CALIBRATION, replace=False)
    return Data(
        calibration=list(Batches(_feed(pixels, labels, calibration))),
        test=_feed(test_pixels, test_labels, np.arange(len(test_labels))),
        train=_feed(pixels, labels, train),
        tuning=_feed(pixels, labels, train[:TUNING]),
        val=_feed(pixels, labels, val),
    )


def imagenet(folder: Path, seed: int, *, other_classes: bool) -> Data:
    """Half of the photos calibrate and the rest test. Folders are `<output index>-<synset>`."""
    pixels, folders, names = _read(folder, 160)
    labels = np.array([int(name.split("-")[0]) for name in names])[folders]
    random = np.random.default_rng(seed)
    key = random.permutation(len(names))[folders] if other_classes else random.random(len(labels))
    calibration, test = (
        random.permutation(half) for half in np.array_split(key.argsort(kind="stable"), 2)
    )
    train, val = np.split(calibration, [len(calibration) * 4 // 5])
    return Data(
        calibration=list(Batches(_feed(pixels, labels, calibration))),
        test=_feed(pixels, labels, test),
        train=_feed(pixels, labels, train),
        tuning=_feed(pixels, labels, train),
        val=_feed(pixels, labels, val),
    )


def trained_on_cifar(name: str, data: Data, cache_folder: Path) -> nn.Module:
    torch.manual_seed(0)
    model = models.build(name, num_classes=10, image_size=32)
    file = cache_folder / f"{name}.safetensors"
    if not file.exists():
        recipe = Recipe(
            epochs=EPOCHS[name], optimizer="adamw", lr=2e-3, weight_decay=0.05, schedule="one-cycle"
        )
        fit(model, data.train, data.val, recipe)
        cache_folder.mkdir(parents=True, exist_ok=True)
        save_file({key: value.contiguous() for key, value in model.state_dict().items()}, file)
    model.load_state_dict(load_file(file))
    return model.eval()


def pretrained_resnet() -> nn.Module:
    model = resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()
