import pytest
import torch
import torchvision
from torch.nn.functional import cross_entropy

import models
from ace_ray.measuring import count_params
from models import ModelError, names

PARAMETERS = {
    "squeezenet1_0": 1_248_424,
    "shufflenet_v2_x1_0": 2_278_604,
    "mobilenet_v3_small": 2_542_856,
    "mobilenet_v2": 3_504_872,
    "efficientnet_b0": 5_288_548,
    "googlenet": 6_624_904,
    "densenet121": 7_978_856,
    "resnet18": 11_689_512,
    "efficientnet_v2_s": 21_458_488,
    "vgg16": 138_357_544,
}


def assert_trains(net, size, classes):
    logits = net.train()(torch.randn(2, 3, size, size))
    assert logits.shape == (2, classes)
    cross_entropy(logits, torch.tensor([0, 1])).backward()
    assert all(parameter.grad.sum().isfinite() for parameter in net.parameters())
    assert next(net.parameters()).grad.any()


@pytest.mark.parametrize("name", names.BASELINES)
def test_a_baseline_has_its_known_size_and_trains_at_32_px(name):
    torch.manual_seed(0)
    net = models.build(name, 1000, 32)
    assert count_params(net) == PARAMETERS[name]
    assert_trains(net, 32, 1000)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*names.OWN, *names.BASELINES])
@pytest.mark.parametrize("size", [200, 224])
def test_every_model_trains_on_large_images(name, size):
    torch.manual_seed(0)
    assert_trains(models.build(name, 10, size), size, 10)


@pytest.mark.parametrize(("name", "size"), names.SMALLEST_SIZE.items())
def test_the_smallest_size_is_exact(name, size):
    net = models.build(name, 2, size).eval()
    assert net(torch.zeros(1, 3, size, size)).shape == (1, 2)
    with pytest.raises(RuntimeError):
        net(torch.zeros(1, 3, size - 1, size - 1))
    with pytest.raises(ModelError, match=f"at least {size} px"):
        models.build(name, 2, size - 1)


@pytest.mark.parametrize(("size", "inputs"), [(8, 128), (20, 512), (32, 2048), (75, 2048)])
def test_vgg_mini_stays_small_at_any_size(size, inputs):
    net = models.build("vgg_mini", 10, size)
    shapes = [tuple(layer.weight.shape) for layer in net.classifier[::2]]
    assert shapes == [(1024, inputs), (1024, 1024), (10, 1024)]
    assert_trains(net, size, 10)


@pytest.mark.slow
def test_vgg_starts_from_torchvisions_distribution():
    ours = models.build("vgg11_bn", 10).state_dict()
    for key, theirs in torchvision.models.vgg11_bn(num_classes=10).state_dict().items():
        spread = pytest.approx(theirs.float().square().mean().item(), rel=0.2)
        assert ours[key].float().square().mean().item() == spread, key


def test_the_seed_decides_the_weights():
    def weights(seed):
        torch.manual_seed(seed)
        return torch.nn.utils.parameters_to_vector(models.build("fibernet", 2, 32).parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


def test_any_torchvision_classifier_builds_by_name():
    assert_trains(models.build("mnasnet0_5", 3, 32), 32, 3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("inception_v3", 96), ("vit_b_32", 64)])
def test_classifiers_with_auxiliary_heads_or_a_fixed_size(name, size):
    assert models.build(name, 3, size)(torch.zeros(2, 3, size, size)).shape == (2, 3)


@pytest.mark.parametrize("name", ["alexnet", "vit_b_16"])
def test_a_size_that_a_classifier_cannot_take_fails_at_once(name):
    with pytest.raises(ModelError, match=f"{name}.* 20 px images"):
        models.build(name, 3, 20)
