"""The assignment step of k-means: each row to its nearest centre, with ties to the first.

Two shortcuts leave the labels exact. A row is skipped until the centres have moved far enough to change its
label (Hamerly, "Making k-means even faster", 2010). Dense rows are screened in float32 with a bound on the
rounding, and only near ties are measured in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.center_distances import dense_distance, sparse_distance, squared_lengths
from duckmine.kernels.cluster_sums import TOP, Frame, add_rows
from duckmine.kernels.jit import inline, kernel
from duckmine.kernels.metrics import Space
from duckmine.kernels.vectors import (
    lanes_at_most,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    where_below,
)

_TILE = 32  # rows that are screened together, as two vectors
_BATCH = 256
_SHRINK = 2.0 ** (50 - TOP)  # brings zoomed values to where their squares fit float32


class Assignment(NamedTuple):
    """Rows by their nearest of `centers`, with the (k, limbs, d) `sums` and the `sizes` of the clusters.

    `drift[0]` bounds how much nearer any rival centre has come, in all, and a label holds until it reaches the
    row's `expiry`.
    """

    centers: np.ndarray
    labels: np.ndarray
    sums: np.ndarray
    sizes: np.ndarray
    expiry: np.ndarray
    drift: np.ndarray


@kernel
def new_assignment(rows: int, k: int, width: int, limbs: int) -> Assignment:
    """With no row assigned yet. `expiry` is padded so that a whole vector can be read from any row."""
    labels = np.empty(rows, np.int32)
    for row in range(rows):
        labels[row] = -1
    sums = np.zeros(k * limbs * width).reshape(k, limbs, width)
    return Assignment(np.zeros(k * width).reshape(k, width), labels, sums, np.zeros(k), np.zeros(rows + 8), np.zeros(1))


@inline
def _follow(assignment: Assignment, centers: np.ndarray, zoom: float) -> float:
    """Take on new centres. A row's lead shrinks by at most the two longest moves."""
    longest = second = 0.0
    for cluster in range(len(centers)):
        move = dense_distance(assignment.centers, cluster, centers, cluster, zoom)
        longest, second = max(longest, move), max(second, min(longest, move))
        for column in range(centers.shape[1]):
            assignment.centers[cluster, column] = centers[cluster, column]
    if longest > 0:
        assignment.drift[0] = (assignment.drift[0] + math.sqrt(longest) + math.sqrt(second)) * (1 + 1e-12)
    return assignment.drift[0]


@inline
def _list_expired(expiry: np.ndarray, drift: float, start: int, stop: int, rows: np.ndarray) -> tuple[int, int]:
    """Fill `rows` from `start` on. Returns their count and where to go on."""
    count = 0
    while start < stop and count + 8 <= len(rows):
        expired = lanes_at_most(load(expiry, start), splat(drift)) & ((1 << min(8, stop - start)) - 1)
        while expired:
            rows[count] = start + lowest_bit(expired)
            count, expired = count + 1, expired & (expired - 1)
        start += 8
    return count, start


@inline
def _lead(nearest: float, second: float) -> float:
    """How much farther the second centre surely is, from float64 squared distances."""
    return math.sqrt(second) * (1 - 1e-9) - math.sqrt(nearest)


@inline
def _screen_table(centers: np.ndarray, zoom: float) -> np.ndarray:
    """-2c and then |c|^2 for each centre c, measured from the first. Unreachable centres fill up the last four."""
    k, width = centers.shape
    table = np.empty(((k + 3) // 4 * 4, width + 1), np.float32)
    for cluster in range(len(table)):
        squares = 0.0 if cluster < k else np.inf
        for column in range(width):
            offset = (centers[min(cluster, k - 1), column] * zoom - centers[0, column] * zoom) * _SHRINK
            table[cluster, column], squares = -2 * offset, squares + offset * offset
        table[cluster, width] = squares
    return table


@inline
def _accumulate(scores: Any, low: Any, high: Any, factor: float) -> Any:
    return multiply_add(low, splat(factor), scores[0]), multiply_add(high, splat(factor), scores[1])


@inline
def _rank(ranking: Any, score: Any, cluster: int) -> Any:
    best, second, label = ranking
    label = where_below(score, best, splat(np.float32(cluster)), label)
    return minimum(best, score), minimum(second, maximum(best, score)), label


@inline
def _rank_four(ranking: Any, a: Any, b: Any, c: Any, d: Any, first: int) -> Any:
    return _rank(_rank(_rank(_rank(ranking, a, first), b, first + 1), c, first + 2), d, first + 3)


@inline
def _score_tile(tile: np.ndarray, table: np.ndarray) -> None:
    """The tile is (d + 4, 32). Below its rows' values go their squared lengths, two best scores and best labels.

    A score is the squared distance less the row's squared length. Four centres at a time fill the registers.
    """
    width = table.shape[1] - 1
    zero, far = splat(np.float32(0)), splat(np.float32(np.inf))
    low_ranking = high_ranking = (far, far, zero)
    for first in range(0, len(table), 4):
        a = splat(table[first, width]), splat(table[first, width])
        b = splat(table[first + 1, width]), splat(table[first + 1, width])
        c = splat(table[first + 2, width]), splat(table[first + 2, width])
        d = splat(table[first + 3, width]), splat(table[first + 3, width])
        for column in range(width):
            low, high = load(tile, column * _TILE), load(tile, column * _TILE + 16)
            a = _accumulate(a, low, high, table[first, column])
            b = _accumulate(b, low, high, table[first + 1, column])
            c = _accumulate(c, low, high, table[first + 2, column])
            d = _accumulate(d, low, high, table[first + 3, column])
        low_ranking = _rank_four(low_ranking, a[0], b[0], c[0], d[0], first)
        high_ranking = _rank_four(high_ranking, a[1], b[1], c[1], d[1], first)
    for half, ranking in ((0, low_ranking), (16, high_ranking)):
        lengths = zero
        for column in range(width):
            values = load(tile, column * _TILE + half)
            lengths = multiply_add(values, values, lengths)
        store(tile, width * _TILE + half, lengths)
        for line in range(3):
            store(tile, (width + 1 + line) * _TILE + half, ranking[line])


@kernel
def _nearest_dense(
    values: np.ndarray, rows: np.ndarray, centers: np.ndarray, zoom: float, table: np.ndarray, found: np.ndarray
) -> None:
    """Each row's label goes to `found[0]`, and its lead to `found[1]`."""
    width = centers.shape[1]
    tile = np.empty((width + 4, _TILE), np.float32)
    # Rounding moves a squared distance by at most error * (|row| + |centre|)^2 <= error * (8 |row|^2 + 2 distance^2).
    error = (width + 8) * 2.0**-24
    for first in range(0, len(rows), _TILE):
        count = min(_TILE, len(rows) - first)
        for slot in range(_TILE):
            row = rows[first + min(slot, count - 1)]
            for column in range(width):
                tile[column, slot] = (values[row, column] * zoom - centers[0, column] * zoom) * _SHRINK
        _score_tile(tile, table)
        labels, leads = found[0, first:], found[1, first:]
        for slot in range(count):
            length = tile[width, slot]
            doubt = 8 * error * length + 2.0**-100
            at_most = (length + tile[width + 1, slot] + doubt) * (1 + 4 * error)
            at_least = (length + tile[width + 2, slot] - doubt) * (1 - 2 * error)
            labels[slot] = tile[width + 3, slot]
            leads[slot] = (math.sqrt(max(at_least, 0.0)) - math.sqrt(at_most)) / _SHRINK
    for slot in range(len(rows)):
        if not found[1, slot] > 0:
            nearest = second = np.inf
            for cluster in range(len(centers)):
                squares = dense_distance(values, rows[slot], centers, cluster, zoom)
                if squares < nearest:
                    found[0, slot] = cluster
                nearest, second = min(nearest, squares), min(second, max(nearest, squares))
            found[1, slot] = _lead(nearest, second)


@inline
def _product_table(centers: np.ndarray, zoom: float) -> np.ndarray:
    """The centres side by side for each column, and then their squared lengths."""
    k, width = centers.shape
    table, lengths = np.empty((width + 1, k)), squared_lengths(centers, zoom)
    for column in range(width + 1):
        for cluster in range(k):
            table[column, cluster] = centers[cluster, column] * zoom if column < width else lengths[cluster]
    return table


@kernel
def _nearest_sparse(
    space: Space, rows: np.ndarray, centers: np.ndarray, zoom: float, table: np.ndarray, found: np.ndarray
) -> None:
    products = np.zeros(len(centers))
    for slot, row in enumerate(rows):
        length = 0.0
        for at in range(space.offsets[row], space.offsets[row + 1]):
            column, value = space.indices[at], space.data[at] * zoom
            length += value * value
            for cluster in range(len(centers)):
                products[cluster] += value * table[column, cluster]
        nearest = second = np.inf
        for cluster in range(len(centers)):
            lengths = length + table[-1, cluster]
            squares = sparse_distance(space, row, centers, cluster, zoom, lengths, products[cluster])
            if squares < nearest:
                found[0, slot] = cluster
            nearest, second, products[cluster] = min(nearest, squares), min(second, max(nearest, squares)), 0.0
        found[1, slot] = _lead(nearest, second)


@kernel
def reassign(
    start: int, stop: int, space: Space, weights: np.ndarray, frame: Frame, centers: np.ndarray, assignment: Assignment
) -> None:
    """Bring those rows of the `assignment` up to date with `centers`."""
    _, labels, sums, sizes, expiry, _ = assignment
    sparse, drift = len(space.offsets) > 0, _follow(assignment, centers, frame.zoom)
    screen_table = _screen_table(centers[:0] if sparse else centers, frame.zoom)
    product_table = _product_table(centers if sparse else centers[:0], frame.zoom)
    found, lists = np.empty((2, _BATCH)), np.empty((3, _BATCH), np.int32)
    rows, left, joined = lists[0], lists[1], lists[2]
    while start < stop:
        count, start = _list_expired(expiry, drift, start, stop, rows)
        if sparse:
            _nearest_sparse(space, rows[:count], centers, frame.zoom, product_table, found)
        else:
            _nearest_dense(space.values, rows[:count], centers, frame.zoom, screen_table, found)
        moves = 0
        for slot in range(count):
            row, label = rows[slot], np.int32(found[0, slot])
            rows[moves], left[moves], joined[moves] = row, labels[row], label
            moves += label != labels[row]
            labels[row], expiry[row] = label, drift + found[1, slot]
        add_rows(space, weights, frame, rows[:moves], left, -1.0, sums, sizes)
        add_rows(space, weights, frame, rows[:moves], joined, 1.0, sums, sizes)
