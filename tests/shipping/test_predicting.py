import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from ace_ray.errors import InputError
from ace_ray.shipping import Card, export, predict

CARD = Card(["red", "green", "deep blue"], 8, 11, (0.4, 0.5, 0.6), (0.2, 0.3, 0.4))


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 3))


@pytest.fixture(scope="module")
def model(net, tmp_path_factory):
    export(net, CARD, path := tmp_path_factory.mktemp("model") / "net.onnx")
    return path


def write_images(folder, count):
    paths = [folder / f"image {number}.png" for number in range(count)]
    for number, path in enumerate(paths):
        pixels = np.random.default_rng(number).integers(0, 256, (11, 11, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    return paths


def test_predictions_match_torch_across_batches(net, model, tmp_path):
    paths = write_images(tmp_path, 35)
    crops = [transforms.ToTensor()(Image.open(path))[:, 1:9, 1:9] for path in paths]
    best = net(transforms.Normalize(CARD.mean, CARD.std)(torch.stack(crops))).softmax(1).max(1)

    results = list(predict(model, paths))
    assert [result.path for result in results] == paths
    assert [result.label for result in results] == [CARD.classes[i] for i in best.indices]
    assert [r.probability for r in results] == pytest.approx(best.values.tolist(), abs=1e-5)


def test_the_command_names_unreadable_images_and_needs_no_torch(model, tmp_path):
    first, second = write_images(tmp_path, 2)
    Image.new("L", (40, 17)).save(second)
    (tmp_path / "notes.jpg").write_text("not an image")
    script = """
import os, sys, typer
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.modules["torch"] = None
import ace_ray.shipping
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "onnxruntime" not in sys.modules
from sweeps.commands.predict import predict
typer.run(predict)
"""

    def run(*images):
        command = [sys.executable, "-c", script, model, *images]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    clean, mixed = run(first, second), run("gone.png", first, "notes.jpg", second)
    assert (clean.returncode, clean.stderr) == (0, "")
    assert [line.split("\t") for line in clean.stdout.splitlines()] == [
        [str(r.path), r.label, f"{r.probability:.4f}"] for r in predict(model, [first, second])
    ]
    assert (mixed.returncode, mixed.stdout) == (1, clean.stdout)
    named = [line.partition(":")[0] for line in mixed.stderr.splitlines()]
    assert named == ["cannot read gone.png", "cannot read notes.jpg"]


def test_a_folder_gives_the_lines_of_its_images(model, tmp_path):
    for name in ("full/deep", "empty"):
        (tmp_path / name).mkdir(parents=True)
    paths = write_images(tmp_path / "full", 2)[::-1] + write_images(tmp_path / "full/deep", 1)
    (tmp_path / "full" / "notes.txt").touch()
    assert list(predict(model, [tmp_path / "full"])) == list(predict(model, sorted(paths)))
    assert [r.reason for r in predict(model, [tmp_path / "empty"])] == [
        "the folder holds no images"
    ]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("gone.onnx", "No such file"),
        ("cut.onnx", "cannot load the model"),
        ("bare.onnx", "no class names"),
        ("net.pt2", "not an .onnx file"),
    ],
)
def test_a_wrong_model_file_is_named(model, tmp_path, file, message):
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:500])
    bare = onnx.load(model)
    bare.ClearField("metadata_props")
    onnx.save(bare, tmp_path / "bare.onnx")
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        list(predict(tmp_path / file, []))
