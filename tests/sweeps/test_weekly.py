"""Photos arrive, and last week's model comes back: to be scored, and as starting weights."""

import json
import re

import numpy as np
import pytest
from PIL import Image

SWEEP = """
data: {source: scans, size: 8}
models: [net.py:build]
repeats: 1
train: {epochs: 6, batch_size: 16, lr: 0.01, augment: none}
"""


def add_scans(project, numbers):
    """12-bit frames whose class shows only at the left edge, beyond the central square."""
    for number in numbers:
        values = np.random.default_rng(number).integers(1000, 2200, (16, 48)).astype(np.uint16)
        values[:, :10] += 1800 * (number % 2)
        folder = project.folder / "scans" / ("clear", "marked")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{number}.png")


def scored(project):
    output = project.run("evaluate", "old.onnx", "scans", "--json")
    return json.loads(output[output.index("{") : output.rindex("}") + 1])


@pytest.mark.slow
def test_a_model_is_never_scored_on_the_images_that_it_learned(project):
    project.with_photos(per_class=0).write("sweep.yaml", SWEEP)
    add_scans(project, range(200))
    assert "read as 12-bit" in project.run("data", "scans")
    project.run("run", "sweep.yaml")
    assert project.results()["top1"].min() > 0.95
    for name in ("old.onnx", "old.safetensors"):
        project.run("export", "sweep", "--out", name)
    first = scored(project)
    assert first["images"] < 60 and first["top1"] > 0.95

    add_scans(project, range(200, 240))
    later = scored(project)
    assert later["images"] == first["images"] + 40
    project.run("run", "sweep.yaml", "models=[{name: net.py:build, weights: old.safetensors}]")
    report = (project.folder / "runs" / "sweep" / "report.html").read_text()
    assert re.search(rf"trained or chosen on {200 - first['images']} images", report)
