"""The distances among a group of points, as a full matrix or as its upper triangle."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.similarity.point_tree import LEAF_SIZE, PointTree, build_tree
from duckmine.kernels.similarity.tree_walk import Walk, make_full, new_walk, scan_leaf
from duckmine.kernels.space.metrics import Space, distance
from duckmine.kernels.space.search_space import without_empty_rows
from duckmine.runtime.job import wait_for_memory
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_blocks, parallel_map

# Points are measured a tile at a time, so that their coordinates stay in cache for a whole block of rows.
_TILE = 8 * LEAF_SIZE
# About this many units of `pair_cost` take a few hundredths of a second.
_TASK = 2**24


class WeightedPoints(NamedTuple):
    """Points with `weights` copies, whose matrices are to be full or a `triangle`.

    Dense points are also laid out as the `leaves` of a k-d tree, in their own order, to be measured with vectors.
    """

    space: Space
    weights: np.ndarray
    triangle: bool
    leaves: PointTree
    leaf_of_point: np.ndarray


def pairs_of(space: Space, offsets: np.ndarray, weights: np.ndarray, triangle: bool) -> WeightedPoints:
    space, count = without_empty_rows(space), len(weights)
    begins_leaf = (np.arange(count) - np.repeat(offsets[:-1], np.diff(offsets))) % LEAF_SIZE == 0
    if space.is_sparse:
        leaves = build_tree(np.zeros((1, 1)))
    else:
        leaves = build_tree(
            space.values, np.append(np.flatnonzero(begins_leaf), count), space.metric, space.categorical
        )
    return WeightedPoints(space, weights, triangle, leaves, np.cumsum(begins_leaf) - 1)


def pair_cost(pairs: WeightedPoints) -> int:
    """The rough cost of measuring and using one distance."""
    return 4 + (pairs.space.values.size // 8 + 4 * len(pairs.space.data)) // len(pairs.weights)


def rows_a_block(pairs: WeightedPoints, count: int) -> int:
    """Chooses how many rows a block has, for groups of up to `count` points.

    Short blocks share the work evenly, and 64 rows pay for loading a tile.
    """
    affordable = _TASK // (count * pair_cost(pairs))
    return max(8, affordable // 8, min(64, affordable))


def for_row_blocks(fill: Callable[..., None], pairs: WeightedPoints, base: int, count: int, target: Any) -> None:
    """Run `fill_rows`, or a kernel with its arguments, over all rows of a group in parallel."""
    block = rows_a_block(pairs, count)
    parallel_blocks(lambda start, stop: fill(start, stop, pairs, base, count, target, new_walk()), count, block)


def for_groups(
    pairs: WeightedPoints,
    sizes: np.ndarray,
    small: Callable[[np.ndarray], None],
    large: Callable[[int], None],
    passes: int = 1,
) -> None:
    """Run `small` in parallel on batches of the groups that are quick, then `large` on each other group.

    Only as many large matrices exist at a time as fit in memory. The method reads each matrix about `passes` times.
    """
    tasks = sizes.astype(float) ** 2 * (pair_cost(pairs) + passes) / _TASK
    quick = np.flatnonzero((sizes > 0) & (tasks <= 1))
    if len(quick):
        parallel_map(small, np.split(quick, 1 + np.flatnonzero(np.diff(np.cumsum(tasks[quick]) // 1))))

    def when_it_fits(group: int) -> None:
        wait_for_memory(8.0 * sizes[group] ** 2)
        large(group)

    parallel_groups(when_it_fits, np.flatnonzero(tasks > 1).tolist(), tasks[tasks > 1])


@borrowing_inline
def row_start(row: int, count: int) -> int:
    """In the upper triangle of `count` points, the pair row < column is at `row_start(row, count) + column`."""
    return row * (2 * count - row - 3) // 2 - 1


@borrowing_inline
def _measure_dense(pairs: WeightedPoints, point: int, start: int, stop: int, target: np.ndarray, walk: Walk) -> None:
    leaves, query = pairs.leaves, pairs.space.values[point]
    for leaf in range(pairs.leaf_of_point[start], pairs.leaf_of_point[stop - 1] + 1):
        scan_leaf(leaves, leaf, query, np.inf, walk)
        first = max(start, leaves.start[leaf])
        reduced, out = walk.distances[first - leaves.start[leaf] :], target[first - start :]
        for at in range(leaves.stop[leaf] - first):
            out[at] = reduced[at]
    make_full(target[: stop - start], leaves.metric)


@borrowing_kernel
def fill_rows(
    start: int, stop: int, pairs: WeightedPoints, base: int, count: int, matrix: np.ndarray, walk: Walk
) -> None:
    """Write rows `start:stop` of the flat `matrix` of the group of `count` points that begins at `base`."""
    for tile in range(0, count, _TILE):
        end = min(tile + _TILE, count)
        for row in range(start, min(stop, end - 1) if pairs.triangle else stop):
            begin = max(tile, row + 1) if pairs.triangle else tile
            target = matrix[(row_start(row, count) if pairs.triangle else row * count) + begin :]
            if len(pairs.space.offsets) == 0:
                _measure_dense(pairs, base + row, base + begin, base + end, target, walk)
            else:
                for at in range(end - begin):
                    target[at] = distance(pairs.space, base + row, base + begin + at)
