"""Records as MLflow holds them: parameters, tags and files. Nothing is pickled."""

import hashlib
import io
import json
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from pydantic import TypeAdapter

from analysis.records import Outcome, Run, Sweep, Timing
from analysis.study import IDENTITY, label

SPLITS = ("val", "test", "held_out")
MAX_TEXT = 5000  # MLflow refuses parameters over 6,000 characters and tags over 8,000
SCHEMAS: dict[type, TypeAdapter] = {kind: TypeAdapter(kind) for kind in (Sweep, Outcome, Timing)}


def encode(record: Sweep | Outcome | Timing, *left_out: str) -> str:
    """Through `json`, which keeps a loss of NaN and a file name that is not UTF-8."""
    fields = SCHEMAS[type(record)].dump_python(record, exclude={*left_out}, warnings=False)
    return json.dumps(fields, default=np.generic.item)


def decode(kind: type, text: str | bytes, **more: object) -> Any:
    return SCHEMAS[kind].validate_python(json.loads(text) | more)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def parameters(run: Run) -> dict[str, str]:
    fields = (*IDENTITY, "int8", "teacher", "seed")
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


def encode_outcome(outcome: Outcome) -> bytes:
    """An .npz file: the predictions in the narrowest types, and the rest as JSON."""
    arrays: dict[str, Any] = {
        f"{split}_{name}": array.astype(
            np.float32 if array.dtype.kind == "f" else np.min_scalar_type(array.max(initial=0))
        )
        for split in SPLITS
        for name, array in getattr(getattr(outcome, split), "__dict__", {}).items()
        if array is not None
    }
    file = io.BytesIO()
    np.savez_compressed(file, json=np.bytes_(encode(outcome, *SPLITS)), **arrays)
    return file.getvalue()


def decode_outcome(content: bytes, *, wide: bool) -> Outcome:
    """Unless `wide`, the integers stay narrow: a study holds thousands of predictions."""
    splits: dict[str, dict] = {}
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        for name in {*file} - {"json"}:
            (split, field), array = name.rsplit("_", 1), file[name]
            widen = wide and array.dtype.kind == "u"
            splits.setdefault(split, {})[field] = array.astype(np.int64) if widen else array
        return decode(Outcome, file["json"].item(), **splits)


def encode_thumbnails(data: str, jpegs: Mapping[int, bytes]) -> bytes:
    file = io.BytesIO()
    with ZipFile(file, "w") as archive:
        for row, jpeg in sorted(jpegs.items()):
            archive.writestr(ZipInfo(f"{data}/{row}.jpg"), jpeg)  # a ZipInfo has a fixed date
    return file.getvalue()


def decode_thumbnails(data: str, content: bytes) -> dict[int, bytes]:
    with ZipFile(io.BytesIO(content)) as archive:
        names = [name for name in archive.namelist() if name.startswith(f"{data}/")]
        return {int(PurePosixPath(name).stem): archive.read(name) for name in names}
