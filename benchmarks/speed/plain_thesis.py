"""The baseline of the thesis's grid: prune, fine-tune and evaluate each cell on whole images.

Usage: FOLDER EPOCHS RATIO...  It prints the seconds and test accuracy of training the head, then
of each cell. Units go by magnitude, the cheapest criterion.
"""

import copy
import json
import sys
import time
from pathlib import Path

import torch
import torch_pruning
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import models
from benchmarks.speed.plain_sweep import NORMALISE, accuracy

AUGMENT = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
PLAIN = [transforms.Resize(256), transforms.CenterCrop(224)]


def loader(folder: Path, batch_size: int, training: bool = False) -> DataLoader:
    steps = [*(AUGMENT if training else PLAIN), transforms.ToTensor(), NORMALISE]
    return DataLoader(ImageFolder(folder, transforms.Compose(steps)), batch_size, shuffle=training)


def tuned(model: torch.nn.Module, folder: Path, epochs: int, batch_size: int) -> float:
    model.features.requires_grad_(False)
    optimizer = torch.optim.SGD(model.classifier.parameters(), lr=1e-3, momentum=0.9)
    best, best_state = -1.0, {}
    for _ in range(epochs):
        model.train()
        for images, labels in loader(folder / "train", batch_size, training=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        if (score := accuracy(model, loader(folder / "val", 32))) > best:
            best, best_state = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return accuracy(model, loader(folder / "test", 32))


def pruned(model: torch.nn.Module, ratio: float) -> torch.nn.Module:
    model = copy.deepcopy(model)
    for layer, reader in ((0, 3), (3, 6)):
        norms = model.classifier[layer].weight.abs().sum(1)
        gone = norms.argsort()[: int(len(norms) * ratio)].tolist()
        torch_pruning.prune_linear_out_channels(model.classifier[layer], gone)
        torch_pruning.prune_linear_in_channels(model.classifier[reader], gone)
    return model


if __name__ == "__main__":
    folder, epochs = Path(sys.argv[1]), int(sys.argv[2])
    torch.manual_seed(0)
    base = models.build("vgg16", len(ImageFolder(folder / "train").classes), pretrained=True)
    rows = []
    for ratio in [0, *map(float, sys.argv[3:])]:
        began = time.perf_counter()
        top1 = tuned(pruned(base, ratio) if ratio else base, folder, epochs, 32 if ratio else 64)
        rows.append({"ratio": ratio, "seconds": time.perf_counter() - began, "top1": top1})
    print(json.dumps(rows))
