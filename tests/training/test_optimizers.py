import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

from ace_ray.training import Recipe, fit, optimizers
from ace_ray.training.fast import speedups
from ace_ray.training.optimizers import FusedOptimizer
from tests.training.test_training import colours, same_weights

TORCHS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [("sgd", {"momentum": 0.9}), ("sgd", {"momentum": 0}), ("adam", {}), ("adamw", {})],
)
def test_it_steps_as_torchs_class_and_skips_what_overflows(name, options, scaled, monkeypatch):
    monkeypatch.setattr(optimizers, "STEPS_TO_GROW", 2)
    # Memory that nothing has set is to show.
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))
    torch.manual_seed(0)
    ours, options = nn.Linear(40, 3), options | {"lr": 0.01, "weight_decay": 0.1}
    theirs, scales = copy.deepcopy(ours), []
    recipe = Recipe(epochs=1, optimizer=name, **options)
    optimizer = FusedOptimizer(ours, recipe, torch.device("cpu"), scaled)
    reference = TORCHS[name](theirs.parameters(), **options)
    for factor in [torch.inf, 1, 1, 1, torch.nan, 1] if scaled else [1, 1, 1]:
        inputs = torch.randn(5, 40)
        optimizer.backward(ours(inputs).square().mean() * factor)
        optimizer.step()
        scales += [float(optimizer.scaling["scale"]) / 2**15] if scaled else []
        if factor == 1:
            theirs(inputs).square().mean().backward()
            reference.step()
            reference.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert scales == ([1, 1, 2, 2, 1, 1] if scaled else [])


def test_float16_with_sgd_learns_and_resumes_after_its_first_steps_overflow(monkeypatch, tmp_path):
    monkeypatch.setattr(speedups, "_dtype", lambda *_: torch.float16)
    monkeypatch.setattr(optimizers, "FIRST_SCALE", 2.0**22)
    feeds, scales = (colours(150, 0), colours(30, 1)), []
    recipe = Recipe(epochs=4, batch_size=16, optimizer="sgd", lr=0.05, precision="mixed")

    def save(state):
        scales.append(float(state.optimizer.scaling["scale"]))
        state.save(tmp_path / str(len(scales)))

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    resumed = copy.deepcopy(unbroken := nn.Sequential(*layers))
    assert fit(unbroken, *feeds, recipe, on_epoch=save).best_score[0] > 0.9
    assert scales[0] < 2**20
    fit(resumed, *feeds, recipe, checkpoint=tmp_path / "1")
    assert same_weights(unbroken, resumed)


def test_training_does_not_import_the_compiler():
    script = """
import sys, numpy, torch
from ace_ray.training import Recipe, Split, fit
feed = Split.of(numpy.eye(2, dtype="float32"), numpy.arange(2))
for name in ("sgd", "adam"):
    fit(torch.nn.Linear(2, 2), feed, feed, Recipe(epochs=1, optimizer=name))
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
