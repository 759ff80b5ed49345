"""A budget of latency beside one of multiply-adds that comes out equally fast.

    python benchmarks/pruning/latency.py IMAGENET_SAMPLE_FOLDER

Both results are timed afresh, in ONNX Runtime on one thread. The divergence (Kullback-Leibler) of
the predictions from the unpruned model's tells the two apart where top-1 is too noisy to.
"""

import argparse
from pathlib import Path

import cases
import timm
import torch
from table import markdown
from torch import Tensor, nn

from ace_ray.measuring import count_macs
from ace_ray.measuring.relative import RelativeTimer
from ace_ray.pruning import rank, remove
from ace_ray.training import Feed
from ace_ray.training.feeds import Batches

MODELS = ["mobilenetv2_100.ra_in1k", "resnet18.a1_in1k"]
HEADER = ("Model", "Budget", "Latency kept", "Multiply-adds kept", "Divergence", "Top-1")


@torch.no_grad()
def log_chances(model: nn.Module, feed: Feed) -> Tensor:
    return torch.cat([model(images) for images, _ in Batches(feed, 16)]).log_softmax(1)


def compare(name: str, data: cases.Data, shares: list[float]) -> list[tuple[str, ...]]:
    model = timm.create_model(name, pretrained=True).eval()
    batches, example = data.calibration, data.calibration[0][0]
    ranking = rank(model, example, criterion="ace-do", gather=lambda count: count(model, batches))
    labels = torch.cat([labels for _, labels in Batches(data.test)])
    wanted, rows = log_chances(model, data.test), []

    def record(budget: str, latency: float, macs: float, given: Tensor) -> None:
        divergence = nn.functional.kl_div(given, wanted, reduction="batchmean", log_target=True)
        top1 = 100 * (given.argmax(1) == labels).float().mean()
        figures = (f"{each:.2f}" for each in (latency, macs, divergence))
        rows.append((name, budget, *figures, f"{top1:.1f}"))

    def meet(measure: str, share: float) -> float:
        options = {"budget": {measure: share}, "timer": RelativeTimer(model, example, {})}
        pruned = remove(model, ranking, batches, **options).model
        latency = RelativeTimer(model, example, {})(pruned)
        macs = count_macs(pruned, example) / count_macs(model, example)
        record(f"{measure} {share:.2f}", latency, macs, log_chances(pruned, data.test))
        return latency

    record("none", 1, 1, wanted)
    for share in shares:
        meet("latency", meet("macs", share))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagenet_sample", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names in timm")
    parser.add_argument("--macs", nargs="+", type=float, default=[0.5])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = cases.imagenet(options.imagenet_sample, options.seed, other_classes=False)
    rows = [row for name in options.models for row in compare(name, data, options.macs)]
    print(markdown(HEADER, rows))


if __name__ == "__main__":
    main()
