"""Rows that run ace-ray and its baseline one after the other, each from nothing."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.speed import inputs
from benchmarks.speed.processes import ACE_RAY, measure, seconds

CHECKOUT = str(Path(__file__).parents[2])
THESIS_EPOCHS, THESIS_VIEWS = 10, 4
TIMED_RATIOS = (0.3, 0.8)  # their mean is that of the grid


def sweep_32(data: Path, work: Path) -> None:
    folder = inputs.split(data / "cifar10", work / "images", 2000, shutil.copyfile)
    names = ["efficientnet_b0", "resnet18", "mobilenet_v2", "shufflenet_v2_x1_0"]
    _sweep(folder, 32, 4, 1, names, work)


def sweep_200(data: Path, work: Path) -> None:
    folder = inputs.split(data / "ants-bees", work / "images", 200, inputs.as_camera_photo)
    names = ["resnet18", "squeezenet1_0", "shufflenet_v2_x1_0", "mobilenet_v3_small"]
    _sweep(folder, 200, 5, 1, names, work)


def _sweep(
    folder: Path, size: int, epochs: int, repeats: int, names: list[str], work: Path
) -> None:
    spec = {"data": {"source": str(folder), "size": size}, "repeats": repeats, "models": names}
    spec |= {"train": {"epochs": epochs}, "folds": False}  # the script's trainings, and no more
    (work / "sweep.yaml").write_text(yaml.safe_dump(spec))
    script = Path(__file__).with_name("plain_sweep.py")
    plain = measure(sys.executable, script, folder, size, epochs, repeats, *names, cwd=work)
    ours = measure(ACE_RAY, "run", "sweep.yaml", cwd=work)
    print(f"script {plain.seconds:.0f} s, ace-ray {ours.seconds:.0f} s")
    print(f"speed-up {plain.seconds / ours.seconds:.2f}x; test top-1:")
    tables = {"script": work / "plain.csv", "ace-ray": work / "runs/sweep/results.csv"}
    scores = {side: pd.read_csv(path).groupby("model").top1.mean() for side, path in tables.items()}
    table = pd.DataFrame(scores)
    gaps = table["ace-ray"] - table["script"]
    print(f"{table.round(3)}\nmean gain {gaps.mean():+.3f}, standard error {gaps.sem():.3f}")


def thesis(data: Path, work: Path) -> None:
    """The baseline's time is that of the head's training plus 30 times the mean of its cells."""
    folder = inputs.split(data / "ants-bees", work / "images", 200, shutil.copyfile)
    command = ["-m", "benchmarks.speed.plain_thesis", folder, THESIS_EPOCHS, *TIMED_RATIOS]
    output = measure(sys.executable, *command, cwd=work, PYTHONPATH=CHECKOUT).output
    base, *cells = json.loads(output.splitlines()[-1])
    estimate = base["seconds"] + 30 * sum(cell["seconds"] for cell in cells) / len(cells)
    print(f"loop {estimate:.0f} s, from\n{pd.DataFrame([base, *cells]).round(3)}")
    scores = {}
    for views in (THESIS_VIEWS, THESIS_EPOCHS):  # a new view in each epoch is full augmentation
        ours = measure(
            *(ACE_RAY, "run", "ace-thesis", f"data.source={folder}", f"train.views={views}"),
            *(f"train.epochs={THESIS_EPOCHS}", f"prune.finetune.epochs={THESIS_EPOCHS}"),
            cwd=work,
        )
        print(f"ace-ray with {views} views {ours.seconds:.0f} s: {estimate / ours.seconds:.1f}x")
        results = pd.read_csv(work / "runs/ace-thesis/results.csv")
        scores[f"{views} views"] = results.set_index(["criterion", "ratio"]).top1.sort_index()
        shutil.rmtree(work / "runs")
    table = pd.DataFrame(scores)
    print(f"test top-1:\n{table.round(3)}\nmean:\n{table.mean().round(4)}")


def ace(data: Path, work: Path) -> None:
    """In one process, on decoded photos. The scores' time includes tracing the model."""
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.models import VGG16_Weights

    import models
    from ace_ray.pruning import rank

    photos = ImageFolder(data / "ants-bees" / "train", VGG16_Weights.DEFAULT.transforms())
    batches = list(torch.utils.data.DataLoader(photos, batch_size=16))
    model, example = models.build("vgg16", 1000, pretrained=True).eval(), batches[0][0]
    with torch.no_grad():
        model(example)
        forward = seconds(lambda: [model(images) for images, _ in batches])
    for layers in ("dense", "all"):
        options = {"layers": layers, "gather": lambda collector: collector(model, batches)}
        scoring = seconds(partial(rank, model, example, criterion="ace", **options))
        print(
            f"{len(photos)} images: forward {forward:.1f} s, "
            f"ACE of {layers} layers {scoring:.1f} s: {scoring / forward:.2f}x"
        )
