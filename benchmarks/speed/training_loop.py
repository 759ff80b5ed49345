"""The engine's training loop beside a plain DataLoader loop, on a GPU if there is one.

It needs torch, torchvision and safetensors alone: `python -m benchmarks.speed.training_loop`.
"""

import argparse
import os
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import models
from ace_ray.training import ImageFeed, Recipe, Split, Viewer, fit, predict

SIZE = 32


class Pictures(Dataset):
    def __init__(self, pixels: np.ndarray, labels: np.ndarray, viewer: Viewer) -> None:
        self.pixels, self.labels = pixels, labels
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(SIZE, SIZE // 8, padding_mode="reflect"),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(viewer.mean, viewer.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), self.labels[row]


def generated(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten tints under heavy noise."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 10, count)
    tints = np.random.default_rng(0).integers(0, 60, (10, 1, 1, 3), np.uint8)
    return random.integers(0, 196, (count, SIZE, SIZE, 3), np.uint8) + tints[labels], labels


def plain_loop(model: torch.nn.Module, data: Dataset, epochs: int, device: str) -> None:
    workers = min(os.cpu_count() or 1, 8) if device == "cuda" else 0
    keep = {"pin_memory": True, "persistent_workers": True} if workers else {}
    loader = DataLoader(data, 64, shuffle=True, drop_last=True, num_workers=workers, **keep)
    optimizer = torch.optim.Adam(model.train().parameters(), lr=1e-3)
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            logits = model(images.to(device, non_blocking=True))
            torch.nn.functional.cross_entropy(
                logits, labels.to(device, non_blocking=True)
            ).backward()
            optimizer.step()


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["vgg_mini", "resnet18", "mobilenet_v2"])
    parser.add_argument("--images", type=int, default=50_000 if device == "cuda" else 2_048)
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args()
    viewer, data = Viewer(size=SIZE, augment="flip-crop"), generated(given.images, 1)
    val = ImageFeed(Split.of(*generated(256, 2), device), viewer)

    def ours(model: torch.nn.Module, count: int, epochs: int) -> None:
        train = Split.of(data[0][:count], data[1][:count], device)
        fit(model, ImageFeed(train, viewer), val, Recipe(epochs=epochs))

    def plain(model: torch.nn.Module, count: int, epochs: int) -> None:
        plain_loop(model, Pictures(data[0][:count], data[1][:count], viewer), epochs, device)

    print(f"On {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}:")
    for name in given.models:
        seconds, scores = [], []
        for loop in (plain, ours):
            loop(models.build(name, 10, SIZE).to(device), 128, 1)  # warm-up
            torch.manual_seed(0)
            model, began = models.build(name, 10, SIZE).to(device), time.perf_counter()
            loop(model, given.images, given.epochs)
            scores.append(predict(model, val).top1)  # which also waits for the GPU
            seconds.append(time.perf_counter() - began)
        print(
            f"{name}: plain {seconds[0]:.1f} s ({scores[0]:.1%}), engine {seconds[1]:.1f} s "
            f"({scores[1]:.1%}): {seconds[0] / seconds[1]:.2f}x"
        )


if __name__ == "__main__":
    main()
