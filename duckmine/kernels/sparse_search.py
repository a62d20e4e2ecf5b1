"""Neighbours of sparse points from an inverted index, which reaches only the rows that share a column.

A reduced distance is the sizes of the two rows less their overlap. Eight queries go through the index together,
one in each lane, so that the long lists of the common columns are read once for all eight.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.metrics import COSINE, EUCLIDEAN, JACCARD, MANHATTAN, Space, distance
from duckmine.kernels.shortlists import Shortlists, loses_ties, offer
from duckmine.kernels.vectors import aligned_zeros, lanes_at_most, load, lowest_bit, maximum, minimum, splat, store

_LANES = 8
# Below this share of the sizes, subtracting the overlap loses too many digits, and the pair is measured directly.
_CANCELLATION = 1e-3


class _Index(NamedTuple):
    """Column c holds `values[starts[c] : starts[c + 1]]` in those `rows`, which ascend. `offsets` are the groups'."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray


class _Batch(NamedTuple):
    """Working space: a vector of `overlaps` for each row, all zero between batches, and a lane for each query."""

    overlaps: np.ndarray
    cursors: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    limits: np.ndarray
    distances: np.ndarray


class SparseSearch:
    """Under COSINE and JACCARD no row may be empty."""

    def __init__(self, space: Space, offsets: np.ndarray) -> None:
        matrix = space.matrix
        sizes = (abs(matrix) if space.metric == MANHATTAN else matrix.power(2)).sum(axis=1)
        sizes = np.ones(len(sizes)) if space.metric == COSINE else sizes
        columns = matrix.tocsc()
        starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False)
        self._space, self._index = space, _Index(starts, rows, columns.data, sizes, offsets)

    def __call__(self, lists: Shortlists) -> None:
        rows = self._index.offsets[lists.groups[-1] + 1] - self._index.offsets[lists.groups[0]]
        batch = _Batch(aligned_zeros((rows, _LANES)), np.zeros(_LANES, np.int64), *np.zeros((4, _LANES)))
        _search_index(self._space, self._index, lists, batch)


@borrowing_kernel
def _search_index(space: Space, index: _Index, lists: Shortlists, batch: _Batch) -> None:
    first = 0
    while first < len(lists.queries):
        group, count = lists.groups[first], 0
        for lane in range(_LANES):
            batch.values[lane], batch.sizes[lane], batch.limits[lane] = 0.0, 0.0, -np.inf
            if first + lane < len(lists.queries) and lists.groups[first + lane] == group:
                query, count = lists.queries[first + lane], count + 1
                batch.cursors[lane], batch.sizes[lane] = space.offsets[query], index.sizes[query]
                batch.limits[lane] = lists.limits[first + lane]
        start, stop = index.offsets[group], index.offsets[group + 1]
        while True:
            column = _next_column(space, lists.queries[first : first + count], batch)
            if column < 0:
                break
            _add_overlaps(space.metric, index, column, start, stop, batch)
        _offer_rows(space, index, lists, first, start, stop, batch)
        first += count


@borrowing_inline
def _next_column(space: Space, queries: np.ndarray, batch: _Batch) -> int:
    """The next column that any of the queries has, with their values in `batch.values`; -1 after the last."""
    column = -1
    for lane in range(len(queries)):
        at = batch.cursors[lane]
        if at < space.offsets[queries[lane] + 1] and (column < 0 or space.indices[at] < column):
            column = space.indices[at]
    for lane in range(len(queries)):
        at = batch.cursors[lane]
        present = at < space.offsets[queries[lane] + 1] and space.indices[at] == column
        batch.values[lane], batch.cursors[lane] = space.data[at] if present else 0.0, at + present
    return column


@borrowing_inline
def _add_overlaps(metric: int, index: _Index, column: int, start: int, stop: int, batch: _Batch) -> None:
    first = _first_at_least(index.rows, index.starts[column], index.starts[column + 1], start)
    last = _first_at_least(index.rows, first, index.starts[column + 1], stop)
    queries, zero = load(batch.values, 0), splat(0.0)
    for entry in range(np.uint64(first), np.uint64(last)):
        at, value = (index.rows[entry] - start) * _LANES, splat(index.values[entry])
        if metric == MANHATTAN:
            shared = maximum(maximum(minimum(queries, value), zero - maximum(queries, value)), zero)
        else:
            shared = queries * value
        store(batch.overlaps, at, load(batch.overlaps, at) + shared)


@borrowing_inline
def _first_at_least(rows: np.ndarray, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@borrowing_inline
def _offer_rows(
    space: Space, index: _Index, lists: Shortlists, first: int, start: int, stop: int, batch: _Batch
) -> None:
    for row in range(start, stop):
        overlap = load(batch.overlaps, (row - start) * _LANES)
        store(batch.overlaps, (row - start) * _LANES, splat(0.0))
        sizes = load(batch.sizes, 0) + splat(index.sizes[row])
        distances = sizes - (overlap + overlap)
        if space.metric == JACCARD:
            distances, unsure = distances / (sizes - overlap), 0
        else:
            unsure = lanes_at_most(distances, sizes * splat(_CANCELLATION)) & lanes_at_most(
                splat(0.0), load(batch.limits, 0)
            )
        lanes = unsure | lanes_at_most(distances, load(batch.limits, 0))
        store(batch.distances, 0, distances)
        while lanes:
            lane = lowest_bit(lanes)
            slot, reduced, measure = first + lane, batch.distances[lane], unsure >> lane & 1
            lanes &= lanes - 1
            if not loses_ties(lists, slot, 0.0 if measure else reduced, row):
                if measure:
                    exact = distance(space, lists.queries[slot], row)
                    reduced = exact * (exact if space.metric == EUCLIDEAN else 2.0 if space.metric == COSINE else 1.0)
                if reduced <= lists.limits[slot]:
                    offer(lists, slot, reduced, row)
                    batch.limits[lane] = lists.limits[slot]
