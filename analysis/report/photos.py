"""The report's view of single images: scores by class, the worst mistakes and doubtful labels."""

import base64
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.decision import mistakes
from analysis.decision.findings import Findings
from analysis.formats import UNKNOWN, percent
from analysis.report.tables import Table, from_cells

GALLERY = 24
JURY, JURY_REACH = 8, 0.1  # the models that judge the labels, and how far behind they may be


@dataclass(frozen=True, kw_only=True)
class Tile:
    picture: str  # a data URI; empty if MLflow has no thumbnail
    path: str
    label: str
    prediction: str
    confidence: str


class Photos:
    """Of the recommended model, or of the best if there is none."""

    def __init__(self, f: Findings) -> None:
        self._f, self._data = f, f.sweep.data
        near = f.held >= f.held[f.recommendation.best] - JURY_REACH
        self._jury = [i for i in f.order if near[i] and not f.recommendation.at_chance[i]][:JURY]
        others = (*self._jury, *(i for _, i in f.choices))
        self._tables = {i: mistakes.unseen(f.candidates[i]) for i in {f.first, *others}}
        self.table = self._tables[f.first]
        self.jurors = len(self._jury)

    @cached_property
    def mistakes(self) -> pd.DataFrame:
        return mistakes.worst_mistakes(self.table)

    @cached_property
    def suspects(self) -> pd.DataFrame:
        return mistakes.suspects([self._tables[i] for i in self._jury] or [self.table.iloc[:0]])

    @property
    def wanted(self) -> list[int]:
        """The images shown, and those that a report with other latencies is likely to show."""
        galleries = [self.suspects, *map(mistakes.worst_mistakes, self._tables.values())]
        return sorted({int(row) for table in galleries for row in table.index[:GALLERY]})

    def gallery(self, table: pd.DataFrame, thumbnails: Mapping[int, bytes]) -> list[Tile]:
        return [
            Tile(
                picture=_uri(thumbnails.get(row["id"])),
                path=row["path"] or f"image {row['id']}",
                label=row["label"],
                prediction=row["prediction"],
                confidence=f"{row['confidence']:.0%}",
            )
            for row in self.records(table.head(GALLERY))
        ]

    def records(self, table: pd.DataFrame) -> Iterator[dict]:
        names, classes = self._data.names, self._data.classes
        for image, *cells in table.itertuples():
            row = dict(zip(table.columns, cells, strict=True))
            named = {column: classes[row[column]] for column in ("label", "prediction")}
            rounded = {"confidence": row["confidence"], "label_probability": row["own"]}
            rounded = {column: float(f"{value:.5g}") for column, value in rounded.items()}
            yield row | named | rounded | {"id": image, "path": names[image] if names else ""}

    def by_class(self) -> Table:
        """The class that is found least often comes first."""
        scores = mistakes.class_scores(self.table, len(self._data.classes))
        records = [
            {"class": self._data.classes[index], "images": n, "precision": p, "recall": r}
            for index, n, p, r in scores.sort_values("recall", kind="stable").itertuples()
        ]
        cells = [
            {"Class": row["class"], "Images": f"{row['images']:,}"}
            | {name: _share(row[name.lower()]) for name in ("Precision", "Recall")}
            for row in records
        ]
        return from_cells("classes", cells, records)


def _share(value: float) -> str:
    return UNKNOWN if math.isnan(value) else percent(value)


def _uri(jpeg: bytes | None) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else ""
