"""Scores an exported ONNX model on labelled images that it has not seen. It needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd

from ace_ray import images
from ace_ray.errors import InputError
from ace_ray.images.catalogue import files_of, read_surveyed
from ace_ray.images.depth import FULL_DEPTH
from ace_ray.shipping.card import Card
from ace_ray.shipping.predicting import BATCH_SIZE, open_model
from ace_ray.shipping.sessions import Session
from ace_ray.wording import count, some

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Proportion:
    """With its 95% interval over images."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, *strata: np.ndarray) -> Self:
        """The mean of each stratum's share of hits, with Wilson's interval.

        Several strata count as the number of images that one sample would need to be as precise.
        """
        shares, sizes = np.array([(hits.mean(), len(hits)) for hits in strata]).T
        value, size = shares.mean(), len(strata) ** 2 / (1 / sizes).sum()
        if variance := (shares * (1 - shares) / sizes).sum() / len(strata) ** 2:
            size = min(size, value * (1 - value) / variance)
        pull = _Z**2 / size
        middle = (value + pull / 2) / (1 + pull)
        margin = np.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
        return cls(float(value), *np.clip([middle - margin, middle + margin], 0, 1).tolist())


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """`counts` and `recall` have the model's classes that were scored, in the model's order."""

    top1: Proportion
    balanced_accuracy: Proportion
    counts: dict[str, int]
    recall: dict[str, Proportion]
    absent: list[str]  # the model's other classes
    seen: int | None  # images left out since the model has seen them; None if it does not say
    unknown: dict[str, int]  # images left out, by the class that the model does not have
    unreadable: dict[str, str]  # why, by image
    notes: list[str]  # on how the source was read

    @property
    def images(self) -> int:
        return sum(self.counts.values())


def evaluate(
    model: str | Path,
    source: str,
    cache: Path,
    *,
    label: str | None = None,
    layout: str | None = None,
) -> Scorecard:
    """Classes are matched by name. `source`, `cache`, `label` and `layout` are as for `survey`."""
    session, card = open_model(Path(model))
    past = images.Seen.from_text(card.seen)
    catalogue = images.survey(source, cache, known_classes=card.classes, label=label, layout=layout)
    names = pd.Series(np.array(catalogue.classes, dtype=object)[catalogue.entries["label"]])
    known = names.isin(card.classes).to_numpy()
    if not known.any():
        raise InputError(
            f"{source} has none of the model's classes. It has {some(catalogue.classes)}, "
            f"and the model has {some(card.classes)}."
        )
    entries, truth = catalogue.entries[known], names[known].to_numpy()
    starts = range(0, len(entries), BATCH_SIZE)
    facts = pd.concat(_answers(session, card, entries[at : at + BATCH_SIZE]) for at in starts)
    broken, seen = (facts["error"] != "").to_numpy(dtype=bool), past.among(facts)
    if not (scored := ~broken & ~seen).any():
        raise InputError(
            f"{source} leaves nothing to score: the model has seen {count(seen.sum(), 'image')} "
            f"of it in training, and {broken.sum():,} cannot be read. Give it new images."
        )
    hits, truth = (facts["answer"].to_numpy() == truth)[scored], truth[scored]
    rows = pd.Series(hits).groupby(truth).indices
    by_class = {name: hits[rows[name]] for name in card.classes if name in rows}
    recall = {name: Proportion.of(each) for name, each in by_class.items()}
    return Scorecard(
        top1=Proportion.of(hits),
        balanced_accuracy=Proportion.of(*by_class.values()),
        counts={name: len(each) for name, each in by_class.items()},
        recall=recall,
        absent=[name for name in card.classes if name not in rows],
        seen=int(seen.sum()) if past else None,
        unknown=names[~known].value_counts(sort=False).to_dict(),
        unreadable=dict(zip(entries["name"][broken], facts["error"][broken], strict=True)),
        notes=catalogue.notes,
    )


def _answers(session: Session, card: Card, entries: pd.DataFrame) -> pd.DataFrame:
    """The images' facts, with the class that the model gives each as `answer`."""
    side = card.resize if isinstance(card.resize, int) else 1
    decoded = images.decode_entries(entries, side, fit=card.fit, bits=card.bits or FULL_DEPTH)
    pixels, errors = decoded.pixels, decoded.facts["error"].tolist()
    # Only the card knows how to fit an oblong, and when a deep image does not suit the model.
    again = (decoded.facts["peak"] > 0).to_numpy()
    if not isinstance(card.resize, int):
        pixels, again = np.zeros((len(entries), *card.resize, 3), np.uint8), np.equal(errors, "")
    rows = np.flatnonzero(again)
    for position, data in read_surveyed(files_of(entries.iloc[rows])):
        try:
            pixels[rows[position]] = card.decode(data)
        except InputError as error:
            errors[rows[position]] = str(error)
    best = session.logits(card.prepare(pixels)).argmax(1)
    return decoded.facts.assign(error=errors, answer=[card.classes[index] for index in best])
