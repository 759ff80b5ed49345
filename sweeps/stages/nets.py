"""A network before training: its code, its options and the weights that it starts from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import models
from ace_ray.recipe import Augment
from analysis.records import Scalar
from models import user_code
from sweeps.stages.context import Context
from sweeps.stages.weights import MODEL_FILE, WeightsStage
from sweeps.store.keys import digest, unkeyed
from sweeps.store.store import Store

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import Viewer


@dataclass(frozen=True, kw_only=True)
class Code:
    """Something built in, by name, or a user's `file.py:function` with its source."""

    name: str
    sources: dict[str, str]  # by path from the file's folder; empty when built in
    folder: str = unkeyed(default="")

    @property
    def reference(self) -> str:
        return str(Path(self.folder, self.name))

    def located(self, context: Context) -> str:
        """The user's own file if it is here and unchanged, else a copy of it as it was planned."""
        if not self.sources:
            return self.name
        with suppress(models.ModelError):
            if user_code.source_files(self.reference) == self.sources:
                return self.reference
        copies = context.cache.code
        if (key := digest(self)) not in copies:
            copies[key] = folder = TemporaryDirectory(prefix="ace-ray-code-")
            for name, text in self.sources.items():
                Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder.name, name).write_text(text, encoding="utf-8")
        return str(Path(copies[key].name, self.name))


@dataclass(frozen=True, kw_only=True)
class Net:
    code: Code
    options: dict[str, Scalar]  # a file of weights stands here as its digest
    classes: int
    size: int

    def skeleton(self, context: Context) -> "nn.Module":
        """To load a saved model into."""
        return models.skeleton(self.code.located(context), self.classes, self.size, **self.options)


@dataclass(frozen=True, kw_only=True)
class Start:
    """A model before training."""

    net: Net
    weights: WeightsStage | None
    seed: int

    def load(self, context: Context) -> "nn.Module":
        import safetensors.torch
        import torch

        net = self.net
        torch.manual_seed(self.seed)
        model = models.architecture(net.code.located(context), net.classes, net.size, **net.options)
        if self.weights:
            state = safetensors.torch.load(context.store.read(self.weights, MODEL_FILE))
            models.load_weights(model, state)
        return model.to(context.device)

    def viewer(self, store: Store, augment: Augment = "none") -> "Viewer":
        from ace_ray.training import Viewer

        if not self.weights:
            return Viewer(size=self.net.size, augment=augment)
        stated = self.weights.result(store)
        return Viewer(size=self.net.size, augment=augment, mean=stated.mean, std=stated.std)
