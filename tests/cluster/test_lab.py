"""One story, in order, on the lab of lab.sh: `make test-cluster`.

The cluster file is cluster-lab.yaml with the lab's addresses. Its workers start from zero, as on
AWS, and each advertises two CPUs and one GPU that it does not have.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests
import yaml
from pyarrow import fs

from sweeps.remote.config import ClusterFile
from sweeps.remote.head import ask_the_launcher

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("ACE_RAY_LAB" not in os.environ, reason="run it with make test-cluster"),
]

LAB = Path(os.environ.get("ACE_RAY_LAB", ""))
CHECKOUT = Path(__file__).parents[2]
WORKERS = {"worker1": "10.77.0.11", "worker2": "10.77.0.12"}
S3 = "endpoint_override=10.77.0.1:8333&scheme=http&region=us-east-1"
STORE = f"s3://lab/store?{S3}"
SWEEP = """
data: {source: photos, size: 8, split: {train: 0.3, val: 0.1, test: 0.1, calibration: 0.5}}
repeats: 4
models: ["models.py:build"]
train: {epochs: 20, lr: 0.01}
prune: {criteria: [ace-do], ratios: [0.5], layers: dense}
"""


@pytest.fixture(scope="module")
def laptop(new_project):
    laptop = new_project().with_photos(per_class=60).write("sweep.yaml", SWEEP)
    # Under this name it would shadow our package, on any node that put it on sys.path.
    shutil.copy(Path(__file__).with_name("held_net.py"), laptop.folder / "models.py")
    return laptop.write("cluster.yaml", json.dumps(cluster_file()))


def cluster_file():
    from ray.autoscaler._private.util import prepare_config

    config = yaml.safe_load((CHECKOUT / "cluster-lab.yaml").read_text())
    config["metadata"]["ace-ray"] |= {"store": STORE, "resources": {"cpus": 1}}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(LAB / "key")}
    config["provider"] |= {"head_ip": "10.77.0.10", "worker_ips": list(WORKERS.values())}
    for role, size in (("head", "--num-cpus=1"), ("worker", "--num-cpus=2 --num-gpus=1")):
        start = f"ray start {size} --object-store-memory=200000000"
        key = f"{role}_start_ray_commands"
        config[key] = [command.replace("ray start", start) for command in config[key]]
    # The local provider takes node types only in a file that has been through this.
    config = prepare_config(config)
    kinds = config["available_node_types"]
    kinds[config["head_node_type"]] |= {"min_workers": 0, "max_workers": 0}
    kinds["gpu"] = {"node_config": {}, "resources": {"CPU": 2, "GPU": 1}}
    kinds["gpu"] |= {"min_workers": 0, "max_workers": 2}
    return config | {"idle_timeout_minutes": 60}


def ray(laptop, verb):
    command = [Path(sys.executable).with_name("ray"), verb, "--yes", laptop.folder / "cluster.yaml"]
    subprocess.run(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, check=True, timeout=900)


def until(condition, process=None, seconds=900):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        assert not process or process.poll() is None, process.communicate()[0]
        time.sleep(1)
    return found


def stored(pattern):
    """The files in the bucket that match, each with its listing."""
    bucket, root = fs.FileSystem.from_uri(STORE)
    listed = bucket.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    return [info for info in listed if info.is_file and Path(info.path).match(pattern)]


def manifests(kind):
    bucket, _ = fs.FileSystem.from_uri(STORE)
    files = stored(f"{kind}/*/manifest.json")
    return [json.loads(bucket.open_input_stream(file.path).read()) for file in files]


def assert_same_as_local(laptop, name):
    results, local = (laptop.results(each, timings=False) for each in (name, "local"))
    assert len(local) == 8
    pd.testing.assert_frame_equal(results, local, check_exact=True)
    for kind in ("train", "prune"):  # down to the last bit of each weight
        here = [json.loads(path.read_text()) for path in laptop.manifests(kind)]
        assert weights(manifests(kind)) == weights(here) and len(weights(here)) == 4


def weights(manifests):
    return {manifest["files"]["model.safetensors"]["sha256"] for manifest in manifests}


def hold():
    for worker in WORKERS:
        for note in (LAB / worker).glob("held-*"):
            note.unlink()
        (LAB / worker / "hold").touch()


def release():
    for worker in WORKERS:
        (LAB / worker / "hold").unlink(missing_ok=True)


@contextmanager
def bucket_away():
    (server,) = [each for each in psutil.process_iter() if each.name() == "weed"]
    server.suspend()
    try:
        yield
    finally:
        server.resume()


def cards_held():
    """The GPU that each trial in mid-training was given, by node, once all four are there."""
    cards = {w: [note.read_text() for note in (LAB / w).glob("held-*")] for w in WORKERS}
    return cards if sum(bool(card) for each in cards.values() for card in each) == 4 else None


@pytest.fixture(scope="module")
def mlflow_runs(laptop):
    """Asks the cluster's MLflow for a sweep's runs, through `ace-ray ui --cluster`."""
    ui = laptop.start("ui", "--cluster", "cluster.yaml", "--port", "5050")
    assert "http://127.0.0.1:5050" in ui.stdout.readline()
    assert "<title>MLflow" in requests.get("http://127.0.0.1:5050").text
    api = "http://127.0.0.1:5050/api/2.0/mlflow"

    def runs(name):
        found = requests.get(f"{api}/experiments/get-by-name", {"experiment_name": name}).json()
        query = {"experiment_ids": [found["experiment"]["experiment_id"]]}
        return [
            run["info"] for run in requests.post(f"{api}/runs/search", json=query).json()["runs"]
        ]

    yield runs
    ui.terminate()
    laptop.finish(ui)


def test_ray_up_installs_the_checkout_on_the_head(laptop):
    bucket, _ = fs.FileSystem.from_uri(f"{STORE}&allow_bucket_creation=true")
    ray(laptop, "up")
    bucket.create_dir("lab")
    assert list(LAB.glob("head/home/ace-ray/venv/lib/*/site-packages/sweeps/cli.py"))


def test_the_launcher_names_the_head_as_it_must_in_a_cloud(laptop):
    host, auth = ask_the_launcher(ClusterFile.read(laptop.folder / "cluster.yaml"))
    assert (host, auth["ssh_private_key"]) == ("10.77.0.10", str(LAB / "key"))


@pytest.mark.parametrize("port", [5000, 8265])
def test_mlflow_and_the_dashboard_take_no_outside_connection(port):
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://10.77.0.10:{port}", timeout=10)


def test_a_wrong_token_is_refused(laptop, monkeypatch):
    monkeypatch.setitem(laptop.env, "RAY_AUTH_TOKEN", "wrong")
    assert "refused this machine's Ray token" in laptop.run("attach", status=2)


def test_a_request_that_no_node_can_meet_is_an_error(laptop):
    output = laptop.run("submit", "sweep.yaml", "resources.gpus=2", status=2)
    assert "2 GPUs, which no node can give" in output
    assert "2 CPUs with 1 GPUs" in output, "it counts the workers that could start"
    assert not list(LAB.glob("worker*/home/ace-ray/src")), "and none has"


def test_a_sweep_scales_up_packs_the_cards_and_outlives_the_laptop_and_an_outage(laptop):
    uploaded = {file.path: file.mtime for file in stored("uploads/*/*")}
    hold()
    submit = laptop.start("submit", "sweep.yaml")
    assert until(cards_held, submit) == {"worker1": ["0", "0"], "worker2": ["0", "0"]}
    laptop.signal(submit, signal.SIGKILL)
    submit.communicate()
    assert uploaded and uploaded == {file.path: file.mtime for file in stored("uploads/*/*")}
    assert "another version" in laptop.run("submit", "sweep.yaml", "seed=1", status=2)
    assert "is running" in laptop.run("store", "--store", STORE, "--forget", "sweep", status=2)
    with bucket_away():
        release()
        time.sleep(120)

    output = laptop.run("attach")
    assert "Report: " in output and "INFO" not in output
    assert {manifest["node"] for manifest in manifests("train")} == set(WORKERS)
    counted_on = {node for each in manifests("score") for node in each["result"]["counted_on"]}
    assert counted_on == set(WORKERS.values())


def test_the_results_equal_a_local_run(laptop):
    laptop.run("run", "sweep.yaml", "name=local", "resources.cpus=1")
    assert_same_as_local(laptop, "sweep")


def test_forgetting_a_sweep_empties_the_bucket(laptop):
    assert "nothing to drop" in laptop.run("store", "--store", STORE, "--drop")
    laptop.run("store", "--store", STORE, "--forget", "sweep", "--yes")
    assert {Path(file.path).parts[2] for file in stored("*")} == {"uploads"}


def test_cancel_leaves_no_run_running(laptop, mlflow_runs):
    hold()
    laptop.run("submit", "sweep.yaml", "name=faults", "--detach")
    until(cards_held)
    assert [run["status"] for run in mlflow_runs("faults")] == ["RUNNING"] * 4
    assert "Stopped faults" in laptop.run("cancel", "faults")
    assert "RUNNING" not in {run["status"] for run in mlflow_runs("faults")}
    assert len(stored("train/*/checkpoint")) == 4


def test_a_worker_killed_in_mid_training_changes_nothing(laptop, mlflow_runs):
    hold()
    submit = laptop.start("submit", "sweep.yaml", "name=faults")
    assert until(cards_held, submit)["worker2"]
    os.kill(int((LAB / "worker2.pid").read_text()), signal.SIGKILL)
    (tunnel,) = psutil.Process(submit.pid).children()
    tunnel.kill()  # and the laptop's network drops too
    release()
    output = laptop.finish(submit)

    assert output.count("Lost the connection") == output.count("Checking the models: 0:00:00") == 1
    assert [manifest["node"] for manifest in manifests("train")] == ["worker1"] * 4
    assert_same_as_local(laptop, "faults")
    statuses = [run["status"] for run in mlflow_runs("faults")]
    assert statuses == ["FINISHED"] * 9, "one for each row, and the report"


def test_fetched_results_outlive_the_cluster_and_its_bucket(laptop):
    laptop.run("fetch", "faults", "--home", "kept")
    ray(laptop, "down")
    assert "ray up" in laptop.run("attach", status=2)
    laptop.run("store", "--store", STORE, "--forget", "faults", "--yes")

    assert (laptop.folder / "kept" / "faults" / "report.html").exists()
    assert "Wrote" in laptop.run("export", "faults", "--home", "kept", "--out", "model.pt2")
