import time

import pytest
import torch

import models
from models import ModelError, OutOfReach, origins

OLD, NEW = "a" * 40, "b" * 40


def value(**options):
    return models.fetch_weights("fibernet", **options).state["w"].item()


def test_pinning_downloads_nothing_and_a_download_then_serves_offline(hub):
    hub.publish("me/net", OLD, {"w": torch.ones(1)})
    origin = origins.pinned("hf:me/net")
    assert origin == f"hf:me/net@{OLD}"
    assert "GET" not in hub.requests and not origins.is_cached(origin)

    assert value(weights="hf:me/net", origin=origin) == 1
    hub.close()
    assert origins.is_cached(origin)
    assert origins.pinned("hf:me/net") == origin
    assert value(weights="hf:me/net") == 1


def test_an_origin_keeps_its_weights_when_the_repo_moves_on(hub):
    hub.publish("me/net", OLD, {"w": torch.ones(1)})
    origin = origins.pinned("hf:me/net")
    hub.publish("me/net", NEW, {"w": torch.zeros(1)})
    assert value(weights="hf:me/net", origin=origin) == value(weights=origin) == 1
    assert not origins.is_superseded("hf:me/net", origin)

    assert value(weights="hf:me/net") == 0
    assert origins.is_superseded("hf:me/net", origin)


def test_no_network_is_said_at_once(hub):
    hub.close()
    began = time.monotonic()
    with pytest.raises(OutOfReach, match=r"timm/resnet18\.a1_in1k is not in this machine's cache"):
        models.fetch_weights("resnet18", pretrained=True)
    with pytest.raises(OutOfReach):
        models.fetch_weights("fibernet", weights=f"hf:me/net@{OLD}")
    assert time.monotonic() - began < 5


def test_a_repo_of_timms_needs_no_config_offline(hub):
    hub.cache("timm/inception_v3.tv_in1k", OLD, {"w": torch.ones(1)})
    hub.close()
    weights = models.fetch_weights("inception_v3", weights="hf:timm/inception_v3.tv_in1k")
    assert weights.std == (0.5,) * 3


def test_a_repo_that_is_not_there_is_no_fault_of_the_network(hub):
    with pytest.raises(ModelError, match="Hugging Face has no me/nte"):
        origins.pinned("hf:me/nte")
