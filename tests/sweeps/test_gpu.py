"""Whole sweeps on a real GPU."""

import json

import pytest

from sweeps.machine import graphics_card

pytestmark = pytest.mark.skipif(not graphics_card(), reason="no GPU")
SPEC = """
data: {source: photos, size: 12}
repeats: 4
folds: false
models: net.py:build
train: {epochs: 8, batch_size: 16, lr: 1e-2, augment: flip-crop}
prune: {criteria: [ace, ace-do], layers: dense, finetune: {epochs: 2, freeze: [false, true]}}
resources: {gpus: 0.25}
timing: {device: cuda}
"""
# No trial trains until four are on the card.
MEETING = """
import os, time
from net import build

def meet(module, inputs):
    if module.training and inputs[0].is_cuda:
        open(os.path.join(os.environ["MET"], str(os.getpid())), "w").close()
        deadline = time.monotonic() + 60
        while len(os.listdir(os.environ["MET"])) < 4:
            assert time.monotonic() < deadline, "the trials do not share the card"
            time.sleep(0.1)

def meeting(num_classes):
    model = build(num_classes)
    model[0].register_forward_pre_hook(meet)
    return model
"""
GREEDY = """
from net import build

def swell(module, inputs):
    if module.training and inputs[0].is_cuda:
        inputs[0].new_empty(1 << 40)

def greedy(num_classes):
    model = build(num_classes)
    model[0].register_forward_pre_hook(swell)
    return model
"""


@pytest.fixture
def project(project):
    return project.with_photos().write("sweep.yaml", SPEC)


def test_four_trials_share_the_card_and_every_stage_runs_on_it(project):
    (met := project.folder / "met").mkdir()
    project.write("meeting.py", MEETING).env["MET"] = str(met)
    project.run("run", "sweep.yaml", "models=meeting.py:meeting")
    results = project.results()
    assert (len(results), results.top1.min() > 0.7, results.latency_ms.min() > 0) == (20, 1, 1)
    for kind in ("train", "features", "score", "prune", "evaluate", "time"):
        cards = {json.loads(path.read_text())["hardware"] for path in project.manifests(kind)}
        assert cards == {graphics_card()}, kind
    project.run("export", "sweep", "--out", "model.onnx")


def test_a_trial_that_fills_the_card_fails_alone_and_names_the_setting(project):
    models = "models=[greedy.py:greedy, net.py:build]"
    project.write("greedy.py", GREEDY)
    output = project.run("run", "sweep.yaml", models, "repeats=1", "prune=", status=1)
    assert "greedy.py:greedy #0: out of GPU memory: lower batch_size" in output
    assert project.results().dropna(subset="top1").model.tolist() == ["net.py:build"]
