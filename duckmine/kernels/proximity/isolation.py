"""Isolation forest (Liu, Ting and Zhou, 2008): rows that few random cuts set apart are outliers."""

import math

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, kernel
from duckmine.kernels.space.row_order import mix, row_hashes
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_blocks, parallel_map

# The paper's sample for each tree, and the mean depth of a tree on that many rows.
_SAMPLE, _DEPTH = 256, 8
_SLOTS = 2**_DEPTH
_TREES_AT_ONCE = 128
_BLOCK = 32_768
_ROWS_IN_CACHE = 256

# The mean depth at which a search ends in a random binary tree of n rows.
_MEAN_DEPTH = np.array(
    [0, 0, 1] + [2 * (math.log(n - 1) + np.euler_gamma - (n - 1) / n) for n in range(3, _SAMPLE + 1)]
)


def isolation_scores(values: np.ndarray, offsets: np.ndarray, trees: int, seed: int) -> np.ndarray:
    """From 0 to 1 for each row of the (n, d) `values`, within its group; NaN for a group of one row."""
    sizes = np.diff(offsets)
    hashes = np.concatenate(parallel_blocks(lambda i, j: row_hashes(values[i:j], seed), len(values), _BLOCK))
    depths = np.zeros(len(values))

    def score_group(group: int) -> None:
        rows = slice(offsets[group], offsets[group + 1])
        _add_depths(values[rows], np.argsort(hashes[rows]), trees, seed, depths[rows])

    large = sizes > _BLOCK
    for group in np.flatnonzero(large).tolist():
        score_group(group)
    parallel_map(score_group, np.flatnonzero(~large & (sizes > 1)).tolist())
    expected = np.where(sizes > 1, trees * _MEAN_DEPTH[np.minimum(sizes, _SAMPLE)], np.nan)
    return np.exp2(depths / np.repeat(-expected, sizes))


def _add_depths(values: np.ndarray, order: np.ndarray, trees: int, seed: int, depths: np.ndarray) -> None:
    for first in range(0, trees, _TREES_AT_ONCE):
        checkpoint(first, trees)
        forest = _plant(values, order, first, min(_TREES_AT_ONCE, trees - first), seed)
        parallel_blocks(_descend, len(values), _BLOCK, values, *forest, depths)


@borrowing_inline
def _uniform(state: np.ndarray) -> float:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return (mix(state[0]) >> np.uint64(11)) * 2.0**-53


@kernel
def _plant(
    values: np.ndarray, order: np.ndarray, first: int, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Complete trees, where node i has the children 2i and 2i + 1: features, thresholds, and depths at the last level.

    Below a leaf the thresholds are infinite, so every row takes the same number of steps, with no branch.
    """
    size = min(len(values), _SAMPLE)
    height = math.ceil(math.log2(size))
    features = np.zeros((count, 1 << height), np.uint32)
    thresholds, depths = np.full((count, 1 << height), np.inf), np.zeros((count, 1 << height))
    state, starts, stops = np.zeros(1, np.uint64), np.zeros(2 * _SLOTS, np.int64), np.zeros(2 * _SLOTS, np.int64)
    columns = np.arange(values.shape[1])
    for tree in range(count):
        state[0] = mix(mix(np.uint64(seed)) + np.uint64(first + tree))
        for index in range(size if size < len(order) else 0):
            other = index + int(_uniform(state) * (len(order) - index))
            order[index], order[other] = order[other], order[index]
        for node in range(2 << height):
            starts[node], stops[node] = 0, size * (node == 1)
        for level in range(height + 1):
            for node in range(1 << level, 2 << level):
                rows = order[starts[node] : stops[node]]
                feature, threshold = (
                    _random_cut(values, rows, columns, state) if level < height and len(rows) > 1 else (-1, 0.0)
                )
                if feature >= 0:
                    features[tree, node], thresholds[tree, node] = feature, threshold
                    middle = starts[node] + _partition(values, rows, feature, threshold)
                    starts[2 * node], stops[2 * node] = starts[node], middle
                    starts[2 * node + 1], stops[2 * node + 1] = middle, stops[node]
                elif len(rows):
                    depths[tree, (node << (height - level)) - (1 << height)] = level + _MEAN_DEPTH[len(rows)]
    return features, thresholds, depths


@borrowing_inline
def _random_cut(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, state: np.ndarray) -> tuple[int, float]:
    """A feature that varies among the rows, and a point in its range; -1 if the rows are all alike."""
    for tried in range(len(columns)):
        other = tried + int(_uniform(state) * (len(columns) - tried))
        columns[tried], columns[other] = columns[other], columns[tried]
        least, greatest = np.inf, -np.inf
        for row in rows:
            least, greatest = min(least, values[row, columns[tried]]), max(greatest, values[row, columns[tried]])
        if least < greatest:
            share = _uniform(state)
            threshold = least * (1 - share) + greatest * share
            return columns[tried], threshold if least <= threshold < greatest else least
    return -1, 0.0


@borrowing_inline
def _partition(values: np.ndarray, rows: np.ndarray, feature: int, threshold: float) -> int:
    """Move the rows at or below the threshold to the front, and count them."""
    low = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index] = rows[low]
        rows[low] = row
        low += values[row, feature] <= threshold
    return low


@borrowing_kernel
def _descend(
    start: int,
    stop: int,
    values: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    depths: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each row's depth in each tree. Eight rows step together, since one alone would wait on its own loads."""
    slots, last = np.uint64(features.shape[1]), stop - 1
    for block in range(start, stop, _ROWS_IN_CACHE):
        for tree in range(len(features)):
            cuts = features[tree], thresholds[tree]
            for row in range(block, min(block + _ROWS_IN_CACHE, stop), 8):
                a = b = c = d = e = f = g = h = np.uint64(1)
                while a < slots:
                    a, b = _step(values, cuts, row, last, a), _step(values, cuts, row + 1, last, b)
                    c, d = _step(values, cuts, row + 2, last, c), _step(values, cuts, row + 3, last, d)
                    e, f = _step(values, cuts, row + 4, last, e), _step(values, cuts, row + 5, last, f)
                    g, h = _step(values, cuts, row + 6, last, g), _step(values, cuts, row + 7, last, h)
                nodes = a, b, c, d, e, f, g, h
                for lane in range(8):
                    if row + lane < stop:
                        totals[np.uint64(row + lane)] += depths[tree, nodes[lane] - slots]


@borrowing_inline
def _step(values: np.ndarray, cuts: tuple[np.ndarray, np.ndarray], row: int, last: int, node: np.uint64) -> np.uint64:
    features, thresholds = cuts
    return node + node + np.uint64(values[np.uint64(min(row, last)), features[node]] > thresholds[node])
