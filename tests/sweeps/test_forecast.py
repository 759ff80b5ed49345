"""The estimate of the time left, on simulated sweeps whose stages guess badly."""

import heapq
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from sweeps.execution.forecast import STAGE_SECONDS, Forecast
from sweeps.stages.base import Place
from sweeps.stages.inspect import _one_pass

EPOCHS, WORKERS, START_SECONDS = 10, 2, 20


def stage(key, kind, seconds, subject="", place=Place.TRIAL):
    return SimpleNamespace(key=key, KIND=kind, PLACE=place, subject=subject, seconds=seconds)


def test_slow_training_does_not_slow_the_guess_for_timings_and_brief_stages():
    timings = [stage(f"t{n}", "time", 0.3, place=Place.ALONE) for n in range(40)]
    brief = [stage(f"p{n}", "prune", 0.0) for n in range(80)]
    forecast = Forecast()
    forecast.expect([stage("slow", "train", 2), *timings, *brief])
    for share in (0, 0.5, 1):
        forecast.advance("slow", share, 20 * share, 1)
    assert forecast.seconds_left() == pytest.approx(40 * 0.3 + 80 * STAGE_SECONDS)


@pytest.mark.parametrize("seed", range(20))
def test_after_a_tenth_of_a_sweep_it_is_within_a_factor_of_two(seed):
    random = np.random.default_rng(seed)
    machine = 20 ** random.uniform(-1, 1)
    stages, true = [], {}
    for model in range(4):
        guess, bias = random.uniform(30, 300), machine * 1.4 ** random.uniform(-1, 1)
        for repeat in range(3):
            key = f"{model} {repeat}"
            stages.append(stage(key, "train", guess, subject=model))
            true[key] = guess * bias
    free, events = [START_SECONDS] * WORKERS, []
    for key in (each.key for each in sorted(stages, key=lambda each: -each.seconds)):
        began = heapq.heappop(free)
        heapq.heappush(free, began + true[key])
        shares = np.linspace(0, 1, EPOCHS + 1)
        events += [(began + share * true[key], share, key) for share in shares]

    forecast, end, checked = Forecast(), max(free), 0
    forecast.expect(stages)
    for now, share, key in sorted(events):
        forecast.advance(key, share, now, WORKERS)
        if 0.1 < (now - START_SECONDS) / (end - START_SECONDS) < 0.8:
            assert 0.5 < forecast.seconds_left() / (end - now) < 2
            checked += 1
    assert checked > 20


def test_a_wide_network_is_not_guessed_faster_than_a_core_can_multiply():
    layer = nn.Conv2d(512, 512, 3, padding=1)
    facts = _one_pass(layer, torch.zeros(2, 512, 14, 14))
    assert facts.macs == 512 * 512 * 9 * 14 * 14
    assert facts.macs / facts.whole_seconds == pytest.approx(100e9)
