"""A trained or pruned model in int8. It is an ONNX file, scored, timed and exported as it is."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeps.errors import SweepError
from sweeps.stages.context import Context
from sweeps.stages.model import INT8_FILE, ModelFacts, ModelStage, pixels_at
from sweeps.stages.nets import Start
from sweeps.stages.shards import Part, TableStage
from sweeps.store.keys import digest
from sweeps.store.store import Attempt, Store

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import Feed
    from ace_ray.training.evaluating import Answers

# More images would only widen the ranges for the sake of rarer outliers.
IMAGES, FEWEST_IMAGES, MOST_PIXELS = 128, 32, 1 << 21


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantizeStage(ModelStage):
    KIND, FILE = "quantize", INT8_FILE

    model: ModelStage
    calibration: Part

    @property
    def origin(self) -> Start:
        return self.model.origin

    @property
    def subject(self) -> str:
        return self.model.subject

    def columns(self, store: Store) -> dict[str, Any]:
        return self.model.columns(store) | super().columns(store)

    def load(self, context: Context) -> nn.Module:
        raise SweepError("an int8 model runs in ONNX Runtime alone: set timing.runtime=onnxruntime")

    def as_onnx(self, context: Context) -> bytes:
        return context.store.read(self, INT8_FILE)

    def predictor(self, context: Context, features: TableStage | None) -> Callable[[Feed], Answers]:
        from ace_ray.shipping.sessions import Session
        from ace_ray.training.evaluating import answers_of

        assert features is None, "features come from the float model"
        session = Session(self.as_onnx(context), threads=context.threads)
        return partial(answers_of, lambda images: session.logits(images.contiguous().cpu().numpy()))

    def run(self, context: Context, attempt: Attempt) -> ModelFacts:
        from ace_ray.shipping.int8 import quantize

        began, context = time.perf_counter(), replace(context, wants_gpu=False)
        count = int(np.clip(MOST_PIXELS // self.origin.net.size**2, FEWEST_IMAGES, IMAGES))
        # Rows are in the order of their classes, so an even spread takes some of each.
        total = len(self.calibration.arrays(context))
        chosen = np.unique(np.linspace(0, total - 1, min(count, total)).round().astype(np.int64))
        pixels = pixels_at(self.calibration, np.random.default_rng(0).permutation(chosen), context)
        images = self.origin.viewer(context.store)(pixels).contiguous().numpy()
        made = quantize(self.model.as_onnx(context), images)
        attempt.write(INT8_FILE, made.file)
        self.describe(self.calibration.side, context, attempt)
        before = self.model.result(context.store)
        changed = {
            "architecture": digest([before.architecture, "int8", made.float_layers]),
            "bytes": len(made.file),
            "curve": [],
            "best_epoch": 0,
            "seconds": time.perf_counter() - began,
        }
        return before.model_copy(update=changed)
