import copy
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import ace_ray
import models
from ace_ray.errors import InputError
from ace_ray.measuring import count_bytes, count_params
from ace_ray.shipping import from_bytes, to_bytes


def tied():
    net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
    net[2].weight = net[0].weight
    return net


def test_a_pruned_model_loads_in_a_new_process(tmp_path):
    images = torch.randn(8, 3, 32, 32)
    net = models.build("fibernet", 3, 32)
    small = ace_ray.prune(net, [(images, torch.arange(8) % 3)], ratio=0.5, criterion="magnitude")
    ace_ray.save(small, tmp_path / "small.safetensors")
    assert (tmp_path / "small.safetensors").stat().st_size == count_bytes(small)
    assert count_bytes(small) < count_bytes(net) / 3

    torch.save((images, small.eval()(images)), tmp_path / "expected.pt")
    script = """
import torch, ace_ray, models
images, logits = torch.load("expected.pt")
net = ace_ray.load(models.build("fibernet", 3, 32), "small.safetensors")
torch.testing.assert_close(net(images), logits)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_the_bytes_do_not_depend_on_the_memory_format():
    net = models.build("fibernet", 3, 32)
    assert to_bytes(copy.deepcopy(net).to(memory_format=torch.channels_last)) == to_bytes(net)


def test_tied_weights_are_stored_once_and_come_back_tied():
    net, inputs = tied(), torch.randn(2, 64)
    data = to_bytes(net)
    loaded = from_bytes(tied(), data)
    assert len(data) == count_bytes(net) < 2 * net[0].weight.nbytes
    assert torch.equal(loaded(inputs), net(inputs))
    assert count_params(loaded) == count_params(net)


def test_a_module_that_checks_its_version_on_loading():
    net = models.build("mnasnet0_5", 3)
    assert to_bytes(from_bytes(models.build("mnasnet0_5", 3), to_bytes(net))) == to_bytes(net)


def test_overlapping_views_are_saved():
    net, numbers = nn.Module(), torch.arange(6.0)
    net.register_buffer("all", numbers)
    net.register_buffer("tail", numbers[4:])
    assert safetensors.torch.load(to_bytes(net))["tail"].tolist() == [4, 5]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.text('abé"\\ 蜂', min_size=1, max_size=4),
        st.tuples(
            st.lists(st.integers(0, 12), max_size=4),
            st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool]),
        ),
        max_size=12,
    )
)
def test_count_bytes_is_exact(buffers):
    net = nn.Module()
    for name, (shape, dtype) in buffers.items():
        net.register_buffer(name, torch.zeros(shape, dtype=dtype))
    assert count_bytes(net) == len(to_bytes(net))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: torch.save(tied(), path), "not a safetensors file"),
        (lambda path: path.write_bytes(to_bytes(tied())[:-9]), "damaged"),
        (lambda path: ace_ray.save(nn.Conv2d(1, 1, 1), path), "weight"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, write, message):
    write(path := tmp_path / "net.safetensors")
    with pytest.raises(InputError, match=f"net.safetensors.*{message}"):
        ace_ray.load(tied(), path)
