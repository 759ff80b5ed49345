import json

import pytest
import safetensors.torch
import timm
import torch

import models
from ace_ray.wording import closest
from models import ModelError, UnknownName, names
from models.origins import PRETRAINED_REPOS

TINY = "timm/test_efficientnet.r160_in1k"


def as_if_trained(name, **options):
    torch.manual_seed(0)
    net = timm.create_model(name.removeprefix("timm/"), **options)
    for norm in net.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        net(torch.randn(8, 3, *[options.get("img_size", 32)] * 2))
    return net.eval()


@pytest.mark.parametrize(
    ("name", "options", "pretrained"),
    [
        (TINY, {}, True),
        (TINY, {"pretrained": False}, False),
        (TINY, {"weights": "mine.pt"}, False),
        ("timm/test_efficientnet", {}, False),
        ("timm/net.py:build", {}, False),
    ],
)
def test_a_name_with_a_tag_is_pretrained(name, options, pretrained):
    assert names.with_defaults(name, options)["pretrained"] is pretrained


@pytest.mark.parametrize(
    ("name", "options"), [(TINY, {}), ("timm/Test_EfficientNet", {"pretrained": True})]
)
def test_a_model_has_timms_weights_and_normalisation(hub, name, options):
    theirs = as_if_trained(TINY)
    hub.cache(TINY, "a" * 40, theirs.state_dict())
    images = torch.randn(2, 3, 40, 40)
    assert torch.equal(models.build(name, 1000, 40, **options).eval()(images), theirs(images))
    assert models.normalisation(name, **options) == tuple(
        map(theirs.default_cfg.get, ["mean", "std"])
    )
    assert models.normalisation("timm/tf_efficientnet_lite0.in1k") == ((0.5,) * 3,) * 2

    ours = models.build(name, 3, 40, **options)
    assert torch.equal(ours.conv_head.weight, theirs.conv_head.weight)
    assert 0 < ours(images).abs().max() < 1


def test_a_skeleton_draws_only_its_head_and_keeps_its_buffers():
    net = models.skeleton("timm/resnetblur18", 3, 32)
    assert not net.layer4[0].conv1.weight.any()
    assert net.fc.weight.any()
    assert net.layer4[0].aa.filt.sum() == pytest.approx(512)
    assert models.architecture("timm/test_resnet", 3, 32).conv1[0].weight.any()


def test_a_model_of_fixed_size_takes_another(tmp_path):
    theirs = as_if_trained("timm/test_vit", img_size=160)
    torch.save(theirs.state_dict(), tmp_path / "w.pt")
    ours = models.build("timm/test_vit", 3, 64, weights=tmp_path / "w.pt")
    assert ours(torch.zeros(2, 3, 64, 64)).shape == (2, 3)
    assert torch.equal(ours.blocks[0].attn.qkv.weight, theirs.blocks[0].attn.qkv.weight)
    assert ours.pos_embed.shape[1] == 17 and ours.pos_embed.any()


def test_weights_without_a_head_fit_and_those_of_another_model_do_not(tmp_path):
    torch.save(as_if_trained(TINY, num_classes=0).state_dict(), tmp_path / "w.pt")
    assert models.build(TINY, 3, 32, weights=tmp_path / "w.pt").classifier.weight.any()
    with pytest.raises(ModelError, match="do not fit"):
        models.build("timm/test_resnet", 3, 32, weights=tmp_path / "w.pt")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("timm/mobilenetv4_conv_smal", "timm/mobilenetv4_conv_small"), (TINY[:-1], TINY)],
)
def test_an_unknown_name_or_tag_comes_with_the_known_ones(typed, meant):
    with pytest.raises(UnknownName) as caught:
        models.build(typed, 3, 32)
    assert closest(caught.value.typed, caught.value.known) == meant


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v3_small",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "resnet18")
        ),
    ],
)
def test_a_baseline_gives_the_logits_of_timms_copy(hub, name):
    theirs = as_if_trained(PRETRAINED_REPOS[name])
    hub.cache(PRETRAINED_REPOS[name], "a" * 40, theirs.state_dict())
    images = torch.randn(2, 3, 32, 32)
    ours = models.build(name, 1000, 32, pretrained=True).eval()
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-3, rtol=1e-3)
    # So a model that started from other weights loads into the same module.
    assert repr(ours) == repr(models.architecture(name, 1000, 32))


def test_a_port_from_tensorflow_is_refused_for_a_baseline(tmp_path):
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "tf_efficientnet_b0"}))
    with pytest.raises(ModelError, match="for timm/tf_efficientnet_b0"):
        models.fetch_weights("efficientnet_b0", weights=tmp_path)
