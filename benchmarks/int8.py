"""Accuracy and latency of timm's ImageNet models in int8, beside ONNX Runtime's own recipe.

    python -P benchmarks/int8.py FOLDER [MODEL ...]

FOLDER has a folder of photos for each class, whose name starts with the output's index. Of the
photos in order, 64 of the even ones calibrate and the odd ones are scored.
"""

import logging
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm

from ace_ray.images import image_files
from ace_ray.measuring import Patience, measure_latency
from ace_ray.shipping import Card
from ace_ray.shipping.conversion import convert
from ace_ray.shipping.int8 import quantize
from ace_ray.shipping.int8.quantizing import quantization
from ace_ray.shipping.sessions import Session

MODELS = [
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
]
SIZE = 160
CARD = Card([], SIZE, 176, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._batches = ({"images": batch} for batch in np.array_split(images, 8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def plainly_quantized(model: bytes, images: np.ndarray) -> bytes:
    """With the same types and scales as ours."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(model)
        quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
        settings = {"per_channel": True, "reduce_range": True}
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            path, path, Reader(images), activation_type=unsigned, **settings
        )
        return path.read_bytes()


def main(folder: str, *names: str) -> None:
    logging.disable(logging.WARNING)
    paths = image_files(folder)
    images = CARD.prepare(np.stack([CARD.decode(path.read_bytes()) for path in paths]))
    labels = np.array([int(path.parent.name.partition("-")[0]) for path in paths])
    calibration = np.random.default_rng(0).permutation(images[::2])[:64]

    def top1(file: bytes) -> str:
        session = Session(file, threads=1)
        answers = [session.logits(image[None]).argmax() for image in images[1::2]]
        return f"{100 * np.mean(answers == labels[1::2]):.1f}"

    print("| Model | Float | Plain int8 | Int8 | Float ms | Int8 ms | Layers in float | CPU s |")
    for name in names or MODELS:
        model = convert(timm.create_model(name, pretrained=True), SIZE)
        began = time.process_time()
        ours = quantize(model, calibration)
        seconds = time.process_time() - began
        scores = map(top1, (model, plainly_quantized(model, calibration), ours.file))
        rounds = [
            [measure_latency(file, SIZE, patience=Patience(0)) for file in (model, ours.file)]
            for _ in range(5)
        ]
        speeds = (f"{each:.2f}" for each in np.median(rounds, axis=0))
        cells = [name, *scores, *speeds, str(len(ours.float_layers)), f"{seconds:.1f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
