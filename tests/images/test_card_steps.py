"""The preprocessing in docs/shipping.md, run as printed there, is what training saw."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from ace_ray import images
from ace_ray.shipping.card import CARD_NAME, Card
from ace_ray.shipping.predicting import predict

SIZE = 6


@pytest.fixture(scope="module")
def preprocess():
    page = (Path(__file__).parents[2] / "docs" / "shipping.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    steps, names = next(block for block in blocks if "def preprocess" in block), {}
    assert "ace_ray" not in steps
    exec(steps, names)
    return names["preprocess"]


@pytest.fixture
def folder(write):
    values = np.random.default_rng(0).integers(0, 256, (13, 22, 4), dtype=np.uint8)
    colour, grey, turned = Image.fromarray(values[..., :3]), values[..., 0], Image.Exif()
    turned[0x0112] = 6
    root = write({"a/.keep": "", "b/.keep": ""})
    colour.save(root / "a/turned.jpg", exif=turned)
    colour.convert("CMYK").save(root / "a/print.jpg")
    colour.quantize(4).save(root / "a/palette.png", transparency=1)
    Image.fromarray(values).save(root / "a/alpha.png")
    Image.fromarray(values[..., :2]).save(root / "b/grey-alpha.png")
    Image.fromarray(grey.astype(np.uint16) * 16 + 7).save(root / "b/twelve-bit.png")
    Image.fromarray(grey.astype(np.uint16) * 4).save(root / "b/dark.tif")
    Image.fromarray(grey.astype(np.float32) / 255).save(root / "b/float.tif")
    return root


def linear_model(path, card):
    weights = np.random.default_rng(0).normal(0, 0.05, (3 * SIZE**2, 2)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["v"]), helper.make_node("MatMul", ["v", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {CARD_NAME: json.dumps(card)})
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("fields", "fit", "bits"),
    [
        ({"resize": SIZE, "fit": "whole", "bits": 12}, "whole", None),
        ({"resize": 9, "fit": "crop", "bits": 12}, "crop", None),
        ({"resize": SIZE}, "crop", 16),  # As older cards are.
    ],
)
def test_pillow_and_onnx_runtime_alone_agree(fields, fit, bits, preprocess, folder, survey):
    fields = fields | {"classes": ["a", "b"], "size": SIZE, "mean": [0.4, 0.5, 0.6], "std": [1] * 3}
    model = linear_model(folder.parent / "model.onnx", fields)
    entries = survey(folder).entries
    paths = [folder / name for name in entries["name"]]

    session = onnxruntime.InferenceSession(model)
    card = json.loads(session.get_modelmeta().custom_metadata_map[CARD_NAME])
    inputs = np.concatenate([preprocess(path, card) for path in paths])
    odds = np.exp(session.run(None, {"x": inputs})[0])

    stored = images.decode_entries(entries, card["resize"], fit=fit, bits=bits).pixels
    np.testing.assert_allclose(inputs, Card(**card).prepare(stored), atol=1e-6)
    answers = list(predict(model, paths))
    assert [each.label for each in answers] == ["ab"[best] for best in odds.argmax(axis=1)]
    probabilities = [each.probability for each in answers]
    np.testing.assert_allclose(probabilities, odds.max(axis=1) / odds.sum(axis=1), atol=1e-5)
