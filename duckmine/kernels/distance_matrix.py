"""The distances among a group of points, as a full matrix or as its upper triangle."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.metrics import EUCLIDEAN, Space, distance
from duckmine.kernels.ordered_points import OrderedPoints
from duckmine.kernels.vectors import load, splat, store
from duckmine.runtime.threads import parallel_map

# Points are measured a tile at a time, so that their coordinates stay in cache for a whole block of rows.
_TILE = 512
_RUN = 32
# About this many coordinate differences take a few hundredths of a second.
_TASK = 2**24


class Pairs(NamedTuple):
    """Points with `weights` copies. `columns` holds dense Euclidean ones transposed, or is empty."""

    space: Space
    weights: np.ndarray
    columns: np.ndarray
    triangle: bool


def pairs_of(points: OrderedPoints, triangle: bool) -> Pairs:
    columns = points.space.values.T if points.space.metric == EUCLIDEAN else np.zeros((0, 0))
    return Pairs(points.space, points.weights, np.ascontiguousarray(columns), triangle)


def pair_cost(pairs: Pairs) -> int:
    """The rough cost of measuring and using one distance, in coordinate differences."""
    points, width = pairs.space.values.shape
    return 4 + (width // 8 if len(pairs.columns) else width + 2 * len(pairs.space.data) // points)


def rows_per_task(pairs: Pairs, count: int) -> int:
    return max(1, _TASK // (count * pair_cost(pairs)))


def for_groups(
    pairs: Pairs, sizes: np.ndarray, small: Callable[[np.ndarray], None], large: Callable[[int], None], passes: int = 1
) -> None:
    """Run `small` in parallel on batches of the groups that are quick, then `large` on each other group in turn.

    So only one large matrix exists at a time. The method reads each matrix about `passes` times.
    """
    tasks = sizes.astype(float) ** 2 * (pair_cost(pairs) + passes) / _TASK
    quick = np.flatnonzero((sizes > 0) & (tasks <= 1))
    if len(quick):
        parallel_map(small, np.split(quick, 1 + np.flatnonzero(np.diff(np.cumsum(tasks[quick]) // 1))))
    for group in np.flatnonzero(tasks > 1):
        large(int(group))


@borrowing_inline
def row_start(row: int, count: int) -> int:
    """In the upper triangle of `count` points, the pair row < column is at `row_start(row, count) + column`."""
    return row * (2 * count - row - 3) // 2 - 1


@borrowing_inline
def _euclidean_run(pairs: Pairs, point: int, start: int, stop: int, target: np.ndarray) -> None:
    """From `point` to at least 32 points `start:stop`, four vectors at a time to keep the multipliers busy."""
    columns, values = pairs.columns, pairs.space.values
    for step in range(start, stop, _RUN):
        other = min(step, stop - _RUN)
        first = second = third = fourth = splat(0.0)
        for column in range(len(columns)):
            value, at = splat(values[point, column]), column * columns.shape[1] + other
            a, b = load(columns, at) - value, load(columns, at + 8) - value
            c, d = load(columns, at + 16) - value, load(columns, at + 24) - value
            first, second = first + a * a, second + b * b
            third, fourth = third + c * c, fourth + d * d
        store(target, other - start, first)
        store(target, other - start + 8, second)
        store(target, other - start + 16, third)
        store(target, other - start + 24, fourth)
    for at in range(stop - start):
        target[at] = math.sqrt(target[at])


@borrowing_kernel
def fill_rows(start: int, stop: int, pairs: Pairs, base: int, count: int, matrix: np.ndarray) -> None:
    """Write rows `start:stop` of the flat `matrix` of the `count` points that begin at `base`."""
    for tile in range(0, count, _TILE):
        end = min(tile + _TILE, count)
        for row in range(start, stop):
            begin = max(tile, row + 1) if pairs.triangle else tile
            target = matrix[(row_start(row, count) if pairs.triangle else row * count) + begin :]
            if len(pairs.columns) and end - begin >= _RUN:
                _euclidean_run(pairs, base + row, base + begin, base + end, target)
            else:
                for at in range(end - begin):
                    target[at] = distance(pairs.space, base + row, base + begin + at)
