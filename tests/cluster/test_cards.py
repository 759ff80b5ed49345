"""What is decided about GPUs without Ray, and without a GPU."""

import sys
from types import SimpleNamespace

import pytest

from sweeps import machine
from sweeps.errors import SweepError, UnusableCard, explain, fills_card, spoils_process
from sweeps.execution.ray.packing import Packer
from sweeps.execution.ray.resources import Request
from sweeps.remote import head
from sweeps.stages.context import LOGICAL_GPUS, Context

GIB = 1 << 30
EIGHTH = Request(cpus=1, gpus=0.125)
NVIDIA_SMI = """#!/bin/sh
case "$*" in
*--id=1*|*--id=GPU-b*) echo NVIDIA A10G ;;
*--id=0*) echo Tesla T4 ;;
*--id=*) exit 6 ;;
*) printf 'Tesla T4\\nNVIDIA A10G\\n' ;;
esac
"""


def stage(memory=0, needs=(), subject="net"):
    return SimpleNamespace(KIND="train", subject=subject, memory=memory, needs=needs)


@pytest.mark.parametrize(
    ("card", "job", "share"),
    [
        (80, [stage(GIB)], 0.125),
        (24, [stage(GIB)], 0.25),
        (24, [stage(GIB), stage(8 * GIB)], 0.5),
        (24, [stage(needs=[stage(8 * GIB)])], 0.5),
        (24, [stage(40 * GIB)], 1),
        (80, [stage()], 1),
    ],
)
def test_a_trial_gets_the_share_that_its_memory_needs(card, job, share):
    assert Packer(card * GIB).sized(EIGHTH, job) == Request(cpus=1, gpus=share)


def test_a_trial_that_runs_out_gets_twice_as_much_up_to_a_whole_card():
    packer, shares = Packer(80 * GIB), [0.125]
    while packer.ran_out(stage(GIB), shares[-1]):
        shares.append(packer.sized(EIGHTH, [stage(GIB)]).gpus)
    assert shares == [0.125, 0.25, 0.5, 1]
    assert packer.sized(EIGHTH, [stage(GIB, subject="another")]) == EIGHTH


@pytest.mark.parametrize(
    ("text", "full", "spoilt"),
    [
        ("CUDA error: device-side assert triggered", False, True),
        ("CUDA error: out of memory", True, True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True, True),
        ("mat1 and mat2 shapes cannot be multiplied", False, False),
    ],
)
def test_a_cuda_error_is_known_even_inside_another(text, full, spoilt):
    error = SweepError("net.py:build failed")
    error.__cause__ = RuntimeError(text)
    assert (fills_card(error), spoils_process(error)) == (full, spoilt)
    assert ("out of GPU memory" in explain(error)) == full


@pytest.mark.parametrize(
    ("visible", "name"),
    [("0,1", "Tesla T4"), ("1,0", "NVIDIA A10G"), ("GPU-b", "NVIDIA A10G")]
    + [(none, None) for none in ("", "-1", "7")],
)
def test_the_card_named_is_the_one_that_cuda_takes(tmp_path, monkeypatch, visible, name):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.graphics_card() == name


@pytest.mark.skipif(bool(machine.graphics_card()), reason="this machine has a GPU")
@pytest.mark.parametrize(("cuda", "advice"), [("13.0", "series 580"), (None, "built for CUDA")])
def test_a_card_that_torch_cannot_use_is_refused(monkeypatch, cuda, advice):
    import torch

    monkeypatch.setattr(torch.version, "cuda", cuda)
    context = Context(store=None, wants_gpu=True, threads=torch.get_num_threads())
    with pytest.raises(UnusableCard, match=f"{advice}.*resources.gpus=0"):
        context.prepare_torch()
    monkeypatch.setenv(LOGICAL_GPUS, "1")
    assert context.prepare_torch() and context.device == "cpu"


def test_a_second_machine_is_told_to_copy_the_key_and_makes_no_other(tmp_path, monkeypatch):
    from ray.autoscaler import sdk

    instances = {"Reservations": [{"Instances": [{"KeyName": "ray-autoscaler_1_us-east-1"}]}]}
    ec2 = SimpleNamespace(describe_instances=lambda Filters: instances)
    monkeypatch.setitem(sys.modules, "boto3", SimpleNamespace(client=lambda *_: ec2))
    monkeypatch.setattr(sdk, "get_head_node_ip", lambda _: "192.0.2.1")
    monkeypatch.delattr(sdk, "bootstrap_config")
    monkeypatch.setenv("HOME", str(tmp_path))
    provider, auth = {"type": "aws", "region": "us-east-1"}, {"ssh_user": "ubuntu"}
    launcher = {"cluster_name": "ace-ray", "provider": provider, "auth": auth}
    file = SimpleNamespace(path="cluster.yaml", launcher=launcher)
    with pytest.raises(SweepError, match=r"ray-autoscaler_1_us-east-1\.pem.*copy it"):
        head.ask_the_launcher(file)
    (key := tmp_path / ".ssh/ray-autoscaler_1_us-east-1.pem").parent.mkdir()
    key.touch()
    assert head.ask_the_launcher(file) == ("192.0.2.1", auth | {"ssh_private_key": str(key)})
