"""Models into and out of the store."""

import atexit
import json
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

import models
from ace_ray import measuring, shipping
from ace_ray.recipe import Augment
from ace_ray.training import History, Viewer
from models import user_code
from sweeps.stages import MODEL_FILE, NET_FILE, Code, Net, Prune, Start, Train
from sweeps.store.keys import digest
from sweeps.store.store import Attempt, Store
from sweeps.work.context import Context

_copies: dict[str, str] = {}
_lent: dict[tuple[str, str, str], nn.Module] = {}


def located(code: Code) -> str:
    """The user's own file if it is here and unchanged, else a copy of it as it was planned."""
    if not code.sources:
        return code.name
    with suppress(models.ModelError):
        if user_code.source_files(code.reference) == code.sources:
            return code.reference
    if (key := digest(code)) not in _copies:
        _copies[key] = folder = tempfile.mkdtemp(prefix="ace-ray-code-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, text in code.sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, encoding="utf-8")
    return str(Path(_copies[key], code.name))


def skeleton(net: Net) -> nn.Module:
    """To load a saved model into."""
    return models.skeleton(located(net.code), net.classes, net.size, **net.options)


def untrained(start: Start, context: Context) -> nn.Module:
    net = start.net
    torch.manual_seed(start.seed)
    model = models.architecture(located(net.code), net.classes, net.size, **net.options)
    if start.weights:
        state = safetensors.torch.load(context.store.read(start.weights, MODEL_FILE))
        models.load_weights(model, state)
    return model.to(context.device)


def stored(stage: Train | Prune, context: Context) -> nn.Module:
    """The caller's own copy."""
    if stage.key in context.latest:
        return context.latest.pop(stage.key).eval()
    data = context.store.read(stage, MODEL_FILE)
    return shipping.from_bytes(skeleton(stage.start.net), data).to(context.device)


def lent(stage: Train, context: Context) -> nn.Module:
    """To read, never to change. A process keeps the last one, which its next stage likely wants."""
    key = (stage.key, context.store[stage].digest, context.device)
    if key not in _lent:
        _lent.clear()
        _lent[key] = stored(stage, context)
    return _lent[key]


def viewer(start: Start, store: Store, augment: Augment = "none") -> Viewer:
    stated = store[start.weights].result if start.weights else {}
    statistics = {name: tuple(values) for name, values in stated.items()}
    return Viewer(size=start.net.size, augment=augment, **statistics)


def keep(
    model: nn.Module, history: History, side: int, context: Context, attempt: Attempt
) -> dict[str, Any]:
    """Writes the model with what it takes to rebuild it, and returns what is known of it."""
    stage = attempt.stage
    assert isinstance(stage, Train | Prune)
    net, seen_by = stage.start.net, viewer(stage.start, context.store)
    written = attempt.write(MODEL_FILE, shipping.to_bytes(model))
    card = {"size": net.size, "resize": side, "mean": seen_by.mean, "std": seen_by.std}
    attempt.write(NET_FILE, json.dumps({"net": asdict(net), "card": card}).encode())
    context.latest.clear()
    context.latest[stage.key] = model
    example = torch.zeros(1, 3, net.size, net.size, device=context.device)
    shapes = [(name, list(value.shape)) for name, value in model.state_dict().items()]
    return {
        "architecture": digest([net, shapes]),
        "params": measuring.count_params(model),
        "macs": measuring.count_macs(model, example),
        "bytes": written["size"],
        "curve": [asdict(epoch) for epoch in history.curve],
        "best_epoch": history.best_epoch,
        "seconds": history.seconds,
    }


def exported(model_uri: str, classes: list[str]) -> tuple[nn.Module, shipping.Card]:
    """A stored model and its card, from the URI that MLflow has for it."""
    folder = Store(model_uri.replace(f"/{MODEL_FILE}", ""))
    described = json.loads(folder.get(NET_FILE))
    net = Net(**described["net"] | {"code": Code(**described["net"]["code"])})
    model = shipping.from_bytes(skeleton(net), folder.get(MODEL_FILE))
    return model, shipping.Card(classes=classes, **described["card"])
