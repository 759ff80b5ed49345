"""Rows that run ace-ray and its baseline one after the other, each from nothing."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.speed import inputs
from benchmarks.speed.processes import ACE_RAY, measure

CHECKOUT = str(Path(__file__).parents[2])
THESIS_EPOCHS, THESIS_VIEWS = 10, 4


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
    (work / "sweep.yaml").write_text(yaml.safe_dump(spec | {"train": {"epochs": epochs}}))
    script = Path(__file__).with_name("plain_sweep.py")
    plain = measure(sys.executable, script, folder, size, epochs, repeats, *names, cwd=work)
    ours = measure(ACE_RAY, "run", "sweep.yaml", cwd=work)
    print(f"script {plain.seconds:.0f} s, ace-ray {ours.seconds:.0f} s")
    print(f"speed-up {plain.seconds / ours.seconds:.2f}x; test top-1:")
    tables = {"script": work / "plain.csv", "ace-ray": work / "runs/sweep/results.csv"}
    scores = {side: pd.read_csv(path).groupby("model").top1.mean() for side, path in tables.items()}
    print(pd.DataFrame(scores).round(3))


def thesis(data: Path, work: Path) -> None:
    """The baseline's time is that of the head's training plus 30 times the mean of its cells."""
    folder = inputs.split(data / "ants-bees", work / "images", 200, shutil.copyfile)
    command = ["-m", "benchmarks.speed.plain_thesis", folder, THESIS_EPOCHS, 0.5]
    output = measure(sys.executable, *command, cwd=work, PYTHONPATH=CHECKOUT).output
    base, *cells = json.loads(output.splitlines()[-1])
    estimate = base["seconds"] + 30 * sum(cell["seconds"] for cell in cells) / len(cells)
    ours = measure(
        *(ACE_RAY, "run", "ace-thesis", f"data.source={folder}", f"train.views={THESIS_VIEWS}"),
        *(f"train.epochs={THESIS_EPOCHS}", f"prune.finetune.epochs={THESIS_EPOCHS}"),
        "prune.criteria=[ace, magnitude, random]",
        cwd=work,
    )
    print(f"loop {estimate:.0f} s, from {base} and {cells}; ace-ray {ours.seconds:.0f} s")
    print(f"speed-up {estimate / ours.seconds:.1f}x; ace-ray's test top-1:")
    results = pd.read_csv(work / "runs/ace-thesis/results.csv")
    print(results.pivot(index="ratio", columns="criterion", values="top1").round(3))
