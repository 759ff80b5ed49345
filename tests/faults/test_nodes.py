"""Nodes that come and go, with logical GPUs, on a real Ray. The stages are stand-ins."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sweeps import environment

environment.for_ray(local=True)
import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

from sweeps.execution.ray.crashes import CRASHED, RETRIES, Crashes  # noqa: E402
from sweeps.execution.ray.resources import Request  # noqa: E402
from sweeps.execution.ray.timing import CardTimer  # noqa: E402
from sweeps.execution.ray.trials import run_trials  # noqa: E402
from sweeps.execution.ray.worker import Order  # noqa: E402
from sweeps.spec.timing import TimingSettings  # noqa: E402
from sweeps.store.store import Store  # noqa: E402

pytestmark = pytest.mark.slow
SMALL = {"object_store_memory": 80 << 20}


@dataclass
class Errand:
    key: str
    body: object

    def perform(self, context):
        self.body()


@dataclass
class Errands:
    """The plan and the dispatcher in one."""

    folder: Path
    requests: dict  # by key
    errands: list
    ends: dict = field(default_factory=dict)
    crashes: Crashes = field(default_factory=Crashes)

    def run(self):
        run_trials(self, self.folder, self)
        return self.ends

    def order(self, job):
        store, request = Store(str(self.folder)), self.requests[job[0].key]
        return Order(job=job, store=store, request=request, tables={}, rows={}, aggregator=None)

    def ready(self):
        return [[errand] for errand in self.errands if errand.key not in self.ends]

    def started(self, stage):
        pass

    def ended(self, stage, failure):
        self.ends[stage.key] = failure


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    (home := tmp_path_factory.mktemp("home")).joinpath("ray_bootstrap_config.yaml").write_text("{}")
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with environment.private_head(home):
        cluster = Cluster(shutdown_at_exit=False)  # or only the main thread could add a node
        cluster.add_node(num_cpus=0, num_gpus=0, include_dashboard=False, **SMALL)
        ray.init(cluster.address)
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(autouse=True)
def deadline():
    """A trial waits for ever for a node that never comes."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it took over ten minutes"))
    signal.alarm(600)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.fixture
def add_node(cluster):
    yield lambda **options: cluster.add_node(**options, **SMALL)
    for node in list(cluster.worker_nodes):
        cluster.remove_node(node)


def test_a_reclaimed_node_is_no_crash_however_often(cluster, add_node, tmp_path):
    def hold():
        (tmp_path / "holding").touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.1)

    def reclaim():
        for _ in range(RETRIES + 2):
            node = add_node(num_cpus=1)
            while not (tmp_path / "holding").exists() and not errands.ends:
                time.sleep(0.1)
            cluster.remove_node(node)
            (tmp_path / "holding").unlink(missing_ok=True)
        (tmp_path / "go").touch()
        add_node(num_cpus=1)

    errands = Errands(tmp_path, {"held": Request(cpus=1, gpus=0)}, [Errand("held", hold)])
    with ThreadPoolExecutor(1) as thread:  # it outlives the work, as a node ends with its thread
        reclaiming = thread.submit(reclaim)
        assert errands.run() == {"held": None}
        reclaiming.result()


def test_trials_of_every_size_get_through_a_full_node_and_a_crash_is_given_up(add_node, tmp_path):
    def note(key):
        def body():
            with (tmp_path / key).open("a") as notes:
                print(os.environ.get("CUDA_VISIBLE_DEVICES"), file=notes)
            if key == "crash":
                os._exit(1)

        return Errand(key, body)

    add_node(num_cpus=2, num_gpus=1)
    sizes = {"half": (1, 0.5), "whole": (2, 1), "none": (1, 0), "again": (1, 0.5), "crash": (1, 0)}
    requests = {key: Request(cpus=cpus, gpus=gpus) for key, (cpus, gpus) in sizes.items()}
    ends = Errands(tmp_path, requests, list(map(note, sizes))).run()
    assert ends == dict.fromkeys(sizes) | {"crash": CRASHED}
    seen = {key: (tmp_path / key).read_text().splitlines() for key in sizes}
    assert seen == {key: ["0"] for key in sizes} | {"none": [""], "crash": [""] * (RETRIES + 1)}


def test_every_timing_is_taken_on_the_card_that_was_chosen(add_node, tmp_path, monkeypatch):
    (smi := tmp_path / "nvidia-smi").write_text('#!/bin/sh\necho "A100 $CUDA_VISIBLE_DEVICES"\n')
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    add_node(num_cpus=1, num_gpus=1, resources={"accelerator_type:T4": 1})
    add_node(num_cpus=2, num_gpus=2, resources={"accelerator_type:A100": 1})
    timer = CardTimer(TimingSettings(device="cuda"), Store(str(tmp_path)))

    def check(card):
        resources = ray.get_runtime_context().get_assigned_resources()
        assert "accelerator_type:A100" in resources and os.environ["CUDA_VISIBLE_DEVICES"] == card

    assert timer.hardware.startswith("A100 ")
    timer.release()
    for card in "10":  # Ray's one kind covers two that differ
        timer.hardware = f"A100 {card}, 1 thread, onnxruntime"
        assert timer.time(Errand("time", lambda card=card: check(card))) is None
        timer.release()
