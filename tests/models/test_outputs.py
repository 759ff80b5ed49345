import pytest
import torch

import models
from models import ModelError

NET = """\
import torch
from torch import nn
from torch.nn import functional as F
class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.dense, self.last = nn.Linear(3, classes), {layer}
    def forward(self, images):
        x = 9 * self.dense(images[:, :, 0, 0])
        return {result}
build = Net
"""


def build(folder, layer, result, **options):
    (folder / "net.py").write_text(NET.format(layer=layer, result=result))
    torch.manual_seed(0)
    return models.architecture(f"{folder}/net.py:build", 4, 8, **options).eval()


@pytest.mark.parametrize(
    ("layer", "result"),
    [
        ("nn.Softmax(1)", "self.last(x)"),
        ("nn.LogSoftmax(1)", "self.last(x)"),
        ("nn.Sigmoid()", "self.last(x)"),
        ("nn.Softmax2d()", "self.last(x[..., None, None]).flatten(1)"),
        ("nn.Softmax(1)", "x if self.training else self.last(x)"),
        ("nn.Sequential(nn.Softmax(1), nn.Softmax(1))", "self.last(x)"),
    ],
)
def test_a_last_softmax_layer_is_taken_out(tmp_path, layer, result):
    images = torch.randn(5, 3, 8, 8)
    logits = build(tmp_path, "None", "x")(images)
    assert torch.equal(build(tmp_path, layer, result)(images), logits)
    assert not torch.equal(build(tmp_path, layer, result, as_written=True)(images), logits)


@pytest.mark.parametrize(
    ("layer", "result", "message"),
    [
        ("None", "F.softmax(x, 1)", "net.py, line 10: the model ends in a softmax"),
        ("None", "x if self.training else x.softmax(-1)", "line 10: .* softmax"),
        ("None", "torch.sigmoid(x)", "line 10: .* sigmoid"),
        ("nn.Sigmoid()", "self.last(x * self.last(x))", "line 10: .* sigmoid"),
        ("None", "F.log_softmax(x, 1).exp()", "returns probabilities"),
        ("None", "x.exp() / x.exp().sum(1, keepdim=True)", "returns probabilities"),
    ],
)
def test_one_that_cannot_be_taken_out_is_refused(tmp_path, layer, result, message):
    with pytest.raises(ModelError, match=message):
        build(tmp_path, layer, result)


@pytest.mark.parametrize("result", ["x * self.last(x)", "F.log_softmax(x, 1)"])
def test_attention_and_log_probabilities_stay(tmp_path, result):
    images = torch.randn(5, 3, 8, 8)
    written = build(tmp_path, "nn.Softmax(1)", result, as_written=True)
    assert torch.equal(build(tmp_path, "nn.Softmax(1)", result)(images), written(images))
