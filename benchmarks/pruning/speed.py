"""The CPU seconds that `ace_ray.prune` takes on one thread, with random weights and images.

python benchmarks/pruning/speed.py [MODEL ...]
"""

import sys
import time

import torch
from torchvision.models import get_model

from ace_ray import prune

CASES = {"resnet34": (32, 64, 0.4), "resnet18": (256, 160, 0.5), "resnet50": (256, 224, 0.5)}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or CASES:
        torch.manual_seed(0)
        count, size, ratio = CASES[name]
        model, images = get_model(name, num_classes=10), torch.randn(count, 3, size, size)
        start = time.process_time()
        prune(model, [(batch, None) for batch in images.split(64)], ratio=ratio)
        seconds = time.process_time() - start
        print(f"{name}, {count} images of {size} px, {ratio:.0%}: {seconds:.1f} s", flush=True)
