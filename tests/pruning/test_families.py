"""A few of the families in benchmarks/pruning/survey.py, and the backbones of `models: auto`."""

import pytest
import timm
import torch

import ace_ray
from ace_ray.counting import count_macs
from ace_ray.pruning import find_targets
from ace_ray.shipping import Card, export
from tests.pruning import nets

pytestmark = pytest.mark.filterwarnings("error::ace_ray.pruning.PruningWarning")

QUICK = ["convnextv2_atto", "fasternet_t0", "mobilenetv4_conv_small", "rexnet_100"]
SLOW = [
    "dpn48b",
    "eca_resnext26ts",
    "efficientnet_b0",
    "mobilenetv3_large_100",
    "mobilenetv3_small_100",
    "nf_regnet_b0",
    "res2next50",
    "resnest14d",
    "resnet18",
]


def build(name):
    return timm.create_model(name, num_classes=nets.CLASSES)


@pytest.mark.parametrize("name", QUICK + [pytest.param(n, marks=pytest.mark.slow) for n in SLOW])
def test_every_hidden_layer_is_cut_and_the_result_loads(name, tmp_path):
    model, images = nets.lively(build(name), 32), torch.randn(2, 3, 32, 32)
    skipped = set(find_targets(model, images).skipped.values())
    assert skipped - {"has a single unit"} == {"produces the model's output"}
    small = ace_ray.prune(model, [images], ratio=0.4, criterion="magnitude")
    assert count_macs(small, images) < 0.5 * count_macs(model, images)
    ace_ray.save(small, tmp_path / "small.safetensors")
    loaded = ace_ray.load(build(name), tmp_path / "small.safetensors")
    assert torch.equal(loaded(images), small(images))


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
def test_half_the_multiply_adds_export(name, tmp_path):
    model, batches = nets.lively(build(name), 32), nets.batches(16, size=32)
    small = ace_ray.prune(model, batches, budget={"macs": 0.5})
    assert count_macs(small, batches[0][0]) <= 0.5 * count_macs(model, batches[0][0])
    card = Card(classes=list("abcde"), size=32, resize=32, mean=(0, 0, 0), std=(1, 1, 1))
    assert export(small, card, tmp_path / "small.onnx") < 1e-2
