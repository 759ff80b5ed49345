"""All that a training has reached, and its checkpoint: safetensors, with no pickle."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn


@dataclass(frozen=True, kw_only=True)
class EpochScores:
    epoch: int  # from 1
    train_loss: float
    val_loss: float
    val_top1: float


@dataclass(kw_only=True)
class History:
    curve: list[EpochScores] = field(default_factory=list)
    best_epoch: int = 0  # 0 is the model as it came
    best_score: tuple[float, float] = (-1.0, 0.0)  # validation top-1, then minus its loss
    steps: int = 0
    seconds: float = 0.0


@dataclass(kw_only=True)
class State:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: History = field(default_factory=History)
    best: dict[str, Tensor] = field(default_factory=dict)

    def keep_if_best(self, top1: float, loss: float) -> None:
        if (top1, -loss) > self.history.best_score:
            self.history.best_epoch = len(self.history.curve)
            self.history.best_score = (top1, -loss)
            self.best.clear()  # before the next copy is made
            self.best = {name: value.clone() for name, value in self.model.state_dict().items()}

    def save(self, path: Path) -> None:
        """Straight to a file: as bytes, VGG-16's 2 GB would be in memory twice more."""
        parts = {"model": self.model.state_dict(), "best": self.best}
        parts |= {str(n): state for n, state in self.optimizer.state_dict()["state"].items()}
        tensors, storages = {}, set()
        for part, values in parts.items():
            for name, value in values.items():
                if value is not None:
                    storage = value.untyped_storage().data_ptr()  # safetensors refuses a shared one
                    copy = value.detach().to("cpu", copy=storage in storages)
                    tensors[f"{part}/{name}"] = copy.contiguous()
                    storages.add(storage)
        facts = json.dumps({"history": asdict(self.history), "scaler": self.scaler.state_dict()})
        tensors["facts/json"] = torch.frombuffer(bytearray(facts.encode()), dtype=torch.uint8)
        safetensors.torch.save_file(tensors, path)

    def resume(self, checkpoint: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in safetensors.torch.load_file(checkpoint).items():
            part, name = key.split("/", 1)
            parts[part][name] = value
        facts = json.loads(parts.pop("facts")["json"].numpy().tobytes())
        self.history = History(**facts["history"])
        self.history.curve = [EpochScores(**epoch) for epoch in facts["history"]["curve"]]
        self.history.best_score = tuple(facts["history"]["best_score"])
        if facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
        self.model.load_state_dict(parts.pop("model"))
        self.best = {name: value.clone() for name, value in parts.pop("best", {}).items()}
        # A fused optimiser walks memory, so its moments must be laid out as their parameter is.
        params = [param for group in self.optimizer.param_groups for param in group["params"]]
        moments = {
            int(n): {
                name: torch.empty_like(params[int(n)]).copy_(value)
                if name != "step"
                else value.clone()
                for name, value in values.items()
            }
            for n, values in parts.items()
        }
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
