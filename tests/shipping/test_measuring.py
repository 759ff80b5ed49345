import os
import platform
import time

import numpy as np
import pytest
import torch
from torch import nn

from ace_ray.errors import InputError
from ace_ray.hardware import describe_cpuinfo, processor
from ace_ray.measuring import (
    Patience,
    clocks,
    count_macs,
    count_params,
    measure_latency,
    measure_speed,
    speed,
)


class Probe(nn.Module):
    """Shows each call to `watch`, which copies of the module share."""

    def __init__(self, watch):
        super().__init__()
        self.conv, self.watch = nn.Conv2d(3, 4, 3), watch

    def forward(self, images):
        self.watch(self, images)
        return images


def test_counts_can_be_checked_by_hand():
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.Conv2d(4, 4, 3, stride=2, groups=4, bias=False).requires_grad_(False),
        nn.Flatten(),
        nn.Linear(16, 5),
    )
    assert count_params(net) == (108 + 4) + 8 + 36 + (80 + 5)
    for batch in (1, 7):
        assert count_macs(net, torch.ones(batch, 3, 8, 8)) == 108 * 36 + 36 * 4 + 80
    assert net.training
    assert net[1].num_batches_tracked == 0


def test_attention_is_counted():
    tokens, width, hidden = 5, 8, 16
    layer = nn.TransformerEncoderLayer(width, 2, hidden, batch_first=True)
    expected = tokens * width * (4 * width + 2 * tokens + 2 * hidden)
    assert count_macs(layer, torch.ones(1, tokens, width)) == expected


class Machine:
    """Clocks that a test winds on. `slow` says how many times longer a call takes, by the time."""

    def __init__(self, monkeypatch, slow=lambda now: 1, others=0.0, stolen=0.0):
        self.wall, self.cpu, self.slow, self.calls = 0.0, 0.0, slow, []
        monkeypatch.setattr(clocks, "perf_counter", lambda: self.wall)
        monkeypatch.setattr(clocks, "thread_time", lambda: self.cpu)
        monkeypatch.setattr(clocks, "sleep", self.wait)
        monkeypatch.setattr(clocks, "_load", lambda: np.array([others, stolen]) * self.wall)
        monkeypatch.setattr(clocks.psutil, "cpu_count", lambda logical=True: 2)

    def wait(self, seconds):
        self.wall += seconds

    def work(self, seconds):
        self.wall, self.cpu = self.wall + seconds * self.slow(self.wall), self.cpu + seconds

    def time(self, seconds, **settings):
        def call(_, images):
            self.calls.append(len(images))
            self.work(seconds(len(images)))

        return measure_speed(Probe(call), 8, runtime="torch", **settings)


def test_speed_ignores_the_first_call_and_an_outlier(monkeypatch):
    machine = Machine(monkeypatch)
    measured = machine.time(lambda n: 0.02 if len(machine.calls) in (2, 5) else 0.002 + 0.001 * n)
    assert measured.latency_ms == pytest.approx(3)
    assert measured.latency_iqr_ms == pytest.approx(0, abs=1e-6)
    assert measured.throughput == pytest.approx(64 / 0.066)
    assert not measured.busy


def test_a_slow_model_runs_few_times_on_a_small_batch(monkeypatch):
    machine = Machine(monkeypatch)
    assert machine.time(lambda n: 0.125 * n).throughput == 8
    assert machine.calls == [1] * 9 + [4]


def test_a_timing_is_taken_again_when_the_load_has_passed(monkeypatch):
    machine = Machine(monkeypatch, slow=lambda now: 5 if now < 1 else 1)
    measured = machine.time(lambda n: 0.001 * n)
    assert (measured.latency_ms, measured.busy) == (pytest.approx(1), False)


@pytest.mark.parametrize(("span", "latency"), [(0, 2), (2, 1)])
def test_a_long_span_outlasts_a_slow_spell_that_leaves_no_sign(monkeypatch, span, latency):
    machine = Machine(monkeypatch)
    measured = machine.time(lambda n: 0.001 if 1 < machine.wall < 1.2 else 0.002, span=span)
    assert (measured.latency_ms, measured.busy) == (pytest.approx(latency), False)


def test_a_span_finds_a_lull_of_a_few_calls(monkeypatch):
    machine = Machine(monkeypatch)
    measured = machine.time(lambda n: 0.001 if 1 < machine.wall < 1.016 else 0.002, span=2)
    assert (measured.latency_ms, measured.busy) == (pytest.approx(1), False)


def test_a_span_finds_the_core_that_is_not_slowed_and_gives_the_others_back(monkeypatch):
    machine, cores = Machine(monkeypatch), os.sched_getaffinity(0)
    quiet = {max(cores)}
    measured = machine.time(lambda n: 0.001 if os.sched_getaffinity(0) == quiet else 0.002, span=9)
    assert (measured.latency_ms, os.sched_getaffinity(0)) == (pytest.approx(1), cores)


@pytest.mark.parametrize(
    ("load", "busy"),
    [
        ({"slow": lambda now: 5}, True),
        ({"others": 1.8}, True),
        ({"stolen": 0.6}, True),
        ({"others": 1.0}, False),  # it leaves a core free
    ],
)
def test_a_machine_that_stays_busy_is_marked_and_waited_for_once(monkeypatch, load, busy):
    def seconds(patience):
        machine = Machine(monkeypatch, **load)
        marks = [machine.time(lambda n: 0.001, patience=patience).busy for _ in range(10)]
        assert marks == [busy] * 10
        return machine.wall

    assert seconds(Patience(3)) - seconds(Patience(0)) == pytest.approx(3 * busy, abs=0.4)


def test_scattered_calls_are_a_busy_machine(monkeypatch):
    machine = Machine(monkeypatch)
    assert machine.time(lambda n: 0.001 * (1 + len(machine.calls) % 3)).busy


def test_waits_for_a_core_are_left_out_of_a_busy_timing(monkeypatch):
    machine = Machine(monkeypatch, slow=lambda now: 5)
    monkeypatch.setattr(speed, "_onnx_call", lambda *_: lambda: machine.work(0.004))
    measured = measure_speed(nn.Flatten(), 8)
    assert (measured.latency_ms, measured.busy) == (pytest.approx(4), True)


def test_latency_is_in_milliseconds_of_the_real_clock():
    sleeper = Probe(lambda *_: time.sleep(0.005))
    assert 5 <= measure_latency(sleeper, 8, runtime="torch", patience=Patience(0)) < 500


def test_the_model_is_timed_as_exported_and_left_as_it_was():
    seen, threads = set(), torch.get_num_threads()

    def watch(net, images):
        layout = net.conv.weight.is_contiguous()
        seen.add((net.training, layout, torch.is_grad_enabled(), torch.get_num_threads()))

    net = Probe(watch).to(memory_format=torch.channels_last)
    measure_speed(net, 8, threads=threads + 1, runtime="torch", patience=Patience(0))
    assert seen == {(False, True, False, threads + 1)}
    assert torch.get_num_threads() == threads
    assert net.training
    assert not net.conv.weight.is_contiguous()


def test_onnxruntime_finds_a_wider_model_slower():
    def measure(width):
        net = nn.Sequential(nn.Conv2d(3, width, 3), nn.ReLU(), nn.Conv2d(width, width, 3))
        return measure_speed(net, 16, patience=Patience(0))

    narrow, wide = measure(4), measure(128)
    assert wide.latency_ms > 2 * narrow.latency_ms
    assert narrow.throughput > 2 * wide.throughput


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"runtime": "tensorrt"}, "torch or onnxruntime"),
        ({"device": "gpu"}, "cpu or cuda"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"threads": 0}, "at least one thread"),
    ],
)
def test_a_bad_timing_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        measure_speed(nn.Identity(), 8, **setting)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_is_waited_for():
    busy = Probe(lambda *_: torch.cuda._sleep(20_000_000))  # cycles: over 5 ms below 4 GHz
    assert measure_speed(busy, 8, device="cuda", runtime="torch").latency_ms > 5


def test_the_processor_is_named():
    x86 = "processor\t: 0\ncpu family\t: 26\nmodel\t\t: 2\nmodel name\t: AMD  EPYC\n"
    arm = "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"
    assert describe_cpuinfo(x86, "x86_64") == "AMD EPYC (x86_64, family 26)"
    assert describe_cpuinfo(arm, "aarch64") == "CPU (aarch64, implementer 0x41, part 0xd40)"
    assert platform.machine() in processor()
