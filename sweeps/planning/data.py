"""A sweep's images: their shards in the store, and the splits of each repeat and fold."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.shards import Ids, Rows, lay_out
from ace_ray.wording import some
from analysis import records
from sweeps.planning.partition import Partition
from sweeps.spec.data import DataSettings
from sweeps.spec.schema import Spec
from sweeps.stages.shards import Part, ShardsStage
from sweeps.store.keys import digest
from sweeps.store.store import Store

SPLITS = ("train", "val", "test", "calibration")
FACTS_BYTES = 360  # an image's row in a table's facts


def survey(data: DataSettings, cache: Path) -> images.Catalogue:
    options = data.model_dump(include={"group", "per_class", "label", "layout"})
    return images.survey(data.source, cache, **options)


class SweepData:
    """Splits wait for decoding, which finds the copies and the broken files."""

    def __init__(self, spec: Spec, store: Store, cache: Path) -> None:
        self._spec, self._store = spec, store
        self.catalogue = survey(spec.data, cache)
        self._tables: dict[int, ShardsStage] = {}  # by side
        self._layouts: dict[int, tuple[Ids, Ids]] = {}
        self._named: dict[str, tuple[str, int | None, int | None]] = {}
        self._contents: dict[str, tuple[Ids, str]] = {}  # by a part's name
        self._seen, self._foreign = images.Seen(), list[str]()
        self._drawn: Partition | None = None

    def table(self, size: int) -> ShardsStage:
        """The shards for a network input of any size."""
        data = self._spec.data
        if (side := data.side(size)) not in self._tables:
            self._tables[side] = ShardsStage(
                data=self.catalogue.digest,
                side=side,
                fit=data.fitting,
                bits=data.bits,
                title=f"images at {side} px",
                disk=len(self.catalogue.entries) * (3 * side**2 + FACTS_BYTES),
            )
        return self._tables[side]

    @property
    def tables(self) -> dict[int, ShardsStage]:
        """Those that were asked for, by side."""
        return self._tables

    def start_from(self, weights: Mapping[str, images.Seen | None]) -> None:
        """Takes what each set of starting weights has seen, by name; None where that is unknown."""
        self._foreign = [name for name, seen in weights.items() if not seen]
        known = images.Seen()
        for seen in filter(None, weights.values()):
            known |= seen
        if known != self._seen:
            self._seen, self._drawn, self._contents = known, None, {}

    @property
    def decoded(self) -> ShardsStage | None:
        return next((table for table in self._tables.values() if self._store.find(table)), None)

    @property
    def split(self) -> bool:
        """Whether the splits have been drawn, with no fault found in the images."""
        return bool(self._contents)

    def units(self) -> Ids:
        """For each image, the first of its group or its set of copies."""
        return self._partition.pool.units

    def layout(self, side: int) -> tuple[Ids, Ids]:
        if side not in self._layouts:
            self._layouts[side] = lay_out(self.catalogue.entries["split"], side * side * 3)
        return self._layouts[side]

    def part(
        self, size: int, split: str, repeat: int | None = None, fold: int | None = None
    ) -> Part:
        """A split of one repeat; or, for no repeat, that split's images in any of them.

        A fold has the first repeat's splits without its own images, which are `held_out`.
        """
        name = split if repeat is None else f"{split} {repeat}"
        name = name if fold is None else f"{split} fold {fold}"
        self._named[name] = (split, repeat, fold)
        table, decoded = self.table(size), self.decoded
        return Part(
            content=self._content(name)[1] if decoded else f"{table.data} {name}",
            side=table.side,
            fit=table.fit,
            bits=self._bits if decoded else None,
            name=name,
            table=table,
        )

    def count(self, part: Part) -> int:
        if self.decoded:
            return len(self._content(part.name)[0])
        return len(self._outline_ids(*self._named[part.name]))

    def rows(self, part: Part) -> Rows:
        ids, (shard, offset) = self._content(part.name)[0], self.layout(part.side)
        return Rows(ids=ids, labels=self._labels[ids], shard=shard[ids], offset=offset[ids])

    def ids_digest(self, *parts: Part) -> str:
        return digest([_sha(self._content(p.name)[0]) for p in parts] if self.decoded else None)

    def class_counts(self, split: str) -> np.ndarray:
        """In the first repeat."""
        labels = self._labels[self._outline_ids(split, 0, None)]
        return np.bincount(labels, minlength=len(self.catalogue.classes))

    def judges(self) -> tuple[Ids, Ids, Ids, Ids]:
        """The images of any repeat's validation and of any fold; then all labels and units."""
        val = [self._outline_ids("val", n, None) for n in range(self._spec.repeats)]
        held_out = [self._outline_ids("held_out", 0, fold) for fold in range(images.FOLDS)]
        units = self._outline.pool.units if self._outline else np.arange(len(self._labels))
        return (
            np.unique(np.concatenate(val)),
            np.unique(np.concatenate(held_out)),
            self._labels,
            units,
        )

    def describe(self) -> list[str]:
        """What was understood: images, classes, splits, and then what was set aside or found."""
        classes = self.catalogue.classes
        counts, notes = (
            self.class_counts("all"),
            self._notes if self.decoded else self.catalogue.notes,
        )
        sizes = some((f"{name} {n:,}" for name, n in zip(classes, counts, strict=True)), 12)
        lines = [f"{counts.sum():,} images in {len(classes):,} classes: {sizes}"]
        if self._outline:
            name = "Splits" if self.decoded else "Splits, roughly"
            lines.append(f"{name}: {self._outline.repeats[0].describe()}")
        return lines + [f"- {note}" for note in notes]

    def record(self) -> records.DataRecord:
        assert self.decoded
        first, units = self._partition.repeats[0], self.units()
        return records.DataRecord(
            source=self._spec.data.source,
            digest=self.catalogue.digest,
            uri=self._store.uri_of(self.decoded),
            classes=self.catalogue.classes,
            counts=self.class_counts("all").tolist(),
            splits={split: len(getattr(first, split)) for split in SPLITS},
            resplit=self._spec.data.resplit,
            val_redrawn=first.val_redrawn,
            notes=self._notes,
            skipped=self._findings.skipped,
            names=self.catalogue.entries["name"].tolist(),
            units=[] if (units == np.arange(len(units))).all() else units.tolist(),
        )

    @property
    def _notes(self) -> list[str]:
        notes = [*self.catalogue.notes, *self._findings.notes, *self._partition.notes]
        if self._foreign:
            notes.append(
                "ace-ray cannot know which images trained the weights of "
                f"{some(self._foreign, 2)}. If some of these did, the scores are too high."
            )
        return notes

    @property
    def _outline(self) -> Partition | None:
        return self._partition if self.decoded else self._rough

    @cached_property
    def _rough(self) -> Partition | None:
        """From the files alone. None if they cannot be split: decoding may show a better cause."""
        entries, classes = self.catalogue.entries, self.catalogue.classes
        index = entries.assign(pixel_digest=entries["file_digest"], error="")
        index = images.with_pictures(index, self._spec.data.copies)
        rough = Partition(spec=self._spec, index=index, classes=classes, seen=images.Seen())
        with suppress(InputError):
            return rough if rough.repeats else None
        return None

    def _outline_ids(self, split: str, repeat: int | None, fold: int | None) -> Ids:
        if not self._outline:
            return np.arange(len(self._labels))
        return self._outline.ids(split, None if split == "all" else repeat, fold)

    @cached_property
    def _index(self) -> pd.DataFrame:
        assert self.decoded
        known = self.catalogue.entries[["name", "label", "split", "group"]]
        index = known.join(self.decoded.facts(self._store))
        return images.with_pictures(index, self._spec.data.copies)

    @cached_property
    def _bits(self) -> int | None:
        found = images.bits_of(self._index)
        return found and (self._spec.data.bits or found)

    @cached_property
    def _findings(self) -> images.ImageFindings:
        skip = self._spec.data.skip_broken
        return images.check(self._index, self.catalogue.classes, skip_broken=skip, bits=self._bits)

    @property
    def _partition(self) -> Partition:
        assert self._findings  # a broken image is reported before any class is called too small
        self._drawn = self._drawn or Partition(
            spec=self._spec, index=self._index, classes=self.catalogue.classes, seen=self._seen
        )
        return self._drawn

    @cached_property
    def _labels(self) -> Ids:
        return self.catalogue.entries["label"].to_numpy(np.int64)

    @cached_property
    def _pixels(self) -> np.ndarray:
        return self._index["pixel_digest"].to_numpy().astype(bytes)

    def _content(self, name: str) -> tuple[Ids, str]:
        if name not in self._contents:
            assert self._partition.repeats  # images that cannot be split make no part
            ids = self._partition.ids(*self._named[name])
            self._contents[name] = ids, digest([_sha(self._pixels[ids]), _sha(self._labels[ids])])
        return self._contents[name]


def _sha(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
