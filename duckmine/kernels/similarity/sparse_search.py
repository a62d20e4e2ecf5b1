"""Neighbours of sparse points from an inverted index, which reaches only the rows that share a column.

A reduced distance is the sizes of the two rows less twice their overlap. Eight queries go through the index together,
one in each lane, so that the long lists of the common columns are read once for all eight.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import (
    aligned_zeros,
    lanes_at_most,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where_below,
)
from duckmine.kernels.similarity.shortlists import Shortlists, loses_ties, offer
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, JACCARD, MANHATTAN, Space, distance

_LANES = 8
# The overlaps of this many rows stay in cache.
_TILE = 2048
# Below this share of the sizes, subtracting the overlap loses too many digits, and the pair is measured directly.
_CANCELLATION, _UNSURE = 1e-3, -1.0


class _InvertedIndex(NamedTuple):
    """Column c holds `values[starts[c] : starts[c + 1]]` in those `rows`, which ascend. `offsets` are the groups'."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    offsets: np.ndarray


class _Lanes(NamedTuple):
    """Working space, with a lane for each query. `overlaps` has a vector for each row of a tile, zero between tiles.

    The i-th column that any query has holds their `values[i]`; `unread[i]` is what remains of its part of the index.
    The i-th row that passes the screen is at `places[i]` in its tile, and at `distances[i]` from the queries.
    """

    overlaps: np.ndarray
    values: np.ndarray
    unread: np.ndarray
    cursors: np.ndarray
    sizes: np.ndarray
    limits: np.ndarray
    places: np.ndarray
    distances: np.ndarray


class SparseSearch:
    """Under COSINE and JACCARD no row may be empty."""

    def __init__(self, space: Space, offsets: np.ndarray) -> None:
        matrix = space.matrix
        sizes = (abs(matrix) if space.metric == MANHATTAN else matrix.power(2)).sum(axis=1)
        sizes = np.ones(len(sizes)) if space.metric == COSINE else sizes
        columns = matrix.tocsc()
        starts, rows = columns.indptr.astype(np.int64), columns.indices.astype(np.int32, copy=False)
        self._space, self._index = space, _InvertedIndex(starts, rows, columns.data, sizes, offsets)

    def __call__(self, lists: Shortlists) -> None:
        columns = _LANES * int((self._space.offsets[lists.queries + 1] - self._space.offsets[lists.queries]).max())
        batch = _Lanes(
            overlaps=aligned_zeros((_TILE, _LANES)),
            values=np.zeros((columns, _LANES)),
            unread=np.zeros((columns, 2), np.int64),
            cursors=np.zeros(_LANES, np.int64),
            sizes=np.zeros(_LANES),
            limits=np.zeros(_LANES),
            places=np.zeros(_TILE, np.int64),
            distances=aligned_zeros((_TILE, _LANES)),
        )
        _search_index(self._space, self._index, lists, batch)


@borrowing_kernel
def _search_index(space: Space, index: _InvertedIndex, lists: Shortlists, batch: _Lanes) -> None:
    first = 0
    while first < len(lists.queries):
        group, count = lists.groups[first], 0
        for lane in range(_LANES):
            batch.sizes[lane], batch.limits[lane] = 0.0, -np.inf
            if first + lane < len(lists.queries) and lists.groups[first + lane] == group:
                query, count = lists.queries[first + lane], count + 1
                batch.cursors[lane], batch.sizes[lane] = space.offsets[query], index.sizes[query]
                batch.limits[lane] = lists.limits[first + lane]
        start, stop = index.offsets[group], index.offsets[group + 1]
        columns = _merge_columns(space, index, lists.queries[first : first + count], start, batch)
        for tile in range(start, stop, _TILE):
            for column in range(columns):
                _add_overlaps(space.metric, index, column, tile, min(tile + _TILE, stop), batch)
            for found in range(_screen_rows(space.metric, index.sizes[tile : min(tile + _TILE, stop)], batch)):
                _offer_row(space, lists, first, tile + batch.places[found], batch.distances[found], batch)
        first += count


@borrowing_inline
def _merge_columns(space: Space, index: _InvertedIndex, queries: np.ndarray, first_row: int, batch: _Lanes) -> int:
    """List the columns that any of the queries has, and return their number."""
    count = 0
    while True:
        column = -1
        for lane in range(len(queries)):
            at = batch.cursors[lane]
            if at < space.offsets[queries[lane] + 1] and (column < 0 or space.indices[at] < column):
                column = space.indices[at]
        if column < 0:
            return count
        store(batch.values, count * _LANES, splat(0.0))
        for lane in range(len(queries)):
            at = batch.cursors[lane]
            if at < space.offsets[queries[lane] + 1] and space.indices[at] == column:
                batch.values[count, lane], batch.cursors[lane] = space.data[at], at + 1
        start, stop = index.starts[column], index.starts[column + 1]
        batch.unread[count, 0], batch.unread[count, 1] = _first_at_least(index.rows, start, stop, first_row), stop
        count += 1


@borrowing_inline
def _add_overlaps(metric: int, index: _InvertedIndex, column: int, start: int, stop: int, batch: _Lanes) -> None:
    queries, zero, first = load(batch.values, column * _LANES), splat(0.0), batch.unread[column, 0]
    last = batch.unread[column, 0] = _first_at_least(
        index.rows, first, min(first + _TILE, batch.unread[column, 1]), stop
    )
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
def _screen_rows(metric: int, row_sizes: np.ndarray, batch: _Lanes) -> int:
    """Turn a tile's overlaps into distances, list the rows that some query may want, and return their number."""
    query_sizes, limits, count = load(batch.sizes, 0), load(batch.limits, 0), 0
    for place in range(len(row_sizes)):
        overlap, sizes = load(batch.overlaps, place * _LANES), query_sizes + splat(row_sizes[place])
        distances = sizes - (overlap + overlap)
        if metric == JACCARD:
            distances = distances / (sizes - overlap)
        else:
            distances = where_below(distances, sizes * splat(_CANCELLATION), splat(_UNSURE), distances)
        store(batch.overlaps, place * _LANES, splat(0.0))
        store(batch.distances, count * _LANES, distances)
        batch.places[np.uint64(count)] = place
        count += lanes_at_most(distances, limits) != 0
    return count


@borrowing_inline
def _offer_row(space: Space, lists: Shortlists, first: int, row: int, distances: np.ndarray, batch: _Lanes) -> None:
    lanes = lanes_at_most(load(distances, 0), load(batch.limits, 0))
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        slot, reduced = first + lane, distances[lane]
        if not loses_ties(lists, slot, max(reduced, 0.0), row):
            if reduced == _UNSURE:
                exact = distance(space, lists.queries[slot], row)
                reduced = exact * (exact if space.metric == EUCLIDEAN else 2.0 if space.metric == COSINE else 1.0)
            if reduced <= lists.limits[slot]:
                offer(lists, slot, reduced, row)
                batch.limits[lane] = lists.limits[slot]
