import json
import subprocess
import sys

import onnx
import pytest
import torch
from torch import nn

import ace_ray
import models
from ace_ray.errors import InputError
from ace_ray.shipping import Card, export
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
        ("net.pt2", lambda y: y + torch.rand_like(y), "differ from the model's"),
        ("net.onnx", lambda y: y if y.sum() > 0 else -y, "cannot export.*data-dependent"),
        ("net.onnx", lambda y: y / 0, "not finite"),
        ("net.onnx", lambda y: y[:, :2], r"names 3 classes.*\(1, 2\)"),
        ("net.pt", lambda y: y, "must end in .onnx or .pt2"),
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
