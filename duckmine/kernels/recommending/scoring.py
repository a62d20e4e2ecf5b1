"""Scores items for users: each item of a history adds its row of weights, times its strength there."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.compile.vectors import aligned_zeros, lanes_at_most, load, lowest_bit, multiply_add, splat, store
from duckmine.kernels.recommending.best import offer
from duckmine.runtime.threads import parallel_map

_LANES = 16
_LINES_IN_A_BLOCK = 20_000


class Weights(NamedTuple):
    """From an owned item to an offered one. The sum of these is the score."""

    dense: np.ndarray
    """Within the head, in rows of whole vectors: see `padded`."""
    sparse: SparseRows
    popularity: np.ndarray
    """What any owned item gives to each item. It falls from the first item to the last."""
    own: float
    """From an item to itself. Minus infinity rules it out."""


def padded(square: np.ndarray) -> np.ndarray:
    dense = aligned_zeros((len(square), _whole_vectors(len(square))), np.float32)
    dense[:, : len(square)] = square
    return dense


def _whole_vectors(count: int) -> int:
    return -(-count // _LANES) * _LANES


def _blocks(history: SparseRows) -> list[tuple[int, int]]:
    """Runs of users with about equally many lines."""
    lines = history.offsets[:-1] + np.arange(len(history.offsets) - 1)
    starts = np.flatnonzero(np.diff(lines // _LINES_IN_A_BLOCK, prepend=-1)).tolist()
    return list(zip(starts, [*starts[1:], len(lines)], strict=False))


def best_items(history: SparseRows, weights: Weights, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Each user's `top` items and their scores, best first. A list that runs out of items ends in -1."""
    shape = len(history.offsets) - 1, top
    items, scores = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    size = _whole_vectors(len(weights.popularity))
    popularity = np.full(size, -np.inf, np.float32)
    popularity[: len(weights.popularity)] = weights.popularity
    weights = weights._replace(popularity=popularity)

    def rank(block: tuple[int, int]) -> None:
        _rank(*block, history, weights, aligned_zeros((size,), np.float32), items, scores)
        rows = slice(*block)
        order = np.lexsort((items[rows], -scores[rows]))
        items[rows] = np.take_along_axis(items[rows], order, 1)
        scores[rows] = np.take_along_axis(scores[rows], order, 1)

    parallel_map(rank, _blocks(history))
    return items, scores


@borrowing_inline
def _add_rows(owned: np.ndarray, strengths: np.ndarray, weights: Weights, sums: np.ndarray) -> None:
    head, width = weights.dense.shape
    for line in range(len(owned)):
        item, strength = owned[line], strengths[line]
        if item < head:
            for at in range(0, width, _LANES):
                store(sums, at, multiply_add(splat(strength), load(weights.dense, item * width + at), load(sums, at)))
        for entry in range(np.uint64(weights.sparse.offsets[item]), np.uint64(weights.sparse.offsets[item + 1])):
            sums[np.uint32(weights.sparse.columns[entry])] += strength * weights.sparse.values[entry]
        sums[item] += weights.own * strength if weights.own > -np.inf else weights.own


@borrowing_kernel
def _rank(
    start: int,
    stop: int,
    history: SparseRows,
    weights: Weights,
    sums: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Scans the commonest items, enough to fill any list. A rarer one can win only if the history leads to it."""
    for user in range(start, stop):
        first, last = history.offsets[user], history.offsets[user + 1]
        owned, strengths = history.columns[first:last], history.values[first:last]
        best, best_scores = items[user], scores[user]
        _add_rows(owned, strengths, weights, sums)
        size = np.float32(0)
        for strength in strengths:
            size += strength
        size = max(size, np.float32(1))

        scanned = 0
        while scanned < min(weights.dense.shape[1] + len(best) + len(owned), len(sums)):
            vector = load(sums, scanned) + splat(size) * load(weights.popularity, scanned)
            lanes = lanes_at_most(splat(best_scores[0]), vector)
            while lanes:
                item = scanned + lowest_bit(lanes)
                lanes &= lanes - 1
                offer(best_scores, best, sums[item] + size * weights.popularity[item], item)
            store(sums, scanned, splat(np.float32(0)))
            scanned += _LANES

        for source in owned:
            first, last = weights.sparse.offsets[source], weights.sparse.offsets[source + 1]
            for entry in range(first, last + 1):
                item = weights.sparse.columns[entry] if entry < last else source
                if sums[item] > 0:
                    offer(best_scores, best, sums[item] + size * weights.popularity[item], item)
                sums[item] = 0


def trace(history: SparseRows, weights: Weights, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each user's `items`: their scores less popularity, and the owned item that gives most, or -1."""
    sums, most = np.zeros((2, *items.shape), np.float32)
    reasons = np.full(items.shape, -1, np.int32)

    def follow(block: tuple[int, int]) -> None:
        row = np.zeros(len(weights.popularity), np.float32)
        _trace(*block, history, weights, items, row, sums, most, reasons)

    parallel_map(follow, _blocks(history))
    return sums, reasons


@borrowing_kernel
def _trace(
    start: int,
    stop: int,
    history: SparseRows,
    weights: Weights,
    items: np.ndarray,
    row: np.ndarray,
    sums: np.ndarray,
    most: np.ndarray,
    reasons: np.ndarray,
) -> None:
    """`row` holds one item's sparse weights at a time."""
    head = len(weights.dense)
    for user in range(start, stop):
        for line in range(history.offsets[user], history.offsets[user + 1]):
            owned = history.columns[line]
            entries = range(np.uint64(weights.sparse.offsets[owned]), np.uint64(weights.sparse.offsets[owned + 1]))
            for entry in entries:
                row[np.uint32(weights.sparse.columns[entry])] += weights.sparse.values[entry]
            row[owned] = max(weights.own, 0)
            for place, item in enumerate(items[user]):
                if item >= 0:
                    weight = row[item] + weights.dense[owned, item] if max(owned, item) < head else row[item]
                    given = history.values[line] * weight
                    sums[user, place] += given
                    if given > most[user, place]:
                        most[user, place], reasons[user, place] = given, owned
            for entry in entries:
                row[np.uint32(weights.sparse.columns[entry])] = 0
            row[owned] = 0
