"""Does the report find wrong labels? Flip some, run a real sweep, and count.

    python benchmarks/wrong_labels.py FOLDER [key=value ...] [--share 0.05] [--top 100] [--keep DIR]

FOLDER holds CLASS/IMAGE or SPLIT/CLASS/IMAGE. The sweep runs on a copy, in which a seeded share of
the images has moved to another class, drawn evenly. Each key=value goes to `ace-ray run`.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image


def flip_labels(source: Path, copy: Path, share: float, seed: int) -> set[str]:
    """Returns the file names, in the copy, of the images whose label is now wrong."""
    suffixes = Image.registered_extensions()
    images = sorted(p for p in source.rglob("[!.]*") if p.suffix.lower() in suffixes)
    classes, rng = sorted({image.parent.name for image in images}), np.random.default_rng(seed)
    chosen = set(rng.choice(len(images), round(share * len(images)), replace=False).tolist())
    flipped = set()
    for number, image in enumerate(images):
        name, label = f"{number}{image.suffix}", image.parent.name
        if number in chosen:
            label = rng.choice([other for other in classes if other != label])
            flipped.add(name)
        folder = copy / image.parent.parent.relative_to(source) / label
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, folder / name)
    return flipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--top", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="leave the copy and the home here")
    args = parser.parse_intermixed_args()

    with tempfile.TemporaryDirectory() as scratch:
        work, name = (args.keep or Path(scratch)).resolve(), f"flipped-{args.share}-{args.seed}"
        flipped = flip_labels(args.folder, work / name, args.share, args.seed)
        (work / "flipped.yaml").write_text(f"data: {{source: {name}}}\n")
        run = [sys.executable, "-m", "sweeps", "run", str(work / "flipped.yaml"), *args.overrides]
        subprocess.run([*run, "--home", str(work / "runs")], check=True)
        with (work / "runs/flipped/suspects.csv").open(encoding="utf-8") as file:
            found = [Path(row["path"]).name in flipped for row in csv.DictReader(file)]
    print(f"{len(flipped):,} labels were flipped, and the report suspects {len(found):,}.")
    print(f"Flipped among its top {args.top}: {sum(found[: args.top])}. Among all: {sum(found)}.")


if __name__ == "__main__":
    main()
