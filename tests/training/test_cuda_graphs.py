"""Steps that are replayed as CUDA graphs must train as steps that are run one by one."""

import random
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray.shards import InMemory
from ace_ray.training import Recipe, fit, frozen
from ace_ray.training.fast import cuda_graphs, speedups
from tests.training.test_training import colours, network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
RECIPE = Recipe(epochs=3, batch_size=16, lr=0.01, schedule="one-cycle", precision="float32")


@pytest.fixture
def trained(monkeypatch):
    """Gives the weights, and the share of the steps that were replayed."""
    replays, launch = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(launch(g)))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(speedups, "LONG_PIXELS", 0)

    def train(model, recipe=RECIPE, watched=2, images=250, window=0, within=nullcontext, **options):
        monkeypatch.setattr(cuda_graphs, "WATCHED_STEPS", watched)
        replays.clear()
        random.seed(0)
        np.random.seed(0)
        feed = colours(images, 0, augment="flip-crop", device="cuda")
        if window:  # so that another thread fetches images while steps are recorded
            ids = np.arange(images)
            shards = InMemory(np.split(feed.pixels.shards.arrays[0], images // 50))
            rows = replace(feed.pixels.rows, shard=ids // 50, offset=ids % 50)
            split = replace(feed.pixels, shards=shards, rows=rows, window_bytes=window)
            feed = replace(feed, pixels=split)
        with within(model.cuda()):
            history = fit(model, feed, colours(30, 1, device="cuda"), recipe, **options)
        return model.state_dict(), len(replays) / history.steps

    return train


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"optimizer": "sgd", "weight_decay": 0.01}, {}),
        ({"optimizer": "adamw", "precision": "mixed"}, {"sparse": True}),
        ({}, {"teacher": True}),
        ({}, {"within": frozen.holding_trunk}),
        ({}, {"images": 1000, "window": 20_000}),
        ({}, {"images": 2500}),  # long enough for a slow BatchNorm's momentum to fall
    ],
)
def test_replayed_steps_give_the_same_weights(trained, settings, options):
    recipe = replace(RECIPE, **settings)
    if "teacher" in options:
        options = {"teacher": network().cuda()}
    fast, share = trained(network(0.01), recipe, **options)
    plain, none = trained(network(0.01), recipe, watched=10**9, **options)
    assert (share > 0.5, none) == (True, 0)
    torch.testing.assert_close(fast, plain)


def test_loss_scaling_is_replayed_on_a_card_without_bfloat16(trained, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    recipe = replace(RECIPE, precision="auto")
    fast, share = trained(network(), recipe)
    assert share > 0.5
    torch.testing.assert_close(fast, trained(network(), recipe, watched=10**9)[0])


def test_a_resumed_training_is_replayed_too(trained, tmp_path):
    def save(state):
        state.save(tmp_path / str(len(state.history.curve)))

    unbroken, _ = trained(network(), on_epoch=save)
    resumed, share = trained(network(), checkpoint=tmp_path / "1")
    assert share > 0.5
    torch.testing.assert_close(resumed, unbroken)


class Deciding(nn.Module):
    def __init__(self, decide):
        super().__init__()
        self.decide, self.calls = decide, 0

    def forward(self, logits):
        return logits * self.decide(self, logits) if self.training else logits


def counting(layer, logits):
    layer.calls += 1
    return 1 + 1 / layer.calls


@pytest.mark.parametrize(
    "decide",
    [
        lambda layer, logits: 1 + (random.random() < 0.1),
        lambda layer, logits: np.random.uniform(0.5, 1),
        lambda layer, logits: 1 + float(torch.rand(())),
        lambda layer, logits: 2 if logits.sum() > 0 else 1,
        lambda layer, logits: torch.tensor([1.0, 2.0, 1.0]).to(logits.device),
        counting,
    ],
)
def test_a_model_whose_python_decides_is_not_replayed(trained, decide):
    assert trained(network().append(Deciding(decide)))[1] == 0


@pytest.mark.parametrize("images", [1_000, 10_000_000])
def test_grouped_convolutions_go_channels_last_for_a_long_training_alone(images):
    example = torch.randn(2, 3, 8, 8, device="cuda")
    with speedups.sped_up(network().cuda(), example, "auto", images) as fast:
        assert (fast.layout == torch.channels_last) == (images > 1_000)
