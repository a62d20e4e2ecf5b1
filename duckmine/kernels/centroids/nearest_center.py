"""The assignment step of k-means: each row to its nearest centre, with ties to the first.

Two shortcuts leave the labels exact. A row is skipped until the centres have moved far enough to change its
label (Hamerly, "Making k-means even faster", 2010). And dense rows are screened in float32, so that only near
ties are measured in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.centroids.center_distances import dense_distance, sparse_distance, squared_length
from duckmine.kernels.centroids.center_screen import fill_table, new_screen, screen
from duckmine.kernels.centroids.cluster_sums import Frame, add_row
from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.metrics import Space
from duckmine.kernels.scattered_rows import prefetch
from duckmine.kernels.vectors import aligned_zeros, lanes_at_most, load, splat, store

_BATCH = 512


class Assignment(NamedTuple):
    """Rows by their nearest of `centers`, with the (limbs, k, d) `sums` and the `sizes` of the clusters.

    `drift[0]` bounds how much nearer any rival centre has come, in all, and a label holds until it reaches the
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
    """With no row assigned yet. `expiry` is padded so that a whole vector can be read from any row."""
    rows, sparse = len(space.values), len(space.offsets) > 0
    clusters = np.zeros((k, width)), np.full(rows, -1, np.int32), aligned_zeros((limbs, k, width)), np.zeros(k)
    tables = aligned_zeros((width + 2 if sparse else 0, -(-k // 8) * 8)), *new_screen(k, 0 if sparse else width)
    return Assignment(
        *clusters, np.zeros(rows + 8), np.zeros(1), *tables, np.empty((2, _BATCH), np.int64), np.empty(_BATCH)
    )


@borrowing_inline
def _follow(state: Assignment, centers: np.ndarray, zoom: float) -> None:
    """Take on new centres. A row's lead shrinks by at most the two longest moves."""
    longest = second = 0.0
    for cluster in range(len(centers)):
        move = dense_distance(state.centers, cluster, centers, cluster, zoom)
        longest, second = max(longest, move), max(second, min(longest, move))
    # The margins cover rounding, and moves too short to have a square.
    state.drift[0] = (state.drift[0] + math.sqrt(longest) + math.sqrt(second)) * (1 + 1e-12) + 2.0**-500
    for at in range(centers.size):
        state.centers.flat[at] = centers.flat[at]


@borrowing_inline
def _list_expired(expiry: np.ndarray, drift: float, start: int, stop: int, rows: np.ndarray) -> tuple[int, int]:
    """Fill `rows` from `start` on. Returns their count and where to go on."""
    count = 0
    while start < stop and count + 8 <= len(rows):
        expired = lanes_at_most(load(expiry, start), splat(drift)) & ((1 << min(8, stop - start)) - 1)
        if expired:
            for lane in range(8):
                rows[np.uint64(count)] = start + lane
                count += expired >> lane & 1
        start += 8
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
    length, stride = 0.0, table.shape[1]
    for first in range(0, stride, 8):
        length, products = 0.0, splat(0.0)
        for at in range(space.offsets[row], space.offsets[row + 1]):
            prefetch(table, space.indices[min(at + 32, len(space.indices) - 1)] * stride + first)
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


@borrowing_kernel
def reassign(
    start: int, stop: int, space: Space, weights: np.ndarray, frame: Frame, centers: np.ndarray, state: Assignment
) -> None:
    """Bring those rows up to date with `centers`. A pass over the rows begins at row 0."""
    sparse, zoom = len(space.offsets) > 0, frame.zoom
    if start == 0:
        _follow(state, centers, zoom)
        if sparse:
            _fill_sparse_table(state.sparse_table, centers, zoom)
        else:
            fill_table(state.dense_table, centers, zoom)
    rows, labels, leads, drift = state.batch[0], state.batch[1], state.leads, state.drift[0]
    while start < stop:
        count, start = _list_expired(state.expiry, drift, start, stop, rows)
        if not sparse:
            screen(space.values, rows[:count], centers, zoom, state.dense_table, state.tile, labels, leads)
        moves = 0
        for slot in range(count):
            row, label, lead = rows[slot], labels[slot], leads[slot]
            if sparse or not lead > 0:
                label, lead = _measure(space, row, centers, zoom, state.sparse_table)
            state.expiry[row], rows[moves], labels[moves] = drift + lead, row, label
            moves += label != state.labels[row]
        for slot in range(moves):
            row = rows[slot]
            for sign in range(-1, 2, 2):
                cluster, weight = state.labels[row] if sign < 0 else labels[slot], sign * weights[row]
                if cluster >= 0:
                    add_row(space, row, weight, frame, state.sums, cluster)
                    state.sizes[cluster] += weight
            state.labels[row] = labels[slot]
