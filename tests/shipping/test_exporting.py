import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import ace_ray
import models
from ace_ray.errors import InputError
from ace_ray.running import logits_in
from ace_ray.shipping import Card, Specimens, card_of, conversion, export
from ace_ray.shipping.sessions import Session
from models import names

CLASSES = ["ant", "abelha, rainha", "蜂"]


def card(size=8, classes=CLASSES):
    return Card(classes, size, size + 2, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4))


class Net(nn.Module):
    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.AdaptiveMaxPool2d((3, 5)), nn.Dropout()
        )
        self.head, self.finish = nn.Linear(60, 3), finish

    def forward(self, images):
        return self.finish(self.head(self.body(images).view(images.size(0), -1)))


def test_onnx_is_one_quiet_file_with_any_batch_and_the_card(tmp_path, capfd, recwarn):
    net = Net().to(memory_format=torch.channels_last)
    export(net, card(), path := tmp_path / "new" / "Net.ONNX")
    assert capfd.readouterr() == ("", "")
    assert not recwarn
    assert list(path.parent.iterdir()) == [path]
    assert net.training

    onnx.checker.check_model(proto := onnx.load(path, format="protobuf"))
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert b"test_exporting" not in path.read_bytes()
    session, images = Session(path.read_bytes()), torch.randn(5, 3, 8, 8)
    assert Card.from_json(session.metadata["card.json"]) == card()
    expected = net.eval().to(memory_format=torch.contiguous_format)(images)
    torch.testing.assert_close(torch.tensor(session.logits(images.numpy())), expected)


def test_a_torch_program_runs_without_this_package(tmp_path):
    net = models.build("fibernet", 3, 32)
    export(net, card(32), tmp_path / "net.pt2")
    script = """
import json, sys
sys.modules["ace_ray"] = sys.modules["models"] = None
import torch
extra = {"card.json": ""}
net = torch.export.load("net.pt2", extra_files=extra).module()
print(json.dumps([json.loads(extra["card.json"]), net(torch.ones(1, 3, 32, 32)).tolist()]))
"""
    found, logits = json.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    )
    assert Card(**found) == card(32)
    torch.testing.assert_close(torch.tensor(logits), net.eval()(torch.ones(1, 3, 32, 32)))


@pytest.mark.parametrize(
    ("file", "finish", "message"),
    [
        ("net.onnx", lambda y: y + torch.compiler.is_exporting(), "differ from the model's by 1"),
        ("net.onnx", lambda y: y if y.sum() < 1e9 else -y, "cannot export.*data-dependent"),
        ("net.pt2", lambda y: y + torch.rand_like(y), "differ from the model's"),
        ("net.onnx", lambda y: y / 0, "not finite"),
        ("net.onnx", lambda y: y[:, :2], r"names 3 classes.*\(1, 2\)"),
        ("net.pt", lambda y: y, "must end in .onnx, .pt2 or .safetensors"),
    ],
)
def test_a_failed_export_keeps_the_old_file(tmp_path, capfd, file, finish, message):
    (path := tmp_path / file).write_text("old")
    with pytest.raises(InputError, match=message):
        export(Net(finish), card(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
    assert capfd.readouterr() == ("", "")


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder.onnx").mkdir()
    for path in ("file/net.onnx", "folder.onnx"):
        with pytest.raises(InputError, match=f"cannot write .*{path}"):
            export(Net(), card(), tmp_path / path)


class Small(nn.Module):
    """It keeps an activation, as models that are inspected in training do."""

    def __init__(self, finish=lambda logits: logits, channels=3):
        super().__init__()
        self.conv, self.head, self.finish = nn.Conv2d(channels, 8, 3), nn.Conv2d(8, 3, 1), finish

    def forward(self, images):
        self.maps = self.conv(images).relu()
        return self.finish(self.head(self.maps).mean((2, 3), keepdim=True))


def logits_from(path, images, skeleton):
    if path.suffix == ".onnx":
        return torch.tensor(Session(path.read_bytes()).logits(images.numpy()))
    if path.suffix == ".pt2":
        return torch.export.load(path).module()(images)
    return logits_in(ace_ray.load(skeleton, path)(images), len(images), 3)


@pytest.mark.parametrize(
    ("finish", "wrap", "channels", "size"),
    [
        (lambda y: {"maps": y.expand(-1, -1, 2, 2), "logits": y.flatten(1)}, None, 3, (8, 8)),
        (lambda y: SimpleNamespace(loss=None, logits=y.flatten(1)), nn.DataParallel, 3, (8, 8)),
        (lambda y: y.squeeze(), lambda net: torch.compile(net, backend="eager"), 3, (8, 8)),
        (lambda y: y.flatten(1), None, 1, (6, 10)),
    ],
)
def test_whatever_prunes_also_ships(tmp_path, finish, wrap, channels, size):
    net, images = Small(finish, channels), torch.randn(4, channels, *size)
    net(images)
    net = ace_ray.prune(net, [images], ratio=0.5, criterion="magnitude")
    expected = logits_in(net(images), 4, 3).detach()
    about = Card(CLASSES, size, size, [0.5] * channels, [0.2] * channels)
    for suffix in (".onnx", ".pt2", ".safetensors"):
        export(wrap(net) if wrap else net, about, path := tmp_path / f"net{suffix}")
        for count in (1, 4):
            found = logits_from(path, images[:count], Small(finish, channels))
            torch.testing.assert_close(found, expected[:count])
    assert card_of(path.read_bytes()) == about


def test_an_ordinary_model_takes_the_quick_route_and_a_wrong_trace_is_dropped(
    tmp_path, monkeypatch
):
    slow, to_program = [], conversion.to_program
    monkeypatch.setattr(conversion, "to_program", lambda *a: slow.append(1) or to_program(*a))
    export(models.build("fibernet", 3, 32), card(32), tmp_path / "net.onnx")
    assert not slow
    export(Small(lambda y: y.flatten(1) + torch.jit.is_tracing()), card(), tmp_path / "net.onnx")
    assert slow


def test_awkward_widths_are_padded_for_the_quick_kernels(tmp_path):
    net = nn.Sequential(
        *(nn.Conv2d(3, 7, 1), nn.ReLU6(), nn.Conv2d(7, 7, 3, groups=7), nn.Sigmoid()),
        *(nn.Conv2d(7, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    assert export(net, card(), tmp_path / "net.onnx") < 1e-6
    shapes = {tuple(each.dims) for each in onnx.load(tmp_path / "net.onnx").graph.initializer}
    assert {(8, 3, 1, 1), (8, 1, 3, 3), (3, 8, 1, 1)} <= shapes


@pytest.mark.parametrize("suffix", [".onnx", ".safetensors"])
def test_a_file_must_give_the_predictions_that_were_measured(tmp_path, suffix):
    net, path = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), tmp_path / f"net{suffix}"
    plain = Card(CLASSES, 4, 4, [0.5] * 3, [0.1] * 3)
    colours = np.uint8([[200, 100, 0], [0, 200, 100], [150, 149, 0]])
    pixels = np.broadcast_to(colours[:, None, None], (3, 4, 4, 3))

    def attempt(top, confidence=None):
        export(net, plain, path, Specimens(pixels=pixels, top=np.array(top), confidence=confidence))

    for top, confidence in [
        ([[1, 0], [1, 2], [0, 1]], None),
        ([[0, 2], [1, 2], [0, 1]], None),
        ([[0, 1], [1, 2], [0, 1]], np.array([0.98, 0.7, 0.51])),
    ]:
        with pytest.raises(InputError, match="not written: on 1 of 3 stored images"):
            attempt(top, confidence)
    assert not list(tmp_path.iterdir())
    attempt([[0, 1], [1, 2], [1, 0]], np.array([0.98, 0.98, 0.51]))  # the last is a near tie
    assert path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*names.OWN, *names.BASELINES])
@pytest.mark.parametrize("ratio", [0, 0.5])
def test_every_model_ships(tmp_path, name, ratio):
    torch.manual_seed(0)
    images, labels = torch.randn(16, 3, 32, 32), torch.arange(16) % 3
    net = models.build(name, 3, 32)
    # With BatchNorm's initial statistics, a deep net's logits hardly depend on the image.
    torch.optim.swa_utils.update_bn([images], net)
    if ratio:
        net = ace_ray.prune(net, [(images, labels)], ratio=ratio, criterion="magnitude")
    ace_ray.save(net, tmp_path / "net.safetensors")
    loaded = ace_ray.load(models.skeleton(name, 3, 32), tmp_path / "net.safetensors")
    expected = net.eval()(images).detach()
    torch.testing.assert_close(loaded(images), expected)

    export(loaded, card(32), tmp_path / "net.onnx")
    export(loaded, card(32), tmp_path / "net.pt2")
    found = torch.tensor(Session((tmp_path / "net.onnx").read_bytes()).logits(images.numpy()))
    assert (found - expected).abs().max() <= 1e-3 * expected.abs().max()
