"""What the kinds that produce a model share, so that nothing else spells out their list."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from ace_ray import shipping
from ace_ray.images import Seen
from analysis.records import Epoch
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.nets import Start
from sweeps.stages.shards import Part, TableStage, seen_in
from sweeps.stages.weights import MODEL_FILE, NET_FILE, seen_by
from sweeps.store.keys import Keyed, digest, within
from sweeps.store.store import Attempt, Store

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ace_ray.training import Feed, History
    from ace_ray.training.evaluating import Answers

INT8_FILE = "model.onnx"


class ModelFacts(BaseModel):
    architecture: str  # a digest of its shapes
    params: int
    macs: int
    bytes: int
    curve: list[Epoch]
    best_epoch: int
    seconds: float
    removed: float = 0.0  # the share of the chosen layers' units that pruning took
    shortfall: str | None = None  # why pruning left it much larger than was asked


class ModelStage(Stage[ModelFacts]):
    RESULT = ModelFacts
    FILE: ClassVar[str] = MODEL_FILE

    @property
    @abstractmethod
    def origin(self) -> Start:
        """The untrained model that it comes from."""

    def columns(self, store: Store) -> dict[str, Any]:
        """Its fields of a run's `Outcome`."""
        facts = dict(self.result(store))
        del facts["architecture"], facts["shortfall"]
        return facts | {"model_uri": store.uri_of(self, self.FILE)}

    def load(self, context: Context) -> nn.Module:
        """The caller's own copy."""
        if self.key in context.cache.latest:
            return context.cache.latest.pop(self.key).to(context.device).eval()
        data = context.store.read(self, MODEL_FILE)
        return shipping.from_bytes(self.origin.net.skeleton(context), data).to(context.device)

    def borrow(self, context: Context) -> nn.Module:
        """To read, never to change. A worker keeps the last, which its next stage likely wants."""
        key = (self.key, context.store[self].digest, context.device)
        if key not in context.cache.lent:
            context.cache.lent.clear()
            context.cache.lent[key] = self.load(context)
        return context.cache.lent[key]

    def as_onnx(self, context: Context) -> bytes:
        """The file that `export` writes, without its card."""
        from ace_ray.shipping.conversion import convert

        return convert(self.load(context), self.origin.net.size, self.origin.net.classes)

    def predictor(self, context: Context, features: TableStage | None) -> Callable[[Feed], Answers]:
        from ace_ray.training import predict
        from sweeps.stages import feeds

        return partial(predict, feeds.reader(self.load(context), features))

    def describe(self, side: int, context: Context, attempt: Attempt) -> None:
        """Writes what it takes to rebuild the model, and its card but for the classes."""
        net, viewer = self.origin.net, self.origin.viewer(context.store)
        parts = [part for each in self.readers for part in within(each, Part) if part.side == side]
        past = [each.seen(context.store) for each in {m.key: m for m in _sources(self)}.values()]
        # A record that lacks a parent's images would pass them off as new.
        seen = reduce(or_, past, seen_in(parts, context)) if all(past) else Seen()
        if seen and self.origin.weights:
            seen |= seen_by(self.origin.weights, context.store)
        card = {"size": net.size, "resize": side, "mean": viewer.mean, "std": viewer.std}
        card |= {"fit": parts[0].fit, "bits": parts[0].bits, "seen": seen.to_text()}
        attempt.write(NET_FILE, json.dumps({"net": asdict(net), "card": card}).encode())

    def seen(self, store: Store) -> Seen:
        """The images that trained or chose it. Empty for a model from version 0.1.0."""
        return Seen.from_text(json.loads(store.read(self, NET_FILE))["card"].get("seen", ""))

    def training_seconds(self, store: Store) -> float:
        """The longest that it, or a model that it comes from, took to make."""
        earlier = (each.training_seconds(store) for each in _sources(self))
        return max([self.result(store).seconds, *earlier])

    def keep(
        self, model: nn.Module, history: History, side: int, context: Context, attempt: Attempt
    ) -> ModelFacts:
        """Writes the model with what it takes to rebuild it, and returns what is known of it."""
        import torch

        from ace_ray import counting

        net = self.origin.net
        written = attempt.write(MODEL_FILE, shipping.to_bytes(model))
        self.describe(side, context, attempt)
        context.cache.latest = {self.key: model}
        example = torch.zeros(1, 3, net.size, net.size, device=context.device)
        shapes = [(name, list(value.shape)) for name, value in model.state_dict().items()]
        return ModelFacts(
            architecture=digest([net, shapes]),
            params=counting.count_params(model),
            macs=counting.count_macs(model, example),
            bytes=written["size"],
            curve=[Epoch(**asdict(epoch)) for epoch in history.curve],
            best_epoch=history.best_epoch,
            seconds=history.seconds,
        )


def _sources(stage: Keyed) -> Iterator[ModelStage]:
    """The models that it was cut from, or taught by."""
    for parent in stage.parents:
        yield from [parent] if isinstance(parent, ModelStage) else _sources(parent)


def pixels_at(part: Part, positions: np.ndarray, context: Context) -> Tensor:
    """Some of a part's stored images, as uint8 on the CPU."""
    import torch

    split = part.arrays(context)
    few = replace(split, rows=split.rows[positions])
    found = [(where, pixels.cpu()) for where, (pixels, _) in few.plain(len(positions))]
    order = np.argsort(np.concatenate([where for where, _ in found]))
    return torch.cat([pixels for _, pixels in found])[order]
