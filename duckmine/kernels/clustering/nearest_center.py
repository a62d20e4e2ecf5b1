"""The assignment step of k-means: each row to its nearest centre, with ties to the first.

Two shortcuts leave the labels exact. A row is skipped until the centres have moved far enough to change its
label (Hamerly, "Making k-means even faster", 2010). And dense rows are screened in float32, so that only near
ties are measured in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.clustering.center_distances import dense_distance, sparse_distance, squared_length
from duckmine.kernels.clustering.center_screen import fill_table, new_screen, screen
from duckmine.kernels.clustering.cluster_sums import Frame, add_row
from duckmine.kernels.compile.decorators import borrowing_inline, long_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, lowest_bit, splat, store
from duckmine.kernels.space.metrics import Space
from duckmine.kernels.space.scattered_rows import prefetch

_BATCH = 2048


class Assignment(NamedTuple):
    """Rows by their nearest of `centers`, with the (limbs, k, d) `sums` and the `sizes` of the clusters.

    `drift[c + 1]` bounds how much any rival has gained on centre c, in all, and a label holds until that reaches the
    row's `expiry`. The rest is working space: tables of the centres, and a batch of rows with their new labels.
    """

    centers: np.ndarray
    labels: np.ndarray
    sums: np.ndarray
    sizes: np.ndarray
    expiry: np.ndarray
    drift: np.ndarray
    sparse_table: np.ndarray
    dense_table: np.ndarray
    tile: np.ndarray
    batch: np.ndarray
    leads: np.ndarray


def new_assignment(space: Space, k: int, width: int, limbs: int) -> Assignment:
    """Makes an assignment in which no row has a cluster yet."""
    rows, sparse = len(space.values), len(space.offsets) > 0
    clusters = np.zeros((k, width)), np.full(rows, -1, np.int32), aligned_zeros((limbs, k, width)), np.zeros(k)
    tables = aligned_zeros((width + 2 if sparse else 0, -(-k // 8) * 8)), *new_screen(k, 0 if sparse else width)
    batch = np.empty((2, _BATCH), np.uint32), np.empty(_BATCH)
    return Assignment(*clusters, np.zeros(rows), np.zeros(k + 1), *tables, *batch)


@borrowing_inline
def _follow(state: Assignment, centers: np.ndarray, zoom: float) -> None:
    """Take on new centres. A row's lead shrinks by at most the move of its own, and the longest of the others."""
    longest, second, fastest = 0.0, 0.0, 0
    for cluster in range(len(centers)):
        move = math.sqrt(dense_distance(state.centers, cluster, centers, cluster, zoom))
        state.drift[cluster + 1] += move
        fastest = cluster if move > longest else fastest
        longest, second = max(longest, move), max(second, min(longest, move))
    for cluster in range(len(centers)):
        # The margins cover rounding, and moves too short to have a square.
        drift = state.drift[cluster + 1] + (second if cluster == fastest else longest)
        state.drift[cluster + 1] = drift * (1 + 1e-12) + 2.0**-500
    for at in range(centers.size):
        state.centers.flat[at] = centers.flat[at]


@borrowing_inline
def _list_expired(state: Assignment, start: int, stop: int, rows: np.ndarray) -> tuple[int, int]:
    """Fill `rows` from `start` on. Returns their count and where to go on.

    The tests of 64 rows become the bits of an integer, so that none waits for a branch or for a store.
    """
    count = 0
    while start < stop and count + 64 <= len(rows):
        size, expired = min(stop - start, 64), 0
        for place in range(size):
            row = np.uint64(start + place)
            expired |= int(state.expiry[row] <= state.drift[np.uint32(state.labels[row] + 1)]) << place
        while expired:
            rows[np.uint64(count)] = start + lowest_bit(expired)
            count, expired = count + 1, expired & (expired - 1)
        start += size
    return count, start


@borrowing_inline
def _fill_sparse_table(table: np.ndarray, centers: np.ndarray, zoom: float) -> None:
    """The centres side by side for each column, then their squared lengths. The last line is for dot products."""
    for column in range(centers.shape[1]):
        for cluster in range(len(centers)):
            table[column, cluster] = centers[cluster, column] * zoom
    for cluster in range(len(centers)):
        table[-2, cluster] = squared_length(centers, cluster, zoom)


@borrowing_inline
def _dot_products(space: Space, row: int, table: np.ndarray, zoom: float) -> float:
    """Put a sparse row's products with the centres on the table's last line, and return its squared length."""
    length, stride, last = 0.0, table.shape[1], np.uint64(len(space.indices) - 1)
    for first in range(0, stride, 8):
        length, products = 0.0, splat(0.0)
        for at in range(np.uint64(space.offsets[row]), np.uint64(space.offsets[row + 1])):
            prefetch(table, space.indices[min(at + np.uint64(32), last)] * stride + first)
            value = space.data[at] * zoom
            length += value * value
            products += splat(value) * load(table, space.indices[at] * stride + first)
        store(table[-1], first, products)
    return length


@borrowing_inline
def _measure(space: Space, row: int, centers: np.ndarray, zoom: float, table: np.ndarray) -> tuple[int, float]:
    """The nearest centre in float64, and how much farther the second surely is."""
    sparse = len(space.offsets) > 0
    length = _dot_products(space, row, table, zoom) if sparse else 0.0
    label, nearest, second = 0, np.inf, np.inf
    for cluster in range(len(centers)):
        if sparse:
            lengths, product = length + table[-2, cluster], table[-1, cluster]
            squares = sparse_distance(space, row, centers, cluster, zoom, lengths, product)
        else:
            squares = dense_distance(space.values, row, centers, cluster, zoom)
        label = cluster if squares < nearest else label
        nearest, second = min(nearest, squares), min(second, max(nearest, squares))
    return label, math.sqrt(second) * (1 - 1e-9) - math.sqrt(nearest)


@borrowing_inline
def _renew(state: Assignment, first: int, size: int) -> int:
    """Set the expiry of up to 64 screened rows. Gives as bits those whose label is new, or is not sure."""
    unsettled = 0
    for place in range(size):
        slot = np.uint64(first + place)
        row, label, lead = state.batch[0, slot], state.batch[1, slot], state.leads[slot]
        state.expiry[row] = state.drift[np.uint32(label + 1)] + lead
        unsettled |= int((label != state.labels[row]) | (not lead > 0)) << place
    return unsettled


@borrowing_inline
def _move(space: Space, row: int, copies: float, frame: Frame, state: Assignment, label: int) -> None:
    for sign in range(-1, 2, 2):
        cluster, weight = state.labels[row] if sign < 0 else label, sign * copies
        if cluster >= 0:
            add_row(space, row, weight, frame, state.sums, cluster)
            state.sizes[cluster] += weight
    state.labels[row] = label


@long_kernel  # its loops over limbs and spare columns are also too short to gain from unrolling
def reassign(
    start: int, stop: int, space: Space, weights: np.ndarray, frame: Frame, centers: np.ndarray, state: Assignment
) -> None:
    """Bring those rows up to date with `centers`. A pass begins at row 0. With no `weights`, each row counts once."""
    sparse, zoom = len(space.offsets) > 0, frame.zoom
    if start == 0:
        _follow(state, centers, zoom)
        if sparse:
            _fill_sparse_table(state.sparse_table, centers, zoom)
        else:
            fill_table(state.dense_table, centers, zoom)
    rows, labels, leads = state.batch[0], state.batch[1], state.leads
    while start < stop:
        count, start = _list_expired(state, start, stop, rows)
        if not sparse:
            screen(space.values, rows[:count], centers, zoom, state.dense_table, state.tile, labels, leads)
        for first in range(0, count, 64):
            size = min(count - first, 64)
            unsettled = ~(-2 << size - 1) if sparse else _renew(state, first, size)
            while unsettled:
                slot, unsettled = np.uint64(first + lowest_bit(unsettled)), unsettled & (unsettled - 1)
                row, label = rows[slot] + 0, labels[slot] + 0  # adding 0 widens them to int64
                if sparse or not leads[slot] > 0:
                    label, lead = _measure(space, row, centers, zoom, state.sparse_table)
                    state.expiry[row] = state.drift[label + 1] + lead
                if label != state.labels[row]:
                    _move(space, row, weights[row] if len(weights) else 1.0, frame, state, label)
