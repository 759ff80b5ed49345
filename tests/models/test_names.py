import subprocess
import sys

import pytest
import torchvision

from ace_ray.wording import closest
from models import ModelError, UnknownName, names


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fcn_resnet50", {}, "no model named"),
        ("net.py", {}, "as in my_net.py:build"),
        ("resnet18", {"pretraind": True}, "Its options are pretrained, weights"),
        ("resnet18", {"t": 3}, "no option 't'"),
        ("resnet18", {"pretrained": "yes"}, "true or false"),
        ("resnet18", {"pretrained": True, "weights": "hf:a/b"}, "not both"),
        ("resnet18", {"weights": "old/best.pt"}, "does not exist"),
        ("resnet18", {"weights": True}, "must be a path"),
        ("fibernet", {"pretrained": True}, "no pretrained weights"),
        ("fibernet", {"t": 1}, "at least 2"),
        ("fibernet", {"t": 2.5}, "whole number"),
        ("fibernet", {"schedule": "fastest"}, "first, cheapest"),
        ("fibernet", {"reduce": "max"}, "defiber, maxpool, avgpool"),
    ],
)
def test_a_fault_is_named(name, options, message):
    with pytest.raises(ModelError, match=message):
        names.check(name, 32, options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("fibrenet", "fibernet"), ("ResNet-18", "resnet18"), ("resnt50", "resnet50")],
)
def test_an_unknown_name_comes_with_the_known_ones(typed, meant):
    with pytest.raises(UnknownName) as caught:
        names.check(typed, 32, {})
    assert closest(caught.value.typed, caught.value.known) == meant


def test_every_real_name_passes_with_its_defaults():
    assert list(names.TORCHVISION) == torchvision.models.list_models(torchvision.models)
    for name in [*names.OWN, *names.TORCHVISION]:
        options = names.with_defaults(name, {})
        names.check(name, 224, options)
        assert options["pretrained"] is False


def test_given_options_win_over_defaults():
    options = names.with_defaults("fibernet", {"t": 5})
    assert (options["t"], options["schedule"], options["reduce"]) == (5, "first", "defiber")


@pytest.mark.parametrize(
    ("weights", "repo"),
    [
        ("hf:timm/vgg16.tv_in1k", "timm/vgg16.tv_in1k"),
        ("timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
        ("old/best.PTH", None),
        ("./old/best", None),
        ("/old/best", None),
    ],
)
def test_a_repo_is_told_from_a_path(weights, repo):
    assert names.hub_repo(weights) == repo


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys, models, models.names
models.names.check("fibernet", 32, {})
models.names.check("vgg16", 32, {"pretrained": True})
assert "torch" not in sys.modules
models.build("fibernet", 2, 32), models.build("vgg_mini", 2, 32), models.normalisation("vgg_mini")
assert "torchvision" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
