"""A finished model's predictions, and its speed."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import safetensors.numpy

from ace_ray import measuring
from ace_ray.measuring.speed import Trunks
from ace_ray.training import Diverged, predict
from sweeps.stages import PREDICTIONS_FILE, Evaluate, Time
from sweeps.store.store import Attempt
from sweeps.work import feeds, nets
from sweeps.work.context import Context

_trunks: dict[int, Trunks] = defaultdict(dict)  # by repeat, so that repeats stay independent


def evaluate(stage: Evaluate, context: Context, attempt: Attempt) -> dict[str, Any]:
    model = feeds.reader(nets.stored(stage.model, context), stage.features)
    arrays: dict[str, np.ndarray] = {}
    result = {}
    for name, part in (("val", stage.val), ("test", stage.test)):
        answers = predict(model, feeds.feed(part, stage.model.start, context, stage.features))
        if not np.isfinite(answers.loss):
            raise Diverged("diverged: the model's outputs are not finite")
        rows = context.rows[part.side, part.name]
        columns = {"rows": rows.ids, "labels": rows.labels, "top": answers.top}
        arrays |= {f"{name}.{key}": np.ascontiguousarray(value) for key, value in columns.items()}
        result[f"{name}_top1"] = answers.top1
    attempt.write(PREDICTIONS_FILE, safetensors.numpy.save(arrays))
    return result


def time(stage: Time, context: Context, attempt: Attempt) -> dict[str, Any]:
    speed = measuring.measure_speed(
        nets.stored(stage.model, replace(context, wants_gpu=False)),
        stage.model.start.net.size,
        device=stage.device,
        threads=stage.threads,
        runtime=stage.runtime,
        trunks=_trunks[stage.repeat],
    )
    return asdict(speed)
