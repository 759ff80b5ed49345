"""Run on an idle machine. SOURCE holds SPLIT/CLASS/IMAGE or CLASS/IMAGE.

Each seed draws another test set, which both sides share. WORK keeps what is finished.
"""

import argparse
import json
import random
import re
import shutil
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from PIL import Image

from benchmarks.speed.processes import ACE_RAY, measure

BY_HAND = {  # and the rate of each
    "resnet18.a1_in1k": 2e-3,
    "mobilenetv3_large_100.ra_in1k": 1e-3,
    "mobilenetv4_conv_small.e2400_r224_in1k": 1e-3,
}
TEST_SHARE = 0.15
CHECKOUT = str(Path(__file__).parents[2])


def split(source: Path, target: Path, seed: int, per_class: int | None) -> None:
    classes, suffixes = defaultdict(list), Image.registered_extensions()
    for file in sorted(source.rglob("[!.]*")):
        if file.suffix.lower() in suffixes:
            classes[file.parent.name].append(file)
    for name, files in classes.items():
        files = random.Random(seed).sample(files, min(per_class or len(files), len(files)))
        for number, file in enumerate(files):
            folder = target / ("test" if number < TEST_SHARE * len(files) else "train") / name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number}{file.suffix}")


def by_hand(work: Path, name: str) -> dict:
    file = work / f"{name.partition('.')[0]}.onnx"
    if not file.with_suffix(".json").exists():
        script = (sys.executable, "-m", "benchmarks.photos.by_hand")
        measure(*script, "photos", name, BY_HAND[name], file, cwd=work, PYTHONPATH=CHECKOUT)
    return {"role": file.stem, "file": file} | json.loads(file.with_suffix(".json").read_text())


def search(work: Path, effort: str) -> list[dict]:
    """Every finalist, and again under its role if the report opens with it."""
    home, record = work / effort, work / f"{effort}.json"
    if not record.exists():
        shutil.rmtree(home, ignore_errors=True)
        command = (ACE_RAY, "run", "./photos", f"effort={effort}", "--home", home)
        cost = measure(*command, cwd=work, watch=True)
        record.write_text(json.dumps(vars(cost)))
    cost = json.loads(record.read_text())
    print(f"{effort}: {cost['seconds'] / 60:.1f} min, {cost['peak_mb'] / 1000:.1f} GB")

    summary = json.loads((home / "photos/.summary.json").read_text())["summary"]
    roles = defaultdict(list)
    for choice in summary["choices"]:
        named = re.search(r"--run (\w+)", choice["command"])
        roles[named[1] if named else summary["run_id"]].append(choice["role"])
    rows = []
    for run in pd.read_csv(home / "photos/results.csv").dropna(subset="top1").itertuples():
        file = home / f"{run.run_id}.onnx"
        if not file.exists():
            where = ("--run", run.run_id, "--out", file, "--home", home)
            measure(ACE_RAY, "export", "photos", *where, cwd=work)
        steps = ["taught" * pd.notna(run.teacher), "pruned" * pd.notna(run.budget)]
        name = " ".join(filter(None, [run.model, f"{run.size} px", *steps, "int8" * run.int8]))
        role = f"{effort}: {', '.join(roles[run.run_id]) or 'finalist'}"
        rows.append({"role": role, "model": name, "file": file, "top1": run.top1})
    return rows


def latencies(files: list[Path], rounds: int = 7, calls: int = 20) -> np.ndarray:
    """Median milliseconds for one image on one thread. The files take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(file, options) for file in files]
    laps = np.zeros((rounds, len(files), calls))
    for turn, number in np.ndindex(rounds, len(files)):
        (port,) = sessions[number].get_inputs()
        image = {port.name: np.random.default_rng(0).random((1, *port.shape[1:]), np.float32)}
        for call in range(calls):
            began = time.perf_counter()
            sessions[number].run(None, image)
            laps[turn, number, call] = time.perf_counter() - began
    return 1000 * np.median(laps, axis=(0, 2))


def compare(work: Path, efforts: list[str]) -> pd.DataFrame:
    found = [row for effort in efforts for row in search(work, effort)]
    with ThreadPoolExecutor(2) as threads:
        table = pd.DataFrame([*threads.map(lambda name: by_hand(work, name), BY_HAND), *found])
    table["ms"] = latencies(list(table.pop("file")))
    table["top1"] *= 100
    table["speed_up"] = table.ms[0] / table.ms
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="SOURCE")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--efforts", nargs="*", default=["standard", "quick"])
    parser.add_argument("--per-class", type=int, help="take at most this many images of a class")
    given, tables = parser.parse_args(), []
    for seed in given.seeds:
        print(f"== seed {seed}", flush=True)
        work = given.work.resolve() / str(seed)
        if not work.exists():
            split(given.source, work / "photos", seed, given.per_class)
        tables.append(compare(work, given.efforts))
        print(tables[-1].round(2).to_string(index=False, na_rep=""), flush=True)
    pooled = pd.concat(tables).groupby("role", sort=False).top1.agg(["size", "mean"])
    print(f"== mean top-1 over the seeds\n{pooled[~pooled.index.str.endswith('finalist')]}")


if __name__ == "__main__":
    main()
