import json

import pytest
import torch
from torch import nn

import ace_ray
from ace_ray.counting import count_macs
from ace_ray.errors import InputError
from ace_ray.measuring.relative import RelativeTimer
from ace_ray.pruning import prune, rank, remove, widths_for_latency
from tests.pruning import nets


def separable():
    """Depthwise layers on large maps, then plain ones on small maps with most multiply-adds."""
    early = nets.conv(3, 128, 1), nets.conv(128, 128, groups=128), nets.conv(128, 16, 1)
    late = nets.conv(16, 128, stride=2), nets.conv(128, 128), nets.conv(128, 128)
    return nets.lively(nn.Sequential(*early, *late, nets.head(128)))


def runtime(whole, depthwise):
    """A timer for an imagined machine, on which a depthwise channel costs that much."""
    example = torch.zeros(1, 3, nets.SIZE, nets.SIZE)

    def time(model):
        return 4e5 + count_macs(model, example) + depthwise * model[1][0].out_channels

    return lambda model: time(model) / time(whole)


def test_a_budget_of_latency_is_met_where_this_machine_spends_its_time():
    model, batches, kept = separable(), nets.batches(64), []
    ranking = rank(model, batches[0][0], criterion="ace-do", gather=lambda c: c(model, batches))
    for depthwise in (0, 2e5):
        timer = runtime(model, depthwise)
        widths = widths_for_latency(model, ranking, batches[0][0], 0.5, timer)
        options = {"budget": {"latency": 0.5}, "widths": widths, "refit": False}
        small = remove(model, ranking, batches, **options).model
        assert timer(small) == pytest.approx(0.5, rel=0.1)
        assert all(width % 16 == 0 for width in widths)
        kept.append(small[1][0].out_channels)
    assert kept[1] < kept[0]
    with pytest.raises(InputError, match="other layers"):
        remove(model, ranking, batches, budget={"latency": 0.5}, widths=widths[1:])


def test_a_budget_of_latency_that_no_cut_reaches_is_refused():
    with pytest.raises(InputError, match=r"out of reach.* 0\.9 remains"):
        prune(separable(), nets.batches(), budget={"latency": 0.5}, timer=lambda _: 0.9)


def test_kept_timings_give_the_same_model_without_timing(monkeypatch):
    model, batches, timings = nets.mlp(1024, 1024), nets.batches(), {}
    options = {"budget": {"latency": 0.5}, "refit": False, "layers": ["3"]}
    monkeypatch.setattr("ace_ray.measuring.relative.SECONDS", 0.02)
    first = ace_ray.prune(model, batches, timings=timings, **options)
    assert 16 < first[3].out_features < 1024
    monkeypatch.delattr(RelativeTimer, "_measure")
    again = ace_ray.prune(model, batches, timings=json.loads(json.dumps(timings)), **options)
    torch.testing.assert_close(again.state_dict(), first.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timing": {"thread": 2}}, "Did you mean threads"),
        ({"timing": {"runtime": "tvm"}}, "torch or onnxruntime"),
        ({"timing": "torch"}, "timing must be a dict"),
        ({"timings": {"a": "slow"}}, "earlier call"),
        ({"distill": -1}, "number of steps"),
        ({"distill": 0.5}, "number of steps"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ace_ray.prune(nets.mlp(64), nets.batches(), budget={"latency": 0.5}, **options)
