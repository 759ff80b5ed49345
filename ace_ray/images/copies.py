"""Which images are copies of one picture: by their pixels, their looks, or an exporter's names.

Nearness alone would merge the parts on a production line, or a slow video, into one picture. So
copies must also stand apart: they are a small set, much nearer to each other than to anything
else, and much nearer than the images that resemble them usually are.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ace_ray.image_settings import Copies
from ace_ray.images.draws import link
from ace_ray.images.fingerprints import vectors
from ace_ray.images.nearby import shortest_links

# Angles between fingerprints, in radians.
COPY, LOOK_ALIKE, UNRELATED = 0.4, 0.7, 1.0
APART, MARGIN = 1.5, 0.1  # The nearest other picture is this many times as far, and then some.
MOST_COPIES = 50
CLASS_PARTS = 3  # A set holds a third of a class at most, so that the class can still be split.

_EXPORTED = re.compile(
    r"(?P<roboflow>.+?)[_.](?:jpe?g|png|bmp|webp|tiff?)\.rf\.\w+.*"
    r"|.*?_original_(?P<augmentor>.+)\.\w{3,4}_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.\w+",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """Both arrays are (images,)."""

    first: np.ndarray  # The first image that it is a copy of, or itself.
    clearance: np.ndarray  # The angle at which other pictures are to be expected.


class _Cluster(NamedTuple):
    members: list[int]
    width: float  # The longest link within it.
    gap: float  # The shortest link out of it.


def with_pictures(index: pd.DataFrame, copies: Copies = "similar") -> pd.DataFrame:
    """The index with a column `picture`, the first row that each is a copy of, unless it has it."""
    if "picture" in index:
        return index
    rows = np.flatnonzero(index["error"] == "")
    sound = index.iloc[rows]
    codes, origins = pd.factorize(sound["pixel_digest"])[0], np.full(len(rows), -1)
    if copies == "similar" and len(rows):
        origins = _origins(sound)
        if "fingerprint" in sound:
            distinct = sound.drop_duplicates("pixel_digest")
            found = compare(vectors(distinct["fingerprint"]), distinct["label"].to_numpy())
            codes = found.first[codes]
    pictures = np.arange(len(index))
    pictures[rows] = rows[link(codes, origins)]
    return index.assign(picture=pictures)


def compare(prints: np.ndarray, labels: np.ndarray) -> Likeness:
    """Finds the copies among distinct images, given as `fingerprints.vectors`."""
    clusters, families = _single_linkage(shortest_links(prints, UNRELATED), len(prints))
    sizes = Counter(labels[prints.any(axis=1)].tolist())

    def stands_apart(cluster: _Cluster) -> bool:
        if len(cluster.members) == 1:
            return True
        if cluster.width > COPY or cluster.gap < APART * cluster.width + MARGIN:
            return False
        held = Counter(labels[cluster.members].tolist())
        return all(n == 1 or n * CLASS_PARTS <= sizes[label] for label, n in held.items())

    clusters = list(filter(stands_apart, clusters))
    gaps = _outermost(clusters, len(prints))[1]
    usual = pd.Series(gaps).groupby(families).transform("median").to_numpy()
    clusters = [each for each in clusters if APART * each.width <= usual[each.members[0]]]
    first, gaps = _outermost(clusters, len(prints))
    return Likeness(first=first, clearance=np.where(usual < COPY, np.minimum(gaps, usual), gaps))


def _single_linkage(
    links: list[tuple[float, int, int]], total: int
) -> tuple[list[_Cluster], np.ndarray]:
    """The small clusters, inner before outer; and for each image, its family of look-alikes."""
    owner, members, widths = list(range(total)), [[row] for row in range(total)], [0.0] * total
    clusters, families = [], None
    for angle, one, other in links:
        if families is None and angle > LOOK_ALIKE:
            families = np.array(owner)
        kept, gone = owner[one], owner[other]
        if kept == gone:
            continue
        if len(members[kept]) < len(members[gone]):
            kept, gone = gone, kept
        for side in (kept, gone):
            if len(members[side]) <= MOST_COPIES:
                clusters.append(_Cluster(members[side][:], widths[side], angle))
        for row in members[gone]:
            owner[row] = kept
        members[kept] += members[gone]
        members[gone], widths[kept] = [], angle
    alone = zip(members, widths, strict=True)
    clusters += [_Cluster(m, width, UNRELATED) for m, width in alone if 1 < len(m) <= MOST_COPIES]
    return clusters, np.array(owner) if families is None else families


def _outermost(clusters: list[_Cluster], total: int) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the first member and the gap of the last cluster that holds it."""
    first, gaps = list(range(total)), [UNRELATED] * total
    for members, _, gap in clusters:
        least = min(members)
        for row in members:
            first[row], gaps[row] = least, gap
    return np.array(first, dtype=np.int64), np.array(gaps)


def _origins(index: pd.DataFrame) -> np.ndarray:
    """A code for the files of a class that an exporter made from one original; else -1."""
    labels = index["label"].tolist()
    names = [name.rpartition("/")[2] for name in index["name"].tolist()]
    matches = [_EXPORTED.fullmatch(n) if ".rf." in n or "_original_" in n else None for n in names]
    origins = [
        (label, match["roboflow"] or match["augmentor"] if match else name.rpartition(".")[0])
        for label, name, match in zip(labels, names, matches, strict=True)
    ]
    exported = Counter(origin for origin, match in zip(origins, matches, strict=True) if match)
    sizes = Counter(labels)
    # A name that much of a large class bears, such as `image`, was that of many originals.
    likely = [o for o, n in exported.items() if n <= max(MOST_COPIES, sizes[o[0]] / CLASS_PARTS)]
    codes = {origin: code for code, origin in enumerate(likely)}
    return np.array([codes.get(origin, -1) for origin in origins])
