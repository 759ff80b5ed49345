import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision.ops import SqueezeExcitation

from ace_ray.errors import InputError
from ace_ray.shipping import Card, export_int8
from ace_ray.shipping.conversion import convert
from ace_ray.shipping.graphs.padding import pad_channels
from ace_ray.shipping.graphs.simplifying import simplified
from ace_ray.shipping.int8 import quantize, quantizing
from ace_ray.shipping.int8.calibrating import observe
from ace_ray.shipping.int8.equalizing import equalize
from ace_ray.shipping.int8.gates import rewrite_gates
from ace_ray.shipping.sessions import Session

SHAPE = (3, 8, 8)
RANDOM = np.random.default_rng(0)
IMAGES = (RANDOM.normal(size=(96, 3, 1, 1)) + RANDOM.normal(size=(96, *SHAPE)) / 2).astype("f")
CALIBRATION, OTHERS = IMAGES[:64], IMAGES[64:]


class Mobile(nn.Module):
    """A MobileNetV3 in small, with widths as pruning leaves them and one loud channel."""

    def __init__(self, activation=nn.Hardswish, loud=300):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 7, 3), activation(), nn.Conv2d(7, 7, 3, groups=7))
        self.mix = nn.Conv2d(7, 10, 1)
        self.block = nn.Sequential(
            nn.BatchNorm2d(10),
            *(nn.Conv2d(10, 21, 1), nn.ReLU(), nn.Conv2d(21, 21, 3, padding=1, groups=21)),
            *(SqueezeExcitation(21, 6, scale_activation=nn.Hardsigmoid), nn.Conv2d(21, 10, 1)),
        )
        self.head = nn.Linear(10, 5, bias=False)
        with torch.no_grad():
            for statistic in (self.block[0].running_mean, self.block[0].running_var):
                statistic.uniform_(0.5, 2)
            self.stem[0].weight[0] *= loud
            self.stem[2].weight[0] /= loud

    def forward(self, images):
        maps = self.mix(self.stem(images))
        return self.head((maps + self.block(maps)).mean((2, 3)))


def converted(*arguments, seed=0):
    torch.manual_seed(seed)
    return convert(Mobile(*arguments), SHAPE)


def error(file, original):
    found, expected = (Session(each, threads=1).logits(OTHERS) for each in (file, original))
    return np.square(found - expected).mean() / expected.var(0).mean()


@pytest.fixture(scope="module")
def model():
    return converted()


@pytest.fixture(scope="module")
def int8(model):
    return quantize(model, CALIBRATION)


@pytest.mark.parametrize("activation", [nn.Hardswish, nn.ReLU, nn.ReLU6, nn.SiLU, nn.LeakyReLU])
def test_the_rewrites_change_no_logit(activation):
    graph = simplified(original := converted(activation))
    rewrite_gates(graph)
    assert pad_channels(graph, depthwise_multiple=16)
    equalize(graph, observe(graph, CALIBRATION))
    assert error(graph.model().SerializeToString(), original) < 1e-8


def test_a_model_that_plain_rounding_ruins_survives(model, int8, monkeypatch):
    assert not int8.float_layers
    assert error(int8.file, model) < 0.02
    monkeypatch.setattr(quantizing, "equalize", lambda *_: None)
    monkeypatch.setattr(quantizing, "_FLOAT_TENSORS", ())
    assert error(quantize(model, CALIBRATION).file, model) > 0.2


def test_biases_make_up_for_weights_that_round_to_nothing(monkeypatch):
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, 4), nn.Linear(4, 4))
    with torch.no_grad():
        net[1].weight.fill_(0.005).fill_diagonal_(1)
    original, bright = convert(net, SHAPE), RANDOM.normal(2, 0.5, (64, *SHAPE)).astype("f")

    def drift():
        files = quantize(original, bright).file, original
        found, expected = (Session(each).logits(bright) for each in files)
        return np.abs((found - expected).mean(0)).max()

    corrected, correct = drift(), quantizing.correct_biases
    monkeypatch.setattr(quantizing, "correct_biases", lambda model, _, x: correct(model, {}, x))
    assert corrected < drift() / 20


def test_what_cannot_be_equalised_stays_in_float():
    rescued = quantize(original := converted(nn.SiLU), CALIBRATION)
    assert 0 < len(rescued.float_layers) <= 3
    assert error(rescued.file, original) < 0.02


def test_the_whole_graph_runs_in_int8(int8, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(int8.file, options)
    nodes = onnx.load(tmp_path / "run.onnx").graph.node
    others = Counter(n.op_type for n in nodes if not n.op_type.startswith(("QLinear", "QGemm")))
    assert others <= Counter(QuantizeLinear=1, DequantizeLinear=1, Transpose=2, Flatten=1)
    groups = {a.i for node in nodes for a in node.attribute if a.name == "group"}
    assert {16, 32} <= groups and not {7, 21} & groups


def test_no_pair_of_products_can_overflow_16_bits(int8):
    onnx.checker.check_model(proto := onnx.load_from_string(int8.file))
    arrays = map(onnx.numpy_helper.to_array, proto.graph.initializer)
    largest = max(np.abs(each.astype(int)).max() for each in arrays if each.dtype == np.int8)
    assert 2**14 < 2 * 255 * largest < 2**15


def test_the_same_images_give_the_same_file(model, int8):
    assert quantize(model, CALIBRATION).file == int8.file


def test_the_file_is_exported_as_it_is_and_only_as_onnx(int8, tmp_path):
    card = Card(list("abcde"), 8, 8, [0.5] * 3, [0.2] * 3)
    export_int8(int8.file, card, path := tmp_path / "net.onnx")
    assert path.read_bytes().startswith(int8.file)
    session = Session(path.read_bytes())
    assert Card.from_json(session.metadata["card.json"]) == card
    assert session.logits(OTHERS).dtype == np.float32
    for name in ("net.pt2", "net.safetensors"):
        with pytest.raises(InputError, match="int8 model exists only as ONNX"):
            export_int8(int8.file, card, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


def test_importing_leaves_the_path_alone():
    script = "import sys; p = list(sys.path); import ace_ray.shipping.int8; assert sys.path == p"
    subprocess.run([sys.executable, "-c", script], check=True)
