"""Records as MLflow holds them: parameters, tags and files. Nothing is pickled."""

import hashlib
import io
import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from analysis.records import DataRecord, Epoch, Goal, Outcome, Predictions, Run, Sweep
from analysis.study import label

SPLITS = ("val", "test")
MAX_TEXT = 5000  # MLflow refuses parameters over 6,000 characters and tags over 8,000


def to_json(record: object) -> str:
    return json.dumps(record, default=lambda x: x.item() if isinstance(x, np.generic) else vars(x))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def parameters(run: Run) -> dict[str, str]:
    fields = ("model", "repeat", "criterion", "ratio", "budget", "refit", "finetune_epochs", "seed")
    values = run.settings | {name: getattr(run, name) for name in fields}
    return {
        re.sub(r"[^\w.\- ]", "_", name): str(value)[:MAX_TEXT]
        for name, value in values.items()
        if value != ""
    }


def description(run: Run) -> dict[str, str]:
    """The tags of a run: unlike its parameters, they follow edits to the spec."""
    return {
        "mlflow.runName": f"{label(run, run.axes)[:230]} #{run.repeat}",
        "model": run.model,
        "ranked": str(run.ranked).lower(),
        "current": "true",
    }


def markdown(text: str) -> str:
    """Plain text for a run's description, which the UI renders as Markdown."""
    return re.sub(r"[][<>&*_`\\~|$#!]", lambda found: f"&#{ord(found[0])};", text)[:MAX_TEXT]


def encode_sweep(sweep: Sweep) -> bytes:
    return to_json(sweep).encode()


def decode_sweep(content: bytes) -> Sweep:
    fields = json.loads(content)
    fields["data"], fields["goal"] = DataRecord(**fields["data"]), Goal(**fields["goal"])
    fields["runs"] = [Run(**run) for run in fields["runs"]]
    return Sweep(**fields)


def encode_outcome(outcome: Outcome) -> bytes:
    """An .npz file: the predictions in the narrowest types, and the rest as JSON."""
    arrays: dict[str, Any] = {
        f"{split}_{name}": array.astype(np.min_scalar_type(array.max(initial=0)))
        for split in SPLITS
        for name, array in vars(getattr(outcome, split)).items()
    }
    rest = {name: value for name, value in vars(outcome).items() if name not in SPLITS}
    file = io.BytesIO()
    np.savez_compressed(file, json=np.bytes_(to_json(rest)), **arrays)
    return file.getvalue()


def decode_outcome(content: bytes) -> Outcome:
    """The predictions stay narrow: a study holds thousands of them. See `widened`."""
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        fields = json.loads(file["json"].item())
        for split in SPLITS:
            arrays = {name: file[f"{split}_{name}"] for name in ("rows", "labels", "top")}
            fields[split] = Predictions(**arrays)
    fields["curve"] = [Epoch(**epoch) for epoch in fields["curve"]]
    return Outcome(**fields)


def widened(outcome: Outcome) -> Outcome:
    def wide(predictions: Predictions) -> Predictions:
        return Predictions(**{k: v.astype(np.int64) for k, v in vars(predictions).items()})

    return replace(outcome, val=wide(outcome.val), test=wide(outcome.test))
