"""A budget of latency beside one of multiply-adds that comes out equally fast.

    python benchmarks/pruning/latency.py IMAGENET_SAMPLE_FOLDER

Both results are timed afresh, in ONNX Runtime on one thread.
"""

import argparse
from pathlib import Path

import cases
import timm
import torch
from run import timed, top1
from table import markdown
from torch import nn

from ace_ray.measuring import count_macs
from ace_ray.measuring.relative import RelativeTimer
from ace_ray.pruning import rank, remove

MODELS = ["mobilenetv2_100.ra_in1k", "resnet18.a1_in1k"]
HEADER = ("Model", "Budget", "Latency kept", "Multiply-adds kept", "Top-1", "Seconds to remove")


def compare(name: str, data: cases.Data, macs: float) -> list[tuple[str, ...]]:
    model = timm.create_model(name, pretrained=True).eval()
    batches, example = data.calibration, data.calibration[0][0]
    ranking = rank(model, example, criterion="ace-do", gather=lambda count: count(model, batches))
    rows = [(name, "none", "1", "1", f"{top1(model, data.test):.1f}", "")]

    def latency(pruned: nn.Module) -> float:
        return RelativeTimer(model, example, {})(pruned)

    def meet(measure: str, share: float) -> float:
        options = {"budget": {measure: share}, "timer": RelativeTimer(model, example, {})}
        pruned, seconds = timed(lambda: remove(model, ranking, batches, **options).model)
        shares = latency(pruned), count_macs(pruned, example) / count_macs(model, example)
        figures = *(f"{each:.2f}" for each in shares), f"{top1(pruned, data.test):.1f}"
        rows.append((name, f"{measure} {share:.2f}", *figures, f"{seconds:.0f}"))
        return shares[0]

    meet("latency", meet("macs", macs))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagenet_sample", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names in timm")
    parser.add_argument("--macs", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    data = cases.imagenet(options.imagenet_sample, options.seed, other_classes=False)
    rows = [row for name in options.models for row in compare(name, data, options.macs)]
    print(markdown(HEADER, rows))


if __name__ == "__main__":
    main()
