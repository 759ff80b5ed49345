import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import models
from ace_ray.measuring import count_macs, count_params
from benchmarks import fibernet_widths
from models import ModelError
from models.fibernet import Defiber
from models.schedules import KERNELS, find_schedule, multiply_adds


def papers_search(size, t):
    """The paper's six nested loops."""
    for schedule in itertools.product(range(5), repeat=6):
        side = size
        for repeats, kernel in zip(schedule, KERNELS, strict=True):
            for _ in range(repeats):
                side -= len(range(0, side, t))
            side -= kernel - 1
        if side == 2:
            yield schedule


def test_defiber_drops_the_17_rows_of_the_papers_figure():
    kept = Defiber(50).kept.tolist()
    assert sorted(set(range(50)) - set(kept)) == list(range(0, 49, 3))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(side=st.integers(16, 60), t=st.integers(2, 10), repeats=st.integers(0, 4))
def test_one_gather_equals_repeated_dropping(side, t, repeats):
    maps = expected = torch.arange(2.0 * side * side).reshape(1, 2, side, side)
    for _ in range(repeats):
        rows = [row for row in range(expected.shape[-1]) if row % t]
        expected = expected[:, :, rows, :][:, :, :, rows]
    assert torch.equal(Defiber(side, t, repeats)(maps), expected)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(size=st.integers(20, 300), t=st.integers(2, 10))
def test_the_search_agrees_with_the_papers_loops(size, t):
    valid = list(papers_search(size, t))
    if valid:
        assert find_schedule(size, t) == valid[0]
        assert find_schedule(size, t, "cheapest") in valid
    else:
        with pytest.raises(ModelError, match="no schedule"):
            find_schedule(size, t)


def test_known_schedules():
    assert find_schedule(32, 3) == (0, 0, 0, 1, 0, 0)
    assert find_schedule(8000, 3) == next(papers_search(8000, 3))
    sizes = [size for size in range(1, 33) if size == 23 or size >= 27]
    for size in set(range(1, 33)) - set(sizes):
        with pytest.raises(ModelError):
            find_schedule(size, 3)
    assert all(len(find_schedule(size, 3)) == 6 for size in sizes)


def test_total_repeats_are_those_of_table_1():
    assert [sum(find_schedule(32, t)) for t in range(2, 11)] == [1, 1, 2, 3, 3, 4, 4, 4, 5]


@pytest.mark.parametrize(
    ("choice", "schedule", "millions"),
    [("first", (0, 0, 0, 1, 4, 2), 2022), ("cheapest", (3, 1, 1, 0, 0, 1), 42)],
)
def test_cost_at_200_px(choice, schedule, millions):
    net = models.build("fibernet", 2, 200, schedule=choice)
    macs = count_macs(net, torch.zeros(1, 3, 200, 200))
    assert net.schedule == schedule
    assert macs == multiply_adds(200, 3, schedule) + 340 * 2
    assert round(macs / 1e6) == millions


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (23, {}),
        (32, {"t": 2}),
        (32, {"t": 10}),
        (64, {"reduce": "maxpool"}),
        (64, {"reduce": "avgpool"}),
        (224, {"schedule": "cheapest"}),
    ],
)
def test_every_form_has_the_papers_parameter_count_and_signed_logits(size, options):
    torch.manual_seed(0)
    net = models.build("fibernet", 1000, size, **options)
    logits = net(torch.randn(2, 3, size, size))
    assert count_params(net) == 754_345
    assert logits.shape == (2, 1000)
    assert logits.min() < 0


def test_the_ablations_differ_in_the_reduction_alone():
    images, outputs = torch.randn(2, 3, 32, 32), []
    for reduce in ("defiber", "maxpool", "avgpool"):
        torch.manual_seed(0)
        net = models.build("fibernet", 10, 32, reduce=reduce)
        outputs.append((net.classifier.weight, count_macs(net, images), net(images)))
    for (weight, macs, logits), other in itertools.combinations(outputs, 2):
        assert torch.equal(weight, other[0])
        assert macs == other[1]
        assert not torch.allclose(logits, other[2])


@pytest.mark.parametrize(
    ("size", "nearest"), [(8, "is 23 px"), (25, "is 23 or 27 px"), (10**9, r"is \d{5,6} px")]
)
def test_a_size_without_a_schedule_names_the_nearest(size, nearest):
    with pytest.raises(ModelError, match=nearest):
        models.build("fibernet", 10, size)


def test_a_larger_image_is_refused_not_cropped():
    with pytest.raises(AssertionError, match="takes 32 px images"):
        models.build("fibernet", 10, 32)(torch.zeros(2, 3, 64, 64))


@pytest.mark.parametrize("name", ["narrow", "wide_first", "wide_middle", "wide_last"])
def test_the_other_widths_have_the_papers_parameters(name):
    assert count_params(getattr(fibernet_widths, name)(1000)) == 754_345
