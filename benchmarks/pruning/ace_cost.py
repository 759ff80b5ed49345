"""What ACE scores for VGG-16's dense layers cost, in forward passes over the same photos.

python benchmarks/pruning/ace_cost.py IMAGE_FOLDER
"""

import argparse
from pathlib import Path

import torch
from run import timed
from torch.utils.data import DataLoader, Subset
from torchvision import datasets
from torchvision.models import VGG16_Weights

import models
from ace_ray.pruning import find_targets, rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="photos in class folders")
    parser.add_argument("--images", type=int, default=64)
    options = parser.parse_args()
    torch.set_num_threads(1)
    photos = datasets.ImageFolder(options.folder, VGG16_Weights.DEFAULT.transforms())
    batches = list(DataLoader(Subset(photos, range(options.images)), batch_size=16))
    model = models.build("vgg16", num_classes=1000, pretrained=True).eval()
    example, passes = batches[0][0], []

    def gather(collector):
        passes.append(collector)
        return collector(model, batches)

    _, tracing = timed(lambda: find_targets(model, example, "dense"))
    with torch.no_grad():
        _, forward = timed(lambda: [model(images) for images, _ in batches])
    _, scoring = timed(lambda: rank(model, example, criterion="ace", layers="dense", gather=gather))
    print(f"forward {forward:.1f} s, ACE {scoring:.1f} s, of which tracing {tracing:.1f} s")
    print(f"{len(passes)} pass, {(scoring - tracing) / forward:.2f} forward passes after tracing")


if __name__ == "__main__":
    main()
