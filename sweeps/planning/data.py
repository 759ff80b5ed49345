"""A sweep's images: their shards in the store, and the splits of each repeat."""

import hashlib
import io
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ace_ray import images
from ace_ray.shards import Ids, Rows, lay_out
from analysis import records
from sweeps.spec.schema import Spec
from sweeps.stages.shards import FACTS_FILE, Part, ShardsStage
from sweeps.store.keys import digest
from sweeps.store.store import Store

SPLITS = ("train", "val", "test", "calibration")


class SweepData:
    """Splits wait for decoding, which finds the duplicates and the broken files."""

    def __init__(self, spec: Spec, store: Store, cache: Path) -> None:
        self._spec, self._store = spec, store
        data = spec.data
        self.catalogue = images.survey(
            data.source, cache, group=data.group, per_class=data.per_class
        )
        sides = {size: data.resize or size for size in data.sizes}
        self.tables = {
            size: ShardsStage(data=self.catalogue.digest, side=side, title=f"images at {side} px")
            for size, side in sides.items()
        }
        self._layouts: dict[int, tuple[Ids, Ids]] = {}
        self._contents: dict[str, str] = {}

    @property
    def decoded(self) -> ShardsStage | None:
        return next((table for table in self.tables.values() if self._store.find(table)), None)

    @property
    def split(self) -> bool:
        """Whether the splits have been drawn, with no fault found in the images."""
        return "_ids" in vars(self)

    def layout(self, side: int) -> tuple[Ids, Ids]:
        if side not in self._layouts:
            self._layouts[side] = lay_out(self.catalogue.entries["split"], side * side * 3)
        return self._layouts[side]

    def part(self, size: int, split: str, repeat: int | None = None) -> Part:
        """A split of one repeat; or, for no repeat, that split's images in any of them."""
        table, name = self.tables[size], _name(split, repeat)
        content = self._content(name) if self.decoded else f"{table.data} {name}"
        return Part(content=content, side=table.side, name=name, table=table)

    def count(self, part: Part) -> int:
        return len(self._ids[part.name]) if self.decoded else len(self.catalogue.entries)

    def rows(self, part: Part) -> Rows:
        ids, (shard, offset) = self._ids[part.name], self.layout(part.side)
        return Rows(ids=ids, labels=self._labels[ids], shard=shard[ids], offset=offset[ids])

    def ids_digest(self, *parts: Part) -> str:
        return digest([_sha(self._ids[part.name]) for part in parts] if self.decoded else None)

    def record(self) -> records.DataRecord:
        assert self.decoded
        usable = self._labels[self._ids["all"]]
        return records.DataRecord(
            source=self._spec.data.source,
            digest=self.catalogue.digest,
            uri=self._store.uri_of(self.decoded),
            classes=self.catalogue.classes,
            counts=np.bincount(usable, minlength=len(self.catalogue.classes)).tolist(),
            splits={split: len(getattr(self._splits[0], split)) for split in SPLITS},
            resplit=self._spec.data.resplit,
            val_redrawn=self._splits[0].val_redrawn,
            notes=[*self.catalogue.notes, *self._findings.notes],
            skipped=self._findings.skipped,
        )

    @cached_property
    def _index(self) -> pd.DataFrame:
        assert self.decoded
        facts = pd.read_parquet(io.BytesIO(self._store.read(self.decoded, FACTS_FILE)))
        return self.catalogue.entries[["name", "label", "split", "group"]].join(facts)

    @cached_property
    def _findings(self) -> images.ImageFindings:
        skip = self._spec.data.skip_broken
        return images.check(self._index, self.catalogue.classes, skip_broken=skip)

    @cached_property
    def _splits(self) -> list[images.Splits]:
        assert self._findings  # a broken image is reported before any class is called too small
        data = self._spec.data
        return [
            images.make_splits(
                self._index,
                self.catalogue.classes,
                shares=data.split.model_dump() if data.split else None,
                repeat=repeat,
                resplit=data.resplit,
                seed=self._spec.seed,
            )
            for repeat in range(self._spec.repeats)
        ]

    @cached_property
    def _ids(self) -> dict[str, Ids]:
        ids = {"all": np.flatnonzero(self._index["error"] == "")}
        for split in SPLITS:
            each = [getattr(splits, split) for splits in self._splits]
            ids |= {_name(split, repeat): rows for repeat, rows in enumerate(each)}
        ids["train"] = np.unique(np.concatenate([splits.train for splits in self._splits]))
        return ids

    @cached_property
    def _labels(self) -> Ids:
        return self.catalogue.entries["label"].to_numpy(np.int64)

    @cached_property
    def _pixels(self) -> np.ndarray:
        return self._index["pixel_digest"].to_numpy().astype(bytes)

    def _content(self, name: str) -> str:
        if name not in self._contents:
            ids = self._ids[name]
            self._contents[name] = digest([_sha(self._pixels[ids]), _sha(self._labels[ids])])
        return self._contents[name]


def _name(split: str, repeat: int | None) -> str:
    return split if repeat is None else f"{split} {repeat}"


def _sha(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
