"""All that a training has reached, and its checkpoint: safetensors, with no pickle."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ace_ray.training.optimizers import FusedOptimizer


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
    best_score: tuple[float, float] = (-1.0, 0.0)  # validation accuracy, then minus its loss
    steps: int = 0
    seconds: float = 0.0


@dataclass(kw_only=True)
class State:
    model: nn.Module
    optimizer: FusedOptimizer
    history: History = field(default_factory=History)
    best: dict[str, Tensor] = field(default_factory=dict)

    def keep_if_best(self, score: tuple[float, float]) -> None:
        if score > self.history.best_score:
            self.history.best_epoch = len(self.history.curve)
            self.history.best_score = score
            self.best.clear()  # before the next copy is made
            self.best = {name: value.clone() for name, value in self.model.state_dict().items()}

    def save(self, path: Path) -> None:
        """Straight to a file: as bytes, VGG-16's 2 GB would be in memory twice more."""
        parts = {"model": self.model.state_dict(), "best": self.best} | self.optimizer.state()
        tensors, storages = {}, set()
        for part, values in parts.items():
            for name, value in values.items():
                storage = value.untyped_storage().data_ptr()  # safetensors refuses a shared one
                copy = value.detach().to("cpu", copy=storage in storages)
                tensors[f"{part}/{name}"] = copy.contiguous()
                storages.add(storage)
        facts = json.dumps({"history": asdict(self.history)})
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
        self.model.load_state_dict(parts.pop("model"))
        self.best = {name: value.clone() for name, value in parts.pop("best", {}).items()}
        state = self.optimizer.state()
        for part, values in parts.items():
            for name in values.keys() & state[part].keys():  # another card may scale no loss
                state[part][name].copy_(values[name])
