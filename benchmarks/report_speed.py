"""Time tracking, the report and the bootstrap, on a generated sweep.

    python benchmarks/report_speed.py [--models 10] [--variants 29] [--repeats 10] [--keep DIR]

The defaults make 3,000 runs with 10,000 test images each. The predictions are simulated; MLflow,
the statistics and the figures are the real ones.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from analysis.records import DataRecord, Epoch, Goal, Outcome, Predictions, Run, Sweep, Timing
from analysis.study import Result, Study

MODELS = (
    *("vgg_mini", "fibernet", "resnet18", "squeezenet1_0", "shufflenet_v2_x1_0", "googlenet"),
    *("mobilenet_v3_small", "mobilenet_v2", "efficientnet_b0", "densenet121", "efficientnet_v2_s"),
)
DAMAGE = {"ace-do": 0.25, "ace": 1.2, "magnitude": 1.6, "random": 2.6}
RATIOS = (0.5, 0.9, 0.7, 0.3, 0.95)
REPORT = """
import sys; from pathlib import Path
from analysis.publish import write_report; from analysis.tracking import Tracker
home = Path(sys.argv[1])
write_report(Tracker(f"sqlite:///{home}/mlflow.db", "simulated", home / "files"), home / "report")
"""


def simulated_study(
    models: Sequence[str] = MODELS[:3],
    *,
    variants: int = 0,
    pruned_models: int | None = None,
    repeats: int = 3,
    images: int = 400,
    classes: int = 10,
    resplit: bool = False,
    folded: bool = False,
    seed: int = 0,
) -> Study:
    """Earlier models are more accurate, and the first is the slowest but two."""
    rng = np.random.default_rng(seed)
    labels, difficulty = rng.integers(classes, size=6 * images), rng.normal(size=6 * images)
    splits = []
    for _ in range(repeats):
        test = rng.permutation(len(labels))[:images] if resplit else np.arange(images)
        val = rng.choice(np.setdiff1d(np.arange(len(labels)), test), images // 2, replace=False)
        splits.append((np.sort(val), np.sort(test)))

    def predict(rows: np.ndarray, skill: float) -> Predictions:
        right = skill + 0.3 * rng.normal(size=len(rows)) > difficulty[rows]
        wrong = np.minimum(rng.geometric(0.45, len(rows)), classes - 1)
        first = labels[rows] - np.where(right, 0, wrong)
        top = (first[:, None] + np.arange(min(5, classes))) % classes
        sure = (1 - 0.5 * np.exp(-np.abs(skill - difficulty[rows]))).astype(np.float32)
        own = np.where(right, sure, (1 - sure) / 2)
        top = top.astype(np.uint16)
        return Predictions(rows=rows, labels=labels[rows], top=top, confidence=sure, own=own)

    results, rest = [], np.setdiff1d(np.arange(len(labels)), splits[0][1])
    for index, model in enumerate(models):
        size = 3e6 * 2.0 ** ((index * 5 + 4) % 7 - 3) * (1 + index / 9)
        cells = variants if pruned_models is None or index < pruned_models else 0
        for run in _runs(model, cells, repeats):
            damage = DAMAGE.get(run.criterion, 0) * run.ratio**5 / (1 + 2 * run.finetune_epochs)
            skill = 1.2 - 0.07 * index - damage + rng.normal(0, 0.008)
            params = int(size * (1 - run.ratio * 0.97))
            epochs = run.finetune_epochs if run.parent else 20
            outcome = Outcome(
                val=predict(splits[run.repeat][0], skill),
                test=predict(splits[run.repeat][1], skill),
                held_out=predict(rest, skill) if folded and not run.repeat else None,
                train_images=4 * images,
                params=params,
                macs=params * 20,
                bytes=params * 4,
                model_uri=f"file:///store/{run.key}/model.safetensors",
                hardware="simulated processor",
                versions={"python": "3.14", "torch": "2.16"},
                curve=[_epoch(n + 1, skill + rng.normal(0, 0.03)) for n in range(epochs)],
                best_epoch=epochs,
                removed=run.ratio,
                identifiable={"fc1": 0.62, "fc2": 0.01} if run.criterion == "ace" else {},
            )
            latency = (params / 1e6) ** 0.7 * (1 + index % 3 / 2) * (1 + 0.01 * run.repeat)
            timing = Timing(
                latency_ms=latency,
                latency_iqr_ms=latency / 50,
                throughput=4000 / latency,
                hardware="simulated processor, 1 thread, torch",
            )
            results.append(Result(run=run, run_id=run.key, outcome=outcome, timing=timing))
    data = DataRecord(
        source="simulated",
        digest="0123456789abcdef",
        uri="file:///store/shards",
        classes=[f"class {index}" for index in range(classes)],
        counts=np.bincount(labels, minlength=classes).tolist(),
        splits={
            "train": 4 * images,
            "val": images // 2,
            "test": images,
            "calibration": images // 2,
        },
        resplit=resplit,
        val_redrawn=True,
        names=[f"class {label}/{row}.jpg" for row, label in enumerate(labels)],
    )
    runs = [result.run for result in results]
    sweep = Sweep(name="simulated", spec="name: simulated\n", data=data, goal=Goal(), runs=runs)
    return Study(sweep=sweep, results=results)


def _runs(model: str, variants: int, repeats: int) -> Iterator[Run]:
    settings = {"train.optimizer": "adam", "train.lr": 0.001, "train.batch_size": 64}
    bases = [
        Run(
            key=f"{model}-{repeat}",
            model=model,
            repeat=repeat,
            seed=repeat,
            settings=dict(settings),
        )
        for repeat in range(repeats)
    ]
    yield from bases
    grid = itertools.islice(itertools.product(RATIOS, (0, 5), DAMAGE), variants)
    for (ratio, epochs, criterion), base in itertools.product(grid, bases):
        key = f"{base.key}-{criterion}-{ratio}-{epochs}"
        yield replace(
            base, key=key, parent=base.key, criterion=criterion, ratio=ratio, finetune_epochs=epochs
        )


def _epoch(number: int, skill: float) -> Epoch:
    top1 = (1 - 0.7 * 0.75**number) / (1 + np.exp(-1.7 * skill))
    return Epoch(
        epoch=number, train_loss=2 * 0.85**number, val_loss=-2 * np.log(top1), val_top1=top1
    )


def record(study: Study, home: Path):
    """Write the study to a database in `home`, as a sweep would, and return its tracker."""
    from analysis.tracking import Tracker

    tracker = Tracker(f"sqlite:///{home}/mlflow.db", study.sweep.name, home / "files")
    for result in study.results:
        if result.outcome:
            tracker.finish(result.run, result.outcome, result.timing)
        elif result.failure is not None:
            tracker.fail(result.run, result.failure)
    tracker.publish(study.sweep)
    return tracker


@contextmanager
def timed(name: str) -> Iterator[None]:
    before = os.times()
    yield
    *processor, wall = np.subtract(os.times(), before)
    print(f"{name}: {wall:.1f} s, of which {sum(processor):.1f} s on the processor", flush=True)


def main() -> None:
    from analysis.stats import over_images

    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"models": 10, "variants": 29, "repeats": 10, "images": 10_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="leave the database and the report here")
    args = parser.parse_args()

    hits = np.random.default_rng(0).random((40, 10_000)) < 0.8
    with timed("10,000 resamples of 10,000 images for 40 models"):
        over_images(hits, resamples=10_000)

    study = simulated_study(
        MODELS[: args.models], variants=args.variants, repeats=args.repeats, images=args.images
    )
    with tempfile.TemporaryDirectory() as scratch:
        home = (args.keep or Path(scratch)).resolve()
        with timed(f"Recording {len(study.results):,} runs"):
            record(study, home)
        for name in ("Report", "Report again, unchanged"):
            with timed(f"{name}, as a whole process"):
                subprocess.run([sys.executable, "-c", REPORT, str(home)], check=True)


if __name__ == "__main__":
    main()
