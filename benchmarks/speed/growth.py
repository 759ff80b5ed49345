"""Rows that measure ace-ray alone: its fixed costs, and how its costs grow."""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.speed import inputs
from benchmarks.speed.processes import ACE_RAY, measure, seconds

OBJECT_STORE_MB = 300


def _write_sweep(work: Path, source: Path, size: int, prune: dict) -> None:
    (work / "net.py").write_text(inputs.TINY_NET)
    spec = {"data": {"source": str(source), "size": size}, "models": "net.py:build", "repeats": 1}
    spec |= {"train": {"epochs": 2, "lr": 0.01}, "prune": prune, "resources": {"cpus": 1}}
    spec |= {"folds": False}
    (work / "sweep.yaml").write_text(yaml.safe_dump(spec))


def grid(data: Path, work: Path) -> None:
    """Near-empty trials. Each prunes a 16-unit layer and evaluates it: two stages, one run."""
    source = inputs.generated(work / "images", 150, 8)
    for trials in (200, 500, 2000):
        ratios = np.linspace(0.1, 0.3, trials).tolist()
        _write_sweep(work, source, 8, {"criteria": "random", "layers": "dense", "ratios": ratios})
        command = (ACE_RAY, "run", "sweep.yaml", "--home", f"runs{trials}")
        cost = measure(*command, cwd=work, watch=True)
        print(
            f"{trials} trials: {cost.seconds:.0f} s, {cost.seconds / trials:.3f} s each; "
            f"the driver {cost.own_cpu_seconds:.0f} CPU s and {cost.own_peak_mb:.0f} MB, "
            f"all {cost.peak_mb:.0f} MB; run again {measure(*command, cwd=work).seconds:.1f} s"
        )


def streaming(data: Path, work: Path) -> None:
    """Calibration images grow with the rest, at 5%."""
    for count in (2000, 20000):
        source = inputs.generated(work / f"images{count}", count, 256)
        _write_sweep(work, source, 256, {"criteria": ["ace", "ace-do"], "layers": "dense"})
        small = {"ACE_RAY_OBJECT_STORE_MB": str(OBJECT_STORE_MB)}
        cost = measure(ACE_RAY, "run", "sweep.yaml", cwd=work, watch=True, **small)
        top1 = pd.read_csv(work / "runs/sweep/results.csv").top1[0]
        print(
            f"{count} images, {count * 256 * 256 * 3 / 1e6:.0f} MB decoded: {cost.seconds:.0f} s, "
            f"peak {cost.peak_mb:.0f} MB, top-1 {top1:.3f}"
        )
        shutil.rmtree(work / "runs")


def commands(data: Path, work: Path) -> None:
    def show(label: str, *arguments: object, status: int = 0, times: int = 3) -> None:
        costs = [measure(ACE_RAY, *arguments, cwd=work, status=status) for _ in range(times)]
        print(f"{label}: {np.median([cost.seconds for cost in costs]):.2f} s")

    show("--help", "--help")
    show("an error in a spec", "run", "demo", "train.epoch=1", status=2)
    show("the demo", "run", "demo", times=1)
    show("the demo again", "run", "demo")
    show("plan", "plan", "demo")
    show("export", "export", "demo", "--out", "model.onnx", times=1)
    photos = sorted((data / "cifar10" / "test").glob("*/*.jpg"))
    for count in (1, 1000, 10000):
        show(f"predict, {count} images", "predict", "model.onnx", *photos[:count], times=1)
    for blocks, methods in ((14, 4), (1000, 40)):
        scores = np.random.default_rng(0).random((blocks, methods))
        pd.DataFrame(scores).add_prefix("method ").to_csv(work / "scores.csv", index_label="block")
        show(f"compare, {blocks} x {methods}", "compare", "scores.csv", times=1)


def prune(data: Path, work: Path) -> None:
    """`ace_ray.prune` with its defaults (ace-do with a refit, on every layer), then `export`."""
    import torch

    import ace_ray
    import models
    from ace_ray.shipping import Card, export

    for name, size, count in (
        ("vgg_mini", 32, 256),
        ("vgg_mini", 32, 2560),
        ("resnet18", 160, 256),
        ("resnet50", 224, 256),
    ):
        model = models.build(name, 10, size)
        batches = [(torch.randn(64, 3, size, size), torch.randint(10, (64,)))] * (count // 64)
        pruning = seconds(partial(ace_ray.prune, model, batches, ratio=0.5))
        card = Card(list("0123456789"), size, size, mean=[0] * 3, std=[1] * 3)
        exporting = seconds(partial(export, model, card, work / "model.onnx"))
        print(
            f"{name} at {size} px, {count} images: prune {pruning:.1f} s, export {exporting:.1f} s"
        )


def report(data: Path, work: Path) -> None:
    print(measure(sys.executable, Path(__file__).parents[1] / "report_speed.py", cwd=work).output)
