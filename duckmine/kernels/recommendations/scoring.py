"""Scores items for users: each item of a history adds its row of weights, times its strength there."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.sparse_rows import SparseRows
from duckmine.kernels.compile.vectors import aligned_zeros, lanes_below, load, lowest_bit, multiply_add, splat, store
from duckmine.kernels.recommendations.best import offer
from duckmine.runtime.threads import parallel_map

_LANES = 16
_LINES_IN_A_BLOCK = 20_000


class Weights(NamedTuple):
    """A weight leads from an owned item to an offered one. The sum of these is the score."""

    dense: np.ndarray
    """Within the head, in rows of whole vectors: see `padded_zeros`."""
    sparse: SparseRows
    popularity: np.ndarray
    """What any owned item gives to each item. It falls from the first item to the last."""
    own: np.ndarray
    """What each line of the history gives to its own item. Minus infinity rules that item out."""


def padded_zeros(head: int) -> np.ndarray:
    return aligned_zeros((head, _whole_vectors(head)), np.float32)


def _whole_vectors(count: int) -> int:
    return -(-count // _LANES) * _LANES


def _blocks(history: SparseRows) -> list[tuple[int, int]]:
    """Runs of users with about equally many lines."""
    lines = history.offsets[:-1] + np.arange(len(history.offsets) - 1)
    starts = np.flatnonzero(np.diff(lines // _LINES_IN_A_BLOCK, prepend=-1)).tolist()
    return list(zip(starts, [*starts[1:], len(lines)], strict=False))


def best_items(history: SparseRows, weights: Weights, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Each user's `top` items and their scores, best first. A list that runs out of items ends in -1.

    Each user's lines are in order of item.
    """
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
def _add_dense_rows(owned: np.ndarray, strengths: np.ndarray, dense: np.ndarray, sums: np.ndarray) -> None:
    """Four rows at a time, since most of the time is spent waiting for them to come from memory."""
    head, width = dense.shape
    count = 0
    while count < len(owned) and owned[count] < head:
        count += 1
    for line in range(0, count - 3, 4):
        a, b, c, d = owned[line] * width, owned[line + 1] * width, owned[line + 2] * width, owned[line + 3] * width
        times_a, times_b = splat(strengths[line]), splat(strengths[line + 1])
        times_c, times_d = splat(strengths[line + 2]), splat(strengths[line + 3])
        for at in range(0, width, _LANES):
            total = multiply_add(times_a, load(dense, a + at), load(sums, at))
            total = multiply_add(times_b, load(dense, b + at), total)
            total = multiply_add(times_c, load(dense, c + at), total)
            store(sums, at, multiply_add(times_d, load(dense, d + at), total))
    for line in range(count - count % 4, count):
        a, times_a = owned[line] * width, splat(strengths[line])
        for at in range(0, width, _LANES):
            store(sums, at, multiply_add(times_a, load(dense, a + at), load(sums, at)))


@borrowing_inline
def _add_sparse_row(owned: int, strength: np.float32, sparse: SparseRows, sums: np.ndarray) -> None:
    for entry in range(np.uint64(sparse.offsets[owned]), np.uint64(sparse.offsets[owned + 1])):
        sums[np.uint32(sparse.columns[entry])] += strength * sparse.values[entry]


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
    sparse = weights.sparse
    for user in range(start, stop):
        first, last = history.offsets[user], history.offsets[user + 1]
        owned, strengths = history.columns[first:last], history.values[first:last]
        best, best_scores = items[user], scores[user]
        _add_dense_rows(owned, strengths, weights.dense, sums)
        size, steps = np.float32(0), 0
        for line in range(len(owned)):
            item, strength = owned[line], strengths[line]
            _add_sparse_row(item, strength, sparse, sums)
            sums[item] += weights.own[first + line]
            size += strength
            steps += sparse.offsets[item + 1] - sparse.offsets[item]
        size = max(size, np.float32(1))

        scans_all = steps * _LANES > len(sums)  # which is then quicker than to follow the steps again
        scanned = len(sums) if scans_all else min(weights.dense.shape[1] + len(best) + len(owned), len(sums))
        for at in range(0, scanned, _LANES):
            lanes = lanes_below(splat(best_scores[0]), load(sums, at) + splat(size) * load(weights.popularity, at))
            while lanes:
                item = at + lowest_bit(lanes)
                lanes &= lanes - 1
                offer(best_scores, best, sums[item] + size * weights.popularity[item], item)
            store(sums, at, splat(np.float32(0)))

        for source in owned[: 0 if scans_all else len(owned)]:
            first, last = sparse.offsets[source], sparse.offsets[source + 1]
            for entry in range(first, last + 1):
                item = sparse.columns[entry] if entry < last else source
                if sums[item] > 0:
                    offer(best_scores, best, sums[item] + size * weights.popularity[item], item)
                sums[item] = 0


def scores_by(history: SparseRows, weights: np.ndarray | SparseRows, items: np.ndarray) -> np.ndarray:
    """What the dense or the sparse `weights` alone give to each user's `items`."""
    scores = np.zeros(items.shape, np.float32)

    def score(block: tuple[int, int]) -> None:
        if isinstance(weights, SparseRows):
            _sum_sparse(*block, history, weights, items, np.zeros(len(weights.offsets), np.float32), scores)
        else:
            _sum_dense(*block, history, weights, items, scores)

    parallel_map(score, _blocks(history))
    return scores


@borrowing_kernel
def _sum_sparse(
    start: int,
    stop: int,
    history: SparseRows,
    sparse: SparseRows,
    items: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
) -> None:
    """`sums` has a place for each item and a last one for -1. Only the places that will be read are cleared."""
    for user in range(start, stop):
        for item in items[user]:
            sums[item] = 0
        for line in range(history.offsets[user], history.offsets[user + 1]):
            _add_sparse_row(history.columns[line], history.values[line], sparse, sums)
        for place, item in enumerate(items[user]):
            scores[user, place] = sums[item]


@borrowing_kernel
def _sum_dense(
    start: int, stop: int, history: SparseRows, dense: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    head = len(dense)
    for user in range(start, stop):
        wanted, sums = items[user], scores[user]
        for line in range(history.offsets[user], history.offsets[user + 1]):
            if history.columns[line] >= head:
                break
            row, strength = dense[history.columns[line]], history.values[line]
            for place in range(len(wanted)):
                sums[place] += strength * row[min(np.uint32(wanted[place]), np.uint32(head - 1))]
        for place, item in enumerate(wanted):
            sums[place] *= 0 <= item < head


def reasons_for(history: SparseRows, weights: Weights, items: np.ndarray) -> np.ndarray:
    """For each user's `items`, the owned item that gives most, or -1."""
    most = np.zeros(items.shape, np.float32)
    reasons = np.full(items.shape, -1, np.int32)

    def follow(block: tuple[int, int]) -> None:
        row = np.zeros(len(weights.popularity), np.float32)
        _trace(*block, history, weights, items, row, most, reasons)

    parallel_map(follow, _blocks(history))
    return reasons


@borrowing_kernel
def _trace(
    start: int,
    stop: int,
    history: SparseRows,
    weights: Weights,
    items: np.ndarray,
    row: np.ndarray,
    most: np.ndarray,
    reasons: np.ndarray,
) -> None:
    """`row` holds one item's sparse weights at a time."""
    head = len(weights.dense)
    for user in range(start, stop):
        for line in range(history.offsets[user], history.offsets[user + 1]):
            owned = history.columns[line]
            _add_sparse_row(owned, np.float32(1), weights.sparse, row)
            for place, item in enumerate(items[user]):
                if item >= 0:
                    weight = row[item] + weights.dense[owned, item] if max(owned, item) < head else row[item]
                    given = weights.own[line] if item == owned else history.values[line] * weight
                    if given > most[user, place]:
                        most[user, place], reasons[user, place] = given, owned
            for entry in range(np.uint64(weights.sparse.offsets[owned]), np.uint64(weights.sparse.offsets[owned + 1])):
                row[np.uint32(weights.sparse.columns[entry])] = 0
