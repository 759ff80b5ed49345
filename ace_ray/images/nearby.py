"""Near pairs among many vectors, in n log n time, by a forest of random projection trees.

A tree halves the vectors along random directions until few are left, and only those that share a
leaf are compared. The vectors hold small integers, whose products float32 sums exactly, so every
machine finds the same pairs.
"""

import math
from collections.abc import Iterator

import numpy as np

TREES, LEAF = 8, 128
_LEAVES_AT_ONCE = 64


def projected(vectors: np.ndarray, directions: int, key: int) -> np.ndarray:
    """(vectors, directions): the products with random signs that follow from `key`."""
    raw = np.random.PCG64(key).random_raw((vectors.shape[1], directions))
    signs = np.where(raw >> 63, np.float32(1), np.float32(-1))
    pieces = np.array_split(vectors, len(vectors) // 8192 + 1)
    return np.concatenate([piece.astype(np.float32) @ signs for piece in pieces])


def leaves(vectors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of leaves: their rows (leaves, size), and cosines (leaves, size, size)."""
    total = len(vectors)
    if total < 2:
        return
    depth = math.ceil(math.log2(total / LEAF)) if total > TREES * LEAF else 0
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.int32)
    inverse = 1 / np.sqrt(squares.clip(min=1), dtype=np.float32)
    sides = projected(vectors, TREES * depth, key=0).T * inverse
    for tree in np.split(sides, TREES) if depth else [sides]:
        # Some rows come twice, so that all leaves have one size.
        rows = np.arange(math.ceil(total / 2**depth) * 2**depth)[None] % total
        for side in tree:
            order = side[rows].argsort(axis=1, kind="stable")
            rows = np.take_along_axis(rows, order, axis=1).reshape(2 * len(rows), -1)
        for batch in np.array_split(rows, math.ceil(len(rows) / _LEAVES_AT_ONCE)):
            members = vectors[batch].astype(np.float32)
            cosines = members @ members.transpose(0, 2, 1)
            cosines *= inverse[batch][:, None]
            cosines *= inverse[batch][:, :, None]
            yield batch, cosines


def shortest_links(vectors: np.ndarray, within: float) -> list[tuple[float, int, int]]:
    """Angle and rows of the pairs that span each leaf at least cost, nearest first.

    Unlike all near pairs, these are few even where every vector is near every other.
    """
    pairs, cosines = [np.empty((2, 0), dtype=np.int64)], [np.empty(0, dtype=np.float32)]
    for rows, among in leaves(vectors):
        parents, closeness = _spanning_trees(among)
        near = closeness > math.cos(within)
        pairs.append(np.sort([rows[near], np.take_along_axis(rows, parents, 1)[near]], axis=0))
        cosines.append(closeness[near])
    (first, second), cosine = np.hstack(pairs), np.concatenate(cosines)
    once = np.unique(first * len(vectors) + second, return_index=True)[1]
    once = once[np.argsort(-cosine[once], kind="stable")]
    angles = np.arccos(cosine[once].clip(max=1), dtype=np.float64)
    return list(zip(angles.tolist(), first[once].tolist(), second[once].tolist(), strict=True))


def _spanning_trees(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Prim's algorithm on all leaves at once: each member's parent, and its cosine with it."""
    count, size, _ = cosines.shape
    leaf, newest = np.arange(count), np.zeros(count, dtype=np.int64)
    parents = np.zeros((count, size), dtype=np.int64)
    best, closeness, joined = np.zeros((3, count, size), dtype=np.float32)
    best -= 2
    for _ in range(size - 1):
        best[leaf, newest] = joined[leaf, newest] = -np.inf
        offered = cosines[leaf, newest] + joined
        np.copyto(parents, newest[:, None], where=offered > best)
        np.maximum(best, offered, out=best)
        newest = best.argmax(axis=1)
        closeness[leaf, newest] = best[leaf, newest]
    return parents, closeness
