"""Weighted sums of the distances from a tile of 32 points, one in each lane, to a run of other points.

These are the distances of `metrics.distance`, up to a constant factor, eight at a time.
"""

import math
from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import (
    absolute,
    load,
    maximum,
    multiply_add,
    splat,
    square_root,
    store,
    where_below,
)
from duckmine.kernels.space.metrics import (
    COSINE,
    EUCLIDEAN,
    GOWER,
    HAVERSINE,
    JACCARD,
    MANHATTAN,
    MATCHING,
    Space,
    distance,
)

TILE = 32
# Below this share of two sparse points' sizes, subtracting their overlap loses too many digits.
_CANCELLATION = 1e-4


@borrowing_inline
def fill_tile(tile: np.ndarray, space: Space, first: int, count: int, keep: float) -> None:
    """The tile is (d + 2, 32): the points' columns, their sizes if sparse, and a spare line. `keep` 0 wipes it."""
    for lane in range(count):
        point, size = first + lane, 0.0
        for column in range(space.values.shape[1]):
            tile[column, lane] = space.values[point, column]
        if len(space.offsets):
            for at in range(space.offsets[point], space.offsets[point + 1]):
                tile[space.indices[at], lane] = space.data[at] * keep
                size += abs(space.data[at]) if space.metric == MANHATTAN else space.data[at] ** 2
        tile[-2, lane] = size


@borrowing_inline
def _line(tile: np.ndarray, line: int) -> Any:
    at = line * TILE
    return load(tile, at), load(tile, at + 8), load(tile, at + 16), load(tile, at + 24)


@borrowing_inline
def _add_squares(sums: Any, line: Any, value: float) -> Any:
    a, b, c, d = line[0] - splat(value), line[1] - splat(value), line[2] - splat(value), line[3] - splat(value)
    return (
        multiply_add(a, a, sums[0]),
        multiply_add(b, b, sums[1]),
        multiply_add(c, c, sums[2]),
        multiply_add(d, d, sums[3]),
    )


@borrowing_inline
def _add_lengths(out: np.ndarray, squares: Any, weight: float, metric: int) -> None:
    for part in range(4):
        lengths = squares[part] if metric == COSINE else square_root(squares[part])
        store(out, 8 * part, multiply_add(lengths, splat(weight), load(out, 8 * part)))


@borrowing_inline
def _add_euclidean(tile: np.ndarray, space: Space, weights: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Two points at a time halve the reading of the tile."""
    for point in range(start, stop, 2):
        other, zero = min(point + 1, stop - 1), splat(0.0)
        first = second = zero, zero, zero, zero
        for column in range(space.values.shape[1]):
            line = _line(tile, column)
            first = _add_squares(first, line, space.values[point, column])
            second = _add_squares(second, line, space.values[other, column])
        _add_lengths(out, first, weights[point], space.metric)
        _add_lengths(out, second, weights[other] if other > point else 0.0, space.metric)


@borrowing_inline
def _mixed_distances(tile: np.ndarray, lane: int, space: Space, point: int) -> Any:
    """A missing value makes the difference NaN, which fails every comparison and so adds nothing."""
    total = weight = zero = splat(0.0)
    one = splat(1.0)
    for column in range(space.values.shape[1]):
        lanes, value = load(tile, column * TILE + lane), splat(space.values[point, column])
        differences, counts = absolute(lanes - value), space.metric == MATCHING or space.categorical[column]
        total += where_below(zero, differences, one if counts else differences, zero)
        weight += maximum(lanes, value) if space.metric == JACCARD else where_below(splat(-1.0), differences, one, zero)
    if space.metric == MANHATTAN:
        return total
    return where_below(zero, weight, total / weight, splat(1.0 * (space.metric == GOWER)))


@borrowing_inline
def _add_mixed(
    tile: np.ndarray, first: int, count: int, space: Space, point: int, weight: float, out: np.ndarray
) -> None:
    if space.metric == HAVERSINE:
        for lane in range(count):
            out[lane] += weight * distance(space, first + lane, point)
    else:
        for lane in range(0, count, 8):
            store(out, lane, load(out, lane) + splat(weight) * _mixed_distances(tile, lane, space, point))


@borrowing_inline
def _add_sparse(
    tile: np.ndarray, first: int, count: int, space: Space, point: int, weight: float, out: np.ndarray
) -> None:
    """Start from each lane's distance to zero, and correct it in the columns that `point` has."""
    size, spare = 0.0, tile[-1]
    for lane in range(0, count, 8):
        sums, size = load(tile[-2], lane), 0.0
        for at in range(space.offsets[point], space.offsets[point + 1]):
            lanes, value = load(tile, space.indices[at] * TILE + lane), space.data[at]
            if space.metric == MANHATTAN:
                sums, size = sums + (absolute(lanes - splat(value)) - absolute(lanes)), size + abs(value)
            else:
                sums, size = sums + splat(value) * (splat(value) - lanes - lanes), size + value * value
        store(spare, lane, sums)
    for lane in range(count):
        total, sizes = spare[lane], tile[-2, lane] + size
        if space.metric == JACCARD:
            total = 2 * total / (sizes + total)
        elif total < _CANCELLATION * sizes:
            total = distance(space, first + lane, point) * (2 if space.metric == COSINE else 1)
        elif space.metric == EUCLIDEAN:
            total = math.sqrt(total)
        out[lane] += weight * total


def by_kind(space: Space) -> tuple[Space | None, Space | None, Space | None]:
    """The points as sparse ones, as Euclidean ones, or as any others. numba compiles no branch for a None."""
    squared = not space.is_sparse and space.metric in (EUCLIDEAN, COSINE)
    return space if space.is_sparse else None, space if squared else None, None if space.is_sparse or squared else space


@borrowing_inline
def sum_run(
    tile: np.ndarray,
    first: int,
    count: int,
    sparse: Space | None,
    euclidean: Space | None,
    mixed: Space | None,
    weights: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Sums the distances from the tile's `count` points, which begin at `first`, to the points `start:stop`.

    No row may be empty.
    """
    for lane in range(TILE):
        out[lane] = 0.0
    if sparse is not None:
        for point in range(start, stop):
            _add_sparse(tile, first, count, sparse, point, weights[point], out)
    if euclidean is not None:
        _add_euclidean(tile, euclidean, weights, start, stop, out)
    if mixed is not None:
        for point in range(start, stop):
            _add_mixed(tile, first, count, mixed, point, weights[point], out)
