import json
from dataclasses import replace

import numpy as np
import pytest
import typer
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.shipping import Card, evaluate, export, predict
from ace_ray.shipping.scoring import Proportion
from sweeps.commands.evaluate import evaluate as command

CARD = Card(["red", "green", "blue"], 8, 8, [0.5] * 3, [0.2] * 3, fit="whole")
STRONGEST = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def write(folder, channels, seed):
    """An image for each of `channels`, in which that one is the strongest."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, channel in enumerate(channels):
        pixels = np.random.default_rng([seed, number]).integers(0, 150, (16, 20, 3), np.uint8)
        pixels[..., channel] += 100
        Image.fromarray(pixels).save(folder / f"{seed}-{number}.png")


@pytest.fixture
def photos(tmp_path):
    write(tmp_path / "photos/red", [0, 0, 0, 1], 1)
    write(tmp_path / "photos/blue", [2, 0], 2)
    return tmp_path / "photos"


def run(*arguments):
    (app := typer.Typer()).command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_classes_match_by_name_and_all_that_is_left_out_is_counted(photos, tmp_path):
    entries = images.survey(str(photos), tmp_path / "a/cache").entries
    seen = images.Seen.of(images.decode_entries(entries, 8).facts)
    export(STRONGEST, replace(CARD, seen=seen.to_text()), model := tmp_path / "net.onnx")
    with pytest.raises(InputError, match="nothing to score: the model has seen 6 images"):
        evaluate(model, str(photos), tmp_path / "a/cache")

    write(photos / "red", [0, 0, 1], 3)
    write(photos / "blue", [2], 4)
    write(photos / "violet", [2, 2], 5)
    (photos / "blue/broken.png").write_text("no image")
    result = run(model, photos, "--json")
    found = json.loads(result.stdout)
    assert (found["images"], found["top1"], found["seen_images"]) == (4, 0.75, 6)
    assert found["balanced_accuracy"] == pytest.approx((2 / 3 + 1) / 2)
    assert {name: each["images"] for name, each in found["classes"].items()} == {
        "red": 3,
        "blue": 1,
    }
    assert (found["unknown_classes"], found["absent_classes"]) == ({"violet": 2}, ["green"])
    assert list(found["unreadable"]) == ["blue/broken.png"]
    assert "does not know: violet" in result.stderr


@pytest.mark.parametrize("size", [8, (6, 10)])
def test_the_score_is_that_of_predict_and_an_unknown_past_is_said(photos, tmp_path, size):
    export(STRONGEST, replace(CARD, size=size, resize=size), model := tmp_path / "net.onnx")
    hits = [each.label == each.path.parent.name for each in predict(model, [photos])]
    assert evaluate(model, str(photos), tmp_path / "a/cache").top1.value == np.mean(hits) == 4 / 6
    said = run(model, photos).stdout
    assert "66.7%  ( 30.0% to  90.3%)" in said
    assert "cannot be known" in said


def test_a_source_of_other_classes_is_refused(photos, tmp_path):
    export(STRONGEST, replace(CARD, classes="xyz"), model := tmp_path / "net.onnx")
    with pytest.raises(InputError, match="It has blue, red, and the model has x, y, z"):
        evaluate(model, str(photos), tmp_path / "a/cache")


@pytest.mark.parametrize(
    "classes", [[(0.9, 60)], [(0.95, 100), (0.8, 30), (0.6, 12)], [(0.99, 5), (0.9, 5)] * 20]
)
def test_intervals_cover_the_truth(classes):
    random, truth = np.random.default_rng(0), np.mean([recall for recall, _ in classes])
    drawn = [Proportion.of(*(random.random(n) < p for p, n in classes)) for _ in range(1000)]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in drawn]) <= 0.98
