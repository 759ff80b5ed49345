"""The estimate of the time left, on simulated sweeps whose stages guess badly."""

import heapq
from types import SimpleNamespace

import numpy as np
import pytest

from sweeps.execution.forecast import Forecast

EPOCHS, WORKERS, START_SECONDS = 10, 2, 20


@pytest.mark.parametrize("seed", range(20))
def test_after_a_tenth_of_a_sweep_it_is_within_a_factor_of_two(seed):
    random = np.random.default_rng(seed)
    machine = 20 ** random.uniform(-1, 1)
    stages, true = [], {}
    for model in range(4):
        guess, bias = random.uniform(30, 300), machine * 1.4 ** random.uniform(-1, 1)
        for repeat in range(3):
            key = f"{model} {repeat}"
            stages.append(SimpleNamespace(key=key, KIND="train", subject=model, seconds=guess))
            true[key] = guess * bias
    free, events = [START_SECONDS] * WORKERS, []
    for stage in sorted(stages, key=lambda stage: -stage.seconds):
        began = heapq.heappop(free)
        heapq.heappush(free, began + true[stage.key])
        shares = np.linspace(0, 1, EPOCHS + 1)
        events += [(began + share * true[stage.key], share, stage.key) for share in shares]

    forecast, end, checked = Forecast(), max(free), 0
    forecast.expect(stages)
    for now, share, key in sorted(events):
        forecast.advance(key, share, now, WORKERS)
        if 0.1 < (now - START_SECONDS) / (end - START_SECONDS) < 0.8:
            assert 0.5 < forecast.seconds_left() / (end - now) < 2
            checked += 1
    assert checked > 20
