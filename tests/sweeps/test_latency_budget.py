"""A budget of latency in a sweep, on a real local Ray."""

import pytest

SPEC = """
data: {source: photos, size: 16}
repeats: 1
folds: false
models: ["wide.py:build"]
train: {epochs: 1, batch_size: 16}
prune:
  criteria: [ace-do, magnitude]
  budgets: [{latency: 50%}]
  finetune: {epochs: 1, distill: true}
"""
WIDE = """
from torch import nn

def build(num_classes):
    layers = nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 128, 3), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, num_classes)
    return nn.Sequential(*layers, *head)
"""


@pytest.mark.slow
def test_criteria_share_one_timing_which_a_rerun_keeps(new_project):
    project = new_project().with_photos().write("sweep.yaml", SPEC).write("wide.py", WIDE)
    project.run("run", "sweep.yaml")
    macs = project.results().set_index("criterion").macs
    assert macs["ace-do"] == macs["magnitude"]
    assert 0.25 < macs["ace-do"] / macs["unpruned"] < 0.65
    (manifest,) = project.folder.glob("**/store/widths/*/manifest.json")
    before = manifest.read_bytes()
    project.run("run", "sweep.yaml")
    assert manifest.read_bytes() == before
