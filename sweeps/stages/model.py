"""What the kinds that produce a model share, so that nothing else spells out their list."""

import json
from abc import abstractmethod
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, TypeAdapter

from ace_ray import shipping
from analysis.records import Epoch
from sweeps.stages.base import Stage
from sweeps.stages.context import Context
from sweeps.stages.nets import Net, Start
from sweeps.stages.weights import MODEL_FILE
from sweeps.store.keys import digest
from sweeps.store.store import Attempt, Store

if TYPE_CHECKING:
    from torch import nn

    from ace_ray.training import History

NET_FILE = "net.json"


class ModelFacts(BaseModel):
    architecture: str  # a digest of its shapes
    params: int
    macs: int
    bytes: int
    curve: list[Epoch]
    best_epoch: int
    seconds: float
    removed: float = 0.0  # the share of the chosen layers' units that pruning took


class ModelStage(Stage[ModelFacts]):
    RESULT = ModelFacts

    @property
    @abstractmethod
    def origin(self) -> Start:
        """The untrained model that it comes from."""

    def columns(self, store: Store) -> dict[str, Any]:
        """Its fields of a run's `Outcome`."""
        facts = dict(self.result(store))
        del facts["architecture"]
        return facts | {"model_uri": store.uri_of(self, MODEL_FILE)}

    def load(self, context: Context) -> "nn.Module":
        """The caller's own copy."""
        if self.key in context.cache.latest:
            return context.cache.latest.pop(self.key).to(context.device).eval()
        data = context.store.read(self, MODEL_FILE)
        return shipping.from_bytes(self.origin.net.skeleton(context), data).to(context.device)

    def borrow(self, context: Context) -> "nn.Module":
        """To read, never to change. A worker keeps the last, which its next stage likely wants."""
        key = (self.key, context.store[self].digest, context.device)
        if key not in context.cache.lent:
            context.cache.lent.clear()
            context.cache.lent[key] = self.load(context)
        return context.cache.lent[key]

    def keep(
        self, model: "nn.Module", history: "History", side: int, context: Context, attempt: Attempt
    ) -> ModelFacts:
        """Writes the model with what it takes to rebuild it, and returns what is known of it."""
        import torch

        from ace_ray import counting

        net, seen_by = self.origin.net, self.origin.viewer(context.store)
        written = attempt.write(MODEL_FILE, shipping.to_bytes(model))
        card = {"size": net.size, "resize": side, "mean": seen_by.mean, "std": seen_by.std}
        attempt.write(NET_FILE, json.dumps({"net": asdict(net), "card": card}).encode())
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


def exported(model_uri: str, classes: list[str]) -> tuple["nn.Module", "shipping.Card"]:
    """A stored model and its card, from the URI that MLflow has for it."""
    folder = Store(model_uri.replace(f"/{MODEL_FILE}", ""))
    described = json.loads(folder.get(NET_FILE))
    skeleton = TypeAdapter(Net).validate_python(described["net"]).skeleton(Context(store=folder))
    model = shipping.from_bytes(skeleton, folder.get(MODEL_FILE))
    return model, shipping.Card(classes=classes, **described["card"])
