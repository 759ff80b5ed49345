"""A network before training: its code, its options and the weights that it starts from."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import models
from ace_ray import shipping
from ace_ray.recipe import Augment, added
from analysis.records import Scalar
from models import imports, user_code
from sweeps.errors import SweepError
from sweeps.stages.context import Context
from sweeps.stages.weights import MODEL_FILE, WeightsStage
from sweeps.store.keys import digest, unkeyed
from sweeps.store.store import Store

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import Viewer


def fingerprints(files: Mapping[str, str | None]) -> dict[str, str]:
    """Each file's name and digest, by its path. A key holds no path, so a project can move."""
    marks = {path: f"{Path(path).name}:{content}" for path, content in files.items()}
    return dict(sorted(marks.items(), key=lambda item: item[1]))


@dataclass(frozen=True, kw_only=True)
class Code:
    """Something built in, by name, or a user's `file.py:function` with its source."""

    name: str
    sources: dict[str, str]  # by path from the file's folder; empty when built in
    imports: tuple[str, ...] = added(())  # other files' fingerprints, and libraries' versions
    folder: str = unkeyed(default="")

    @property
    def reference(self) -> str:
        return str(Path(self.folder, self.name))

    @contextmanager
    def running(self, context: Context) -> Iterator[str]:
        """Yields a reference to it, and refuses if that has run other code than its key holds."""
        reference = self.located(context)
        if not self.sources:
            yield reference
            return
        with imports.watching(reference) as files:
            try:
                yield reference
            except models.ModelError as error:
                if reference == self.reference or not self.imports:
                    raise
                raise SweepError(
                    f"{self.reference} has changed or is not here, and its stored copy fails "
                    f"without the code from outside its folder: {error.__cause__ or error}. "
                    "Put both back, or run the sweep again from where they are now."
                ) from error
            finally:  # a change may be why it failed
                self._refuse_changes(files)

    def function(self, context: Context) -> Callable[..., Any]:
        with self.running(context) as reference:
            return user_code.load_function(reference)

    def _refuse_changes(self, files: Mapping[str, str | None]) -> None:
        known = {mark.rpartition(":")[0] for mark in self.imports}
        for path, mark in fingerprints(files).items():
            if Path(path).name in known and mark not in self.imports:
                raise SweepError(
                    f"{self.name} uses {path}, which has changed since the sweep ran. "
                    "Put that file back as it was, or run the sweep again."
                )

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
    drops_softmax: bool = added(False)  # whether a user's last layer is taken out

    def architecture(self, context: Context) -> nn.Module:
        """Initialised from torch's global seed, but for what starting weights will replace."""
        return self._made_by(models.architecture, context)

    def skeleton(self, context: Context) -> nn.Module:
        """To load a saved model into."""
        return self._made_by(models.skeleton, context)

    def fill(self, model: nn.Module, weights: WeightsStage, context: Context) -> nn.Module:
        """`model`, its architecture, with starting weights. Use the returned module."""
        import safetensors.torch

        data = context.store.read(weights, MODEL_FILE)
        if not weights.classes:
            models.initialise(model, self.code.name, self.size, safetensors.torch.load(data))
            return model
        old = weights.result(context.store).classes
        if old != weights.classes:
            return self._relabelled(model, data, old, weights.classes, context)
        return shipping.from_bytes(model, data).train()

    def _relabelled(
        self,
        model: nn.Module,
        data: bytes,
        old: tuple[str, ...],
        new: tuple[str, ...],
        context: Context,
    ) -> nn.Module:
        """A saved model, perhaps pruned, with the outputs of `model` for the classes it lacks."""
        from ace_ray.pruning import restore
        from models import heads

        fresh = model.state_dict()
        other = replace(self, classes=len(old) + (len(old) == len(new))).skeleton(context)
        axes = heads.class_axes(fresh, other.state_dict())
        skeleton = other if len(old) != len(new) else self.skeleton(context)
        state = shipping.from_bytes(skeleton, data).state_dict()
        for key in axes:
            state[key] = heads.relabelled(state[key], fresh[key], axes[key], old, new)
        return restore(model, state).train()

    def _made_by(self, build: Callable[..., nn.Module], context: Context) -> nn.Module:
        as_written = not self.drops_softmax
        with self.code.running(context) as name:
            return build(name, self.classes, self.size, as_written=as_written, **self.options)


@dataclass(frozen=True, kw_only=True)
class Start:
    """A model before training."""

    net: Net
    weights: WeightsStage | None
    seed: int

    def load(self, context: Context) -> nn.Module:
        import torch

        torch.manual_seed(self.seed)
        model = self.net.architecture(context)
        if self.weights:
            model = self.net.fill(model, self.weights, context)
        return model.to(context.device)

    def viewer(self, store: Store, augment: Augment = "none") -> Viewer:
        from ace_ray.training import Viewer

        if not self.weights:
            return Viewer(size=self.net.size, augment=augment)
        stated = self.weights.result(store)
        return Viewer(size=self.net.size, augment=augment, mean=stated.mean, std=stated.std)
