"""Each fault must end as an undisturbed run does, having redone at most one epoch a trial."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import urlopen

import psutil
import pytest
from pandas.testing import assert_frame_equal

from sweeps.machine import graphics_card

pytestmark = pytest.mark.slow
SPEC = """
data: {source: photos, size: 12}
repeats: 2
folds: false
models: watched.py:watched
train: {epochs: 8, batch_size: 48, lr: 1e-2, augment: flip-crop}
prune: {criteria: ace, layers: dense, finetune: {epochs: 2}}
resources: {cpus: 1}
"""
STEPS_PER_EPOCH, TRIALS = 2, 2
# Notes the process of each training step, and is slow enough to be caught in the act.
WATCHED = """
import os, sys, time
from net import build

def note(module, inputs):
    if module.training and len(inputs[0]) > 2:
        with open(os.environ["STEPS"], "a") as steps:
            print(os.getpid(), file=steps)
        time.sleep(0.1)
    elif len(inputs[0]) > 2 and os.path.exists(os.environ["STEPS"] + ".linger"):
        time.sleep(1)

def watched(num_classes):
    model = build(num_classes)
    model[0].register_forward_pre_hook(note)
    return model
"""


def prepared(project):
    project.with_photos().write("watched.py", WATCHED).write("sweep.yaml", SPEC).write("steps", "")
    project.env = {"STEPS": str(project.folder / "steps"), "ACE_RAY_CHECKPOINT_SECONDS": "0"}
    return project


def steps(project):
    return (project.folder / "steps").read_text().split()


@pytest.fixture(scope="module")
def calm(new_project):
    project, began = prepared(new_project()), time.monotonic()
    project.run("run", "sweep.yaml")
    project.seconds = time.monotonic() - began
    return project


@pytest.fixture
def project(project):
    return prepared(project)


def in_training(project):
    """A run that has checkpoints and epochs still to go."""
    process = project.start("run", "sweep.yaml")
    project.wait(process, lambda: len(steps(project)) > 5 * STEPS_PER_EPOCH)
    return process


def kill_driver(project, process):
    process.kill()
    process.wait()
    assert project.survivors(process) == []
    process.stdout.close()


def assert_undisturbed(project, calm, epochs_redone=0):
    assert_frame_equal(
        project.results(timings=False), calm.results(timings=False), check_exact=True
    )
    assert list(project.statuses().values()) == ["FINISHED"] * len(calm.statuses())
    curves = "select count(*) from metrics where key = 'val_loss'"
    assert project.query(curves) == calm.query(curves)
    assert 0 <= len(steps(project)) - len(steps(calm)) <= epochs_redone * STEPS_PER_EPOCH


def test_the_driver_is_killed_in_training(project, calm):
    kill_driver(project, in_training(project))
    project.run("run", "sweep.yaml")
    assert_undisturbed(project, calm, TRIALS)


@pytest.mark.parametrize("seed", range(2))
def test_the_driver_is_killed_at_random_moments(project, calm, seed):
    moments = random.Random(seed)
    for _ in range(3):
        process = project.start("run", "sweep.yaml")
        time.sleep(moments.uniform(0.05, 0.7) * calm.seconds)
        kill_driver(project, process)
    project.run("run", "sweep.yaml")
    assert_undisturbed(project, calm, 3 * TRIALS)


def test_a_trial_is_killed(project, calm):
    process = in_training(project)
    os.kill(int(steps(project)[-1]), signal.SIGKILL)
    project.finish(process)
    assert_undisturbed(project, calm, 1)


def test_the_ace_actor_is_killed(project, calm):
    def titled(title):
        with suppress(psutil.Error):
            return [each for each in project.family(process) if title in " ".join(each.cmdline())]

    project.write("steps.linger", "")
    process = project.start("run", "sweep.yaml")
    actor = project.wait(process, lambda: titled("ray::Aggregator"))[0]
    actor.kill()
    (project.folder / "steps.linger").unlink()
    project.finish(process)
    assert_undisturbed(project, calm)


def test_mlflow_is_down_for_a_while(project, calm):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    (runs := project.folder / "runs").mkdir()
    command = [sys.executable, "-m", "mlflow", "server", "--port", port, "--workers", "1"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}

    def healthy():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    def serve():
        server = subprocess.Popen(
            [*command, "--backend-store-uri", f"sqlite:///{runs}/mlflow.db"],
            cwd=runs,
            env=os.environ | quiet,
            start_new_session=True,
        )
        project.wait(server, healthy)
        return server

    project.env["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
    server = serve()
    try:
        process = in_training(project)
        project.signal(server, signal.SIGKILL)
        project.wait(process, lambda: len(project.manifests("time")) == len(calm.manifests("time")))
        server = serve()
        project.finish(process)
    finally:
        project.signal(server, signal.SIGKILL)
    assert_undisturbed(project, calm)


def test_the_database_is_deleted_during_a_run_and_after_it(project, calm):
    process = in_training(project)
    (project.folder / "runs/mlflow.db").unlink()
    project.finish(process)
    assert_undisturbed(project, calm)
    (project.folder / "runs/mlflow.db").unlink()
    project.run("run", "sweep.yaml")
    assert_undisturbed(project, calm)


def test_the_disk_fills_and_is_then_freed(project, calm):
    (runs := project.folder / "runs").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "small", runs]).returncode:
        pytest.skip("needs root, to mount a small disk")
    try:
        process = in_training(project)
        with suppress(OSError), (runs / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert "No space left" in project.finish(process, status=2)
        (runs / "filler").unlink()
        project.run("run", "sweep.yaml")
        assert_undisturbed(project, calm, TRIALS)
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)


def test_a_checkpoint_and_a_shard_are_truncated(project, calm):
    kill_driver(project, in_training(project))
    store = project.folder / "runs/store"
    for path in (next(store.glob("train/*/checkpoint")), next(store.rglob("shard-*.parquet"))):
        os.truncate(path, path.stat().st_size // 2)
    project.run("run", "sweep.yaml")
    assert_undisturbed(project, calm, TRIALS + 1)


def test_the_same_sweep_is_started_twice_at_once(project, calm):
    for process in [project.start("run", "sweep.yaml") for _ in range(2)]:
        project.finish(process)
    assert_undisturbed(project, calm)


def test_a_model_that_is_damaged_during_the_run_is_trained_again(project, calm):
    project.write("steps.linger", "")
    process = project.start("run", "sweep.yaml", "resources.cpus=1", "repeats=1")
    project.wait(process, lambda: project.manifests("train"))
    (model,) = project.folder.glob("runs/store/train/*/*/model.safetensors")
    model.write_bytes(model.read_bytes()[::-1])
    (project.folder / "steps.linger").unlink()
    project.finish(process)
    assert len(list(project.folder.glob("runs/store/train/*/*/model.safetensors"))) == 2
    first = calm.results(timings=False).query("repeat == 0")
    assert project.results().top1.tolist() == first.top1.tolist()


ON_A_CARD = """
import os, torch
from pathlib import Path
from ray import tune
from watched import watched

def strike(module, inputs):
    if os.environ.get("SPOILT"):
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")
    if module.training and len(inputs[0]) > 2:
        share = tune.get_context().get_trial_resources().required_resources["GPU"]
        with open(Path.home() / "shares", "a") as shares:
            print(share, file=shares)
        if share < module.needs:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if not module.needs:
            os.environ["SPOILT"] = "1"

def needing(num_classes, share):
    model = watched(num_classes)
    model[0].needs = share * float((Path.home() / "one").read_text())
    model[0].register_forward_pre_hook(strike)
    return model

def asserting(num_classes):
    return needing(num_classes, 0)

def fitting(num_classes):
    return needing(num_classes, 0.5)

def whole(num_classes):
    return needing(num_classes, 1)
"""


@pytest.fixture
def carded(project):
    """With one logical GPU, and models that read a file in the user's home."""
    project.env |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}', "HOME": str(project.folder)}
    project.env["ACE_RAY_LOGICAL_GPUS"] = "1"
    return project.write("carded.py", ON_A_CARD).write("one", "1")


def test_trials_share_a_card_until_they_run_out_and_the_results_are_the_same(carded):
    sweep = ("run", "sweep.yaml", "models=carded.py:whole", "prune=")
    carded.run(*sweep)
    shares = (carded.folder / "shares").read_text().split()
    assert (shares[0], shares[-1], shares.count("0.5") <= 2) == ("0.5", "1.0", True)
    packed = carded.results(timings=False)
    (carded.folder / "runs").rename(carded.folder / "packed")
    carded.run(*sweep, "resources.gpus=1")
    assert_frame_equal(carded.results(timings=False), packed, check_exact=True)


def test_a_cuda_error_fails_only_the_model_that_caused_it(carded):
    models = "models=[carded.py:asserting, carded.py:fitting]"
    output = carded.run("run", "sweep.yaml", models, "prune=", "resources.gpus=1", status=1)
    assert "asserting #0: AcceleratorError: CUDA error" in output
    assert carded.results().dropna(subset="top1").model.tolist() == ["carded.py:fitting"] * 2


@pytest.mark.skipif(bool(graphics_card()), reason="this machine has a GPU")
def test_a_card_that_torch_cannot_use_ends_the_sweep(carded):
    carded.env["ACE_RAY_LOGICAL_GPUS"] = None
    assert "resources.gpus=0" in carded.run("run", "sweep.yaml", status=2)
    assert not steps(carded)


GREEDY = """
import time
from net import build

def swell(module, inputs):
    if module.training and len(inputs[0]) > 2:
        module.ballast = b"x" * (5 << 30)
        time.sleep(60)

def greedy(num_classes):
    model = build(num_classes)
    model[0].register_forward_pre_hook(swell)
    return model
"""


def test_a_trial_that_runs_out_of_memory_fails_alone(project):
    memory = psutil.virtual_memory()
    if memory.available < 8 << 30:
        pytest.skip("needs 8 GiB free")
    limit = (memory.total - memory.available + (5 << 30)) / memory.total
    project.write("greedy.py", GREEDY).env["RAY_memory_usage_threshold"] = str(limit)
    models = "models=[greedy.py:greedy, net.py:build]"
    output = project.run("run", "sweep.yaml", models, "repeats=1", "prune=", status=1)
    assert "greedy.py:greedy #0: out of memory: lower batch_size" in output
    assert project.results().dropna(subset="top1").model.tolist() == ["net.py:build"]
