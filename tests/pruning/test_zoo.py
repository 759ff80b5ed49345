import pytest
import torch

import models
from ace_ray.pruning import find_targets, prune, restore
from models.names import BASELINES
from tests.pruning import nets

QUICK = ["fibernet", "shufflenet_v2_x1_0", "mobilenet_v3_small"]
OTHERS = ["regnet_y_400mf"]
SLOW = [pytest.param(n, marks=pytest.mark.slow) for n in (*BASELINES, *OTHERS) if n not in QUICK]


def build(name):
    return models.build(name, num_classes=nets.CLASSES, image_size=32)


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_every_hidden_layer_shrinks_twice_and_is_restored(name):
    model, batches = nets.lively(build(name), 32), nets.batches(8, size=32)
    images = batches[0][0]
    assert list(find_targets(model, images, "all").skipped.values()) == [
        "produces the model's output"
    ]
    once = prune(model, batches, ratio=0.5, criterion="ace")
    twice = prune(once, batches, budget={"macs": 0.7})
    assert nets.parameters(twice) < nets.parameters(once) < 0.35 * nets.parameters(model)
    assert torch.equal(restore(build(name), twice.state_dict()).eval()(images), twice(images))
    twice.train()(images).sum().backward()


@pytest.mark.slow
def test_an_indexed_shuffle_exports():
    onnxruntime = pytest.importorskip("onnxruntime")
    small, images = (
        prune(nets.lively(nets.shuffled()), nets.batches(), ratio=0.5),
        nets.batches()[0][0],
    )
    torch.testing.assert_close(
        torch.export.export(small, (images,)).module()(images), small(images)
    )
    proto = torch.onnx.export(small, (images,), input_names=["x"], verbose=False).model_proto
    (logits,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(
        None, {"x": images.numpy()}
    )
    torch.testing.assert_close(torch.from_numpy(logits), small(images))
