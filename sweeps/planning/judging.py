"""Which images will judge the candidates, and how small a gap they can resolve."""

from dataclasses import dataclass

import numpy as np

from analysis import resolution
from analysis.records import Predictions
from sweeps.planning.data import SweepData
from sweeps.spec.schema import Spec


@dataclass(frozen=True, kw_only=True)
class Judging:
    in_folds: bool  # whether all images outside test do, each held out once; else validation does
    images: int
    balanced: bool
    margin: float
    least: float  # margin that these images resolve

    def describe(self) -> str:
        measure = "balanced accuracy" if self.balanced else "top-1"
        where = "validation images"
        if self.in_folds:
            where = f"images outside test, each held out of one of {resolution.FOLDS} trainings"
        text = f"Margin: {self.margin * 100:.3g} points of {measure}, on {self.images:,} {where}."
        if self.margin < round(self.least, 3):
            text += f" They resolve {self.least * 100:.1f} points at best."
        return text


def judging_of(spec: Spec, data: SweepData) -> Judging:
    """Folds cost extra trainings, so they are spared where the spec or validation settles it."""
    val, outside, labels, units = data.judges()
    balanced = resolution.uses_balanced(spec.recommend.measure, np.bincount(labels))

    def judged_by(ids: np.ndarray, in_folds: bool) -> Judging:
        facts = (labels[ids], units[ids])
        trainings = resolution.FOLDS if in_folds else spec.repeats
        margin = spec.recommend.margin
        if margin is None:
            margin = resolution.default_margin(*facts, balanced=balanced, trainings=trainings)
        least = resolution.least_margin(*facts, balanced=balanced, trainings=trainings)
        return Judging(
            in_folds=in_folds, images=len(ids), balanced=balanced, margin=margin, least=least
        )

    plain = judged_by(val, in_folds=False)
    if spec.folds is False or (spec.folds is None and (spec.data.split or spec.data.resplit)):
        return plain
    folded = judged_by(outside, in_folds=True)
    return plain if not spec.folds and round(plain.least, 3) <= folded.margin else folded


def score_of(predictions: Predictions, balanced: bool) -> float:
    right = predictions.top[:, 0] == predictions.labels
    return float(resolution.image_weights(predictions.labels, balanced) @ right)
