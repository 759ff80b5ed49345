"""A finished model's predictions on images that it did not train on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import BaseModel

from analysis.records import Predictions
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.features import FeaturesStage
from sweeps.stages.model import ModelStage, pixels_at
from sweeps.stages.shards import Part
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, Store

PREDICTIONS_FILE = "predictions.safetensors"
SAMPLE_FILE = "sample.safetensors"  # a few test images, on which `export` proves its file
SAMPLE_IMAGES, FEWEST_SAMPLE_IMAGES, SAMPLE_BYTES = 32, 8, 1 << 18


class Evaluation(BaseModel):
    val_top1: float
    test_top1: float


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluateStage(Stage[Evaluation]):
    """For a model of one fold, `test` is the fold that was held out of its training."""

    KIND, RESULT, FOLLOWS = "evaluate", Evaluation, True

    model: ModelStage
    val: Part
    test: Part
    rows: str  # a digest of the row ids that its predictions name
    features: FeaturesStage | None = unkeyed()

    @property
    def subject(self) -> str:
        return self.model.subject

    @property
    def cohort(self) -> str:
        return self.model.cohort

    def run(self, context: Context, attempt: Attempt) -> Evaluation:
        from ace_ray.training import Diverged
        from sweeps.stages import feeds

        predict = self.model.predictor(context, self.features)
        arrays: dict[str, np.ndarray] = {}
        top1 = {}
        for name, part in (("val", self.val), ("test", self.test)):
            answers = predict(feeds.feed(part, self.model.origin, context, self.features))
            if not np.isfinite(answers.loss):
                raise Diverged("diverged: the model's outputs are not finite")
            rows = context.rows[part.side, part.name]
            columns: dict[str, np.ndarray] = {
                "rows": rows.ids,
                "labels": rows.labels,
                "top": answers.top,
            }
            columns |= {"confidence": answers.confidence, "own": answers.own}
            arrays |= {f"{name}.{key}": np.ascontiguousarray(each) for key, each in columns.items()}
            top1[name] = answers.top1
        attempt.write(PREDICTIONS_FILE, safetensors.numpy.save(arrays))
        chosen = varied(arrays["test.top"][:, 0], self.test.side)
        sample = {
            "rows": arrays["test.rows"][chosen],
            "pixels": pixels_at(self.test, chosen, context).numpy(),
        }
        attempt.write(SAMPLE_FILE, safetensors.numpy.save(sample))
        return Evaluation(val_top1=top1["val"], test_top1=top1["test"])

    def predictions(self, store: Store) -> dict[str, Predictions]:
        """On "val" and "test"."""
        columns: dict[str, dict[str, np.ndarray]] = {"val": {}, "test": {}}
        for name, array in safetensors.numpy.load(store.read(self, PREDICTIONS_FILE)).items():
            split, _, column = name.partition(".")
            columns.get(split, {})[column] = array
        return {split: Predictions(**each) for split, each in columns.items()}


def varied(answers: np.ndarray, side: int) -> np.ndarray:
    """The positions of a few images, taking each predicted class in turn."""
    turns = pd.Series(answers).groupby(answers).cumcount().to_numpy()
    count = np.clip(SAMPLE_BYTES // (3 * side**2), FEWEST_SAMPLE_IMAGES, SAMPLE_IMAGES)
    return np.sort(np.argsort(turns, kind="stable")[:count])
