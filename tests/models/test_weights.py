import json

import pytest
import safetensors.torch
import torch
from sklearn.datasets import load_sample_image
from torch import nn

import models
from models import ModelError
from models.layouts import in_torchvision_layout
from models.origins import PRETRAINED_REPOS
from models.weights import IMAGENET

SAVERS = {
    "w.safetensors": lambda state, path: safetensors.torch.save_file(state, path),
    "w.pt": torch.save,
    "checkpoint.pth": lambda state, path: torch.save({"epoch": 3, "state_dict": state}, path),
    "parallel.pt": lambda state, path: torch.save(
        {f"module.{key}": tensor for key, tensor in state.items()}, path
    ),
}


def differing(first, second):
    theirs = second.state_dict()
    return [key for key, ours in first.state_dict().items() if not torch.equal(ours, theirs[key])]


@pytest.mark.parametrize("file", SAVERS)
def test_weights_load_as_people_save_them(tmp_path, file):
    trained = models.build("fibernet", 5, 32)
    SAVERS[file](trained.state_dict(), tmp_path / file)
    assert not differing(trained, models.build("fibernet", 5, 32, weights=str(tmp_path / file)))


@pytest.mark.parametrize(
    ("name", "head"),
    [("fibernet", "classifier"), ("squeezenet1_0", "classifier.1"), ("mnasnet0_5", "classifier.1")],
)
def test_only_the_output_layer_is_fresh_for_other_classes(tmp_path, name, head):
    trained = models.build(name, 5, 32)
    safetensors.torch.save_file(trained.state_dict(), tmp_path / "model.safetensors")
    net = models.build(name, 2, 32, weights=tmp_path)
    assert differing(trained, net) == [f"{head}.weight", f"{head}.bias"]


def test_the_pieces_add_up_to_build_without_the_file(tmp_path):
    options = {"weights": str(tmp_path / "w.pt")}
    torch.save(models.build("fibernet", 5, 32).state_dict(), options["weights"])
    torch.manual_seed(0)
    built = models.build("fibernet", 2, 32, **options)
    weights = models.fetch_weights("fibernet", **options)
    (tmp_path / "w.pt").unlink()

    torch.manual_seed(0)
    assembled = models.architecture("fibernet", 2, 32, **options)
    models.load_weights(assembled, weights.state)
    assert not differing(built, assembled)
    assert models.fetch_weights("fibernet") is None


def test_fetched_weights_can_be_stored_as_safetensors(tmp_path):
    kernel = torch.randn(4, 3, 2, 2).to(memory_format=torch.channels_last)
    torch.save({"a": kernel, "tied": kernel}, tmp_path / "w.pt")
    state = models.fetch_weights("resnet18", weights=tmp_path / "w.pt").state
    assert torch.equal(safetensors.torch.load(safetensors.torch.save(state))["tied"], kernel)


def test_a_skeleton_skips_vggs_random_weights_and_keeps_the_function():
    assert not models.skeleton("vgg16", 2).classifier[3].weight.any()
    assert models.skeleton("googlenet", 2, pretrained=True).transform_input
    assert not models.skeleton("googlenet", 2).transform_input


def dense(*widths):
    return nn.Sequential(*map(nn.Linear, widths, widths[1:], strict=False))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (dense(4, 5), "2 missing"),
        (dense(4, 5, 3, 3), "2 unexpected"),
        (dense(4, 6, 3), r"0.weight is \(6, 4\), not \(5, 4\)"),
        (dense(7, 5, 3), r"0.weight is \(5, 7\), not \(5, 4\)"),
    ],
)
def test_any_other_mismatch_loads_nothing(saved, message):
    net = dense(4, 5, 3)
    before = net[0].bias.clone()
    with pytest.raises(ModelError, match=message):
        models.load_weights(net, saved.state_dict())
    assert torch.equal(net[0].bias, before)


def test_pickled_code_never_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Touch(), tmp_path / "w.pt")
    with pytest.raises(ModelError, match="pickled objects"):
        models.fetch_weights("resnet18", weights=tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("file", ["w.pt", "w.safetensors"])
def test_a_damaged_file_is_named(tmp_path, file):
    (tmp_path / file).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ModelError, match=f"cannot read .*{file}"):
        models.fetch_weights("resnet18", weights=tmp_path / file)


def test_normalisation_follows_the_weights(tmp_path):
    torch.save({"a": torch.zeros(1)}, path := tmp_path / "w.pt")
    assert models.normalisation("resnet18", weights=path) == IMAGENET
    config = {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    weights = models.fetch_weights("resnet18", weights=path)
    assert (weights.mean, weights.std) == ((0.5,) * 3, (0.25,) * 3)
    assert models.normalisation("efficientnet_v2_l", pretrained=True) == ((0.5,) * 3,) * 2


def test_googlenet_scales_its_input_only_for_torchvisions_weights():
    choices = [{}, {"weights": "mine.pt"}, {"pretrained": True}]
    choices.append({"weights": "/saved/googlenet-1378be20.pth"})
    scaled = [models.architecture("googlenet", 2, **c).transform_input for c in choices]
    assert scaled == [False, False, True, True]


@pytest.mark.parametrize(
    ("name", "key", "shape", "expected"),
    [
        ("vgg16", "pre_logits.fc1.weight", (4, 2, 7, 7), {"classifier.0.weight": (4, 98)}),
        ("vgg16", "head.fc.bias", (4,), {"classifier.6.bias": (4,)}),
        ("densenet121", "denselayer12.norm.1.bias", (4,), {"denselayer12.norm1.bias": (4,)}),
        ("googlenet", "aux1.fc1.bias", (4,), {}),
    ],
)
def test_other_layouts_are_converted(name, key, shape, expected):
    state = in_torchvision_layout(name, {key: torch.zeros(shape)})
    assert {key: tensor.shape for key, tensor in state.items()} == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", PRETRAINED_REPOS)
def test_pretrained_models_recognise_a_photo(name):
    """Downloads from Hugging Face on its first run."""
    pixels = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)[None] / 255
    mean, std = torch.tensor(models.normalisation(name, pretrained=True))[..., None, None]
    image = (nn.functional.interpolate(pixels, 224, mode="area") - mean) / std
    best = models.build(name, 1000, pretrained=True).eval()(image).argmax().item()
    assert best in {442, 483, 663, 698, 832}  # bell cote, castle, monastery, palace, stupa
