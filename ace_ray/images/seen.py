"""The images that trained or chose a model, in a form that can travel with it.

An image takes 23 bytes: the start of its digest, and 128 signs of random projections of its
fingerprint. That is enough to know it again after resizing, and too little to redraw it.
"""

import base64
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ace_ray.errors import InputError
from ace_ray.images.copies import compare
from ace_ray.images.fingerprints import vectors
from ace_ray.images.nearby import leaves, projected

_BITS, _DIGEST_BYTES = 128, 6
_DEVIATIONS = 3.7  # By which another picture's signs may come nearer than its angle predicts.
# `reach` is the number of signs in which a copy may differ; -1 where look-alikes are too near.
_RECORD = np.dtype([("digest", f"S{_DIGEST_BYTES}"), ("signs", "u1", _BITS // 8), ("reach", "i1")])
_FORMAT = "1:"  # Stored models depend on `fingerprint` and `_signs`: a change needs a new number.
_MOST_BYTES = 1 << 29


@dataclass(frozen=True, repr=False)
class Seen:
    """A set of images. The empty one also stands for a model whose past is unknown."""

    packed: bytes = b""

    @classmethod
    def of(cls, facts: pd.DataFrame) -> Self:
        """From rows of `Decoded.facts`."""
        facts = facts[facts["error"] == ""].sort_values("pixel_digest")
        facts = facts.drop_duplicates("pixel_digest")
        prints = vectors(facts["fingerprint"])
        # An angle of pi flips every sign.
        apart = compare(prints, np.zeros(len(facts), dtype=np.int64)).clearance * _BITS / np.pi
        reach = np.floor(apart - _DEVIATIONS * np.sqrt(apart))
        known = prints.any(axis=1) & (reach > 0)
        records = np.zeros(len(facts), dtype=_RECORD)
        records["digest"], records["reach"] = _digests(facts), np.where(known, reach, -1)
        records["signs"][known] = np.packbits(_signs(prints[known]), axis=1)
        return cls(records.tobytes())

    @classmethod
    def from_text(cls, text: str) -> Self:
        if not text:
            return cls()
        problem = "the record of the images that trained the model is damaged, or too new"
        stream = zlib.decompressobj()
        try:
            packed = stream.decompress(base64.b64decode(text[len(_FORMAT) :]), _MOST_BYTES)
        except (ValueError, zlib.error) as error:
            raise InputError(problem) from error
        if not text.startswith(_FORMAT) or not stream.eof or len(packed) % _RECORD.itemsize:
            raise InputError(problem)
        return cls(packed)

    def to_text(self) -> str:
        return _FORMAT + base64.b64encode(zlib.compress(self.packed)).decode() if self else ""

    def among(self, facts: pd.DataFrame) -> np.ndarray:
        """A mask of the rows of `Decoded.facts` that are these images, or copies of them."""
        sound = (facts["error"] == "").to_numpy(dtype=bool)
        found = sound & np.isin(_digests(facts), self._records["digest"])
        known = self._records[self._records["reach"] > 0]
        prints = vectors(facts["fingerprint"])
        asked = np.flatnonzero(~found & prints.any(axis=1))
        if len(known) and len(asked):
            signs = np.vstack([_signs(prints[asked]), np.unpackbits(known["signs"], axis=1)])
            least = np.append(np.full(len(asked), 2), 1 - (2 * known["reach"] + 1.0) / _BITS)
            for rows, cosines in leaves(signs.astype(np.int8) * 2 - 1):
                reached = rows[(cosines > least[rows][:, None]).any(axis=2)]
                found[asked[reached[reached < len(asked)]]] = True
        return found

    def __or__(self, other: Self) -> Self:
        both = np.frombuffer(self.packed + other.packed, dtype=_RECORD)
        return type(self)(both[np.unique(both["digest"], return_index=True)[1]].tobytes())

    def __len__(self) -> int:
        return len(self._records)

    @property
    def _records(self) -> np.ndarray:
        return np.frombuffer(self.packed, dtype=_RECORD)


def _digests(facts: pd.DataFrame) -> np.ndarray:
    digests = [bytes.fromhex(digest) for digest in facts["pixel_digest"].tolist()]
    return np.array(digests, dtype=_RECORD["digest"])


def _signs(prints: np.ndarray) -> np.ndarray:
    return projected(prints, _BITS, key=1) > 0
