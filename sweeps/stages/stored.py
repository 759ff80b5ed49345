"""A run's model, found in the store from what MLflow says of it. There is no plan to ask."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np
import safetensors.numpy
from pyarrow import fs
from pydantic import TypeAdapter

from ace_ray import shipping
from analysis.records import Predictions
from sweeps.errors import SweepError
from sweeps.stages.context import Context
from sweeps.stages.evaluate import PREDICTIONS_FILE, SAMPLE_FILE, EvaluateStage
from sweeps.stages.model import INT8_FILE
from sweeps.stages.nets import Net
from sweeps.stages.probe import where_last_seen
from sweeps.stages.weights import NET_FILE
from sweeps.store.keys import Keyed
from sweeps.store.references import FETCHED
from sweeps.store.store import MANIFEST, Manifest, Store

if TYPE_CHECKING:
    from torch import nn

_URI = re.compile(
    rf"(?P<root>[^?]*)/(?P<folder>{FETCHED}/model-\w+|\w+/[\w-]+(?=/\w{{12}}/))(/\w{{12}})?"
    r"/(?P<file>[\w.]*)(?P<query>\?.*)?"
)


@dataclass(frozen=True)
class StoreAddress:
    """The parts of a URI from `Store.uri_of`. All but `store` stay true when the store moves."""

    store: str
    folder: str
    file: str

    @classmethod
    def of(cls, uri: str) -> StoreAddress:
        if not (parts := _URI.fullmatch(uri)):
            raise SweepError(f"{unquote(uri)} is no place in a store")
        return cls(parts["root"] + (parts["query"] or ""), parts["folder"], parts["file"])

    def evaluation(self, run_key: str) -> str:
        """The folder of this model's evaluation, which is named after the same subject."""
        subject = self.folder.partition("/")[2].rpartition("-")[0]
        return f"{EvaluateStage.KIND}/{subject}-{run_key}"


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredStage(Keyed):
    """A stage that is known by its folder alone, with those of its ancestors that are there."""

    store: Store
    place: str
    places: Mapping[str, str]  # of all stages in the store, by key

    @cached_property
    def folder(self) -> str:
        return self.place

    @cached_property
    def key(self) -> str:
        return self.place.rpartition("-")[2]

    @cached_property
    def parents(self) -> list[Keyed]:
        keys = json.loads(self.store.get(f"{self.place}/{MANIFEST}"))["parents"]
        there = [self.places[key] for key in keys if key in self.places]
        return [
            StoredStage(store=self.store, place=place, places=self.places)
            for place in there
            if has(self.store, f"{place}/{MANIFEST}")
        ]


class StoredModel:
    """Its files are checked against their digests."""

    def __init__(self, address: StoreAddress, run_key: str, store: Store) -> None:
        self._address, self._store, places = address, store, _places(store)
        self._model = StoredStage(store=store, place=address.folder, places=places)
        fetched = address.folder.startswith(f"{FETCHED}/")
        place = address.folder if fetched else address.evaluation(run_key)
        self._evaluation = StoredStage(store=store, place=place, places=places)
        # Version 0.1.0 fetched the bare files, with no manifest and no attempt's folder.
        self._unlisted = fetched and has(store, f"{address.folder}/{address.file}")
        if not (self._unlisted or (store.find(self._model) and store.find(self._evaluation))):
            raise SweepError(
                f"{address.folder} in {unquote(store.uri)} is damaged, missing or out of date. "
                "Run the sweep again, or fetch it again; if the store is elsewhere, give --store."
            )
        self._described = json.loads(self._read(NET_FILE))

    @property
    def int8(self) -> bool:
        return self._address.file == INT8_FILE

    def card(self, classes: list[str]) -> shipping.Card:
        return shipping.Card(classes=classes, **self._described["card"])

    def file(self) -> bytes:
        return self._read(self._address.file)

    def module(self) -> nn.Module:
        net = TypeAdapter(Net).validate_python(self._described["net"])
        net = where_last_seen(net, self._store)
        return shipping.from_bytes(net.skeleton(Context(store=self._store)), self.file())

    def sample(self, reported: Predictions) -> dict[str, np.ndarray] | None:
        """The `rows` and `pixels` that were kept with the `reported` test predictions, if any."""
        if self._unlisted:
            return None
        stored = safetensors.numpy.load(self._store.read(self._evaluation, PREDICTIONS_FILE))
        if not np.array_equal(stored["test.top"], reported.top):
            raise SweepError("the model was made again after it was reported: run the sweep again")
        if SAMPLE_FILE not in self._store[self._evaluation].files:
            return None
        return safetensors.numpy.load(self._store.read(self._evaluation, SAMPLE_FILE))

    def _read(self, name: str) -> bytes:
        if self._unlisted:
            return self._store.get(f"{self._address.folder}/{name}")
        return self._store.read(self._model, name)


def copy_model(
    model_uri: str, run_key: str, read: Callable[[str, str], bytes], store: Store, folder: str
) -> None:
    """Copies all that `export` needs into one `folder` of another store, its manifest last.

    `read` takes the URI of the store that it comes from, and a path in it.
    """
    address = StoreAddress.of(model_uri)
    model, evaluation = (
        Manifest.model_validate_json(read(address.store, f"{place}/{MANIFEST}"))
        for place in (address.folder, address.evaluation(run_key))
    )
    attempt = f"{folder}/{model.attempt.rpartition('/')[2]}"
    for manifest in (model, evaluation):
        for name in manifest.files:
            store.put(f"{attempt}/{name}", read(address.store, f"{manifest.attempt}/{name}"))
    moved = {"attempt": attempt, "files": model.files | evaluation.files, "parents": {}}
    store.publish(
        f"{folder}/{MANIFEST}",
        Manifest.model_validate(dict(model) | moved).model_dump_json().encode(),
    )


def copied_uri(model_uri: str, store: Store, folder: str) -> str | None:
    """Where the copy of a model lies, if `folder` has a whole one."""
    copy, file = StoredStage(store=store, place=folder, places={}), StoreAddress.of(model_uri).file
    if has(store, f"{folder}/{file}"):
        return f"{store.uri}/{folder}/{file}"
    return store.uri_of(copy, file) if store.find(copy) else None


def has(store: Store, path: str) -> bool:
    return store.fs.get_file_info(f"{store.root}/{path}").type != fs.FileType.NotFound


def _places(store: Store) -> dict[str, str]:
    def folders(path: str) -> list[fs.FileInfo]:
        listed = store.fs.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [each for each in listed if not each.is_file]

    return {
        stage.base_name.rpartition("-")[2]: f"{kind.base_name}/{stage.base_name}"
        for kind in folders(store.root)
        for stage in folders(kind.path)
    }
