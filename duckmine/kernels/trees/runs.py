"""Makes and hands down *runs*, each of which lists a node's rows in the order of one feature.

An entry is `rank << 32 | position`: equal values have equal ranks, a category's rank is its code, missing values
come last, and the position counts within the node. Features are sorted once, as in SPRINT (Shafer, Agrawal and Mehta,
1996).
"""

from typing import cast

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.runtime.threads import parallel_blocks

POSITION = 2**32 - 1
MISSING = 2**31 - 1
# Where a count starts at a plain 0, numba compiles each helper that gets it twice: once for that literal.
ZERO = cast(int, np.int64(0))

_SORTED_TOGETHER = 2**17


def sorted_runs(values: np.ndarray, categorical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (d, n) runs of all the (n, d) `values`, and how many entries of each have its lowest value."""
    runs, lowest_counts = np.empty(values.shape[::-1], np.int64), np.empty(len(categorical), np.int64)
    columns = runs.view(np.float64)

    def sort(start: int, stop: int) -> None:
        part = slice(start, stop)
        _rank(columns[part], np.argsort(columns[part]), categorical[part], runs[part], lowest_counts[part])

    parallel_blocks(_transpose, len(values), 2**16, values, columns)
    parallel_blocks(sort, len(runs), 1 + _SORTED_TOGETHER // len(values))
    return runs, lowest_counts


@borrowing_kernel
def _transpose(start: int, stop: int, values: np.ndarray, columns: np.ndarray) -> None:
    """Missing values become infinite, as NaN would turn off numpy's vectorised sort."""
    for first in range(start, stop, 64):
        for feature in range(len(columns)):
            for row in range(first, min(first + 64, stop)):
                value = values[row, feature]
                columns[feature, row] = value if value == value else np.inf


@borrowing_kernel
def _rank(
    columns: np.ndarray, orders: np.ndarray, categorical: np.ndarray, runs: np.ndarray, lowest_counts: np.ndarray
) -> None:
    """Turn each order into a run. `runs` may share its memory with `columns`."""
    for feature in range(len(columns)):
        order, rank, previous, lowest = orders[feature], 0, -np.inf, 0
        for index in range(len(order)):
            value = columns[feature, order[index]]
            rank, previous = rank + (value != previous), value
            lowest += rank == 1
            order[index] |= (MISSING if value == np.inf else int(value) if categorical[feature] else rank) << 32
        for index in range(len(order)):
            runs[feature, index] = order[index]
        lowest_counts[feature] = lowest


def ranks_of(runs: np.ndarray) -> np.ndarray:
    """The (n, d) ranks of the rows in the runs."""
    ranks = np.empty(runs.shape, np.int32)

    def spread(start: int, stop: int) -> None:
        np.put_along_axis(ranks[start:stop], runs[start:stop] & POSITION, runs[start:stop] >> 32, axis=1)

    parallel_blocks(spread, len(runs), 1 + _SORTED_TOGETHER // runs.shape[1])
    return ranks.T.copy()


@borrowing_kernel
def keep_rows(runs: np.ndarray, weights: np.ndarray, shift: np.ndarray, rows: np.ndarray, entries: np.ndarray) -> None:
    """For each tree's (t, n) `weights`, list the rows with a positive one, and their entries in each of the `runs`.

    `rows` is (t, m) and `entries` (d, t, m), where m leaves one to spare, as there is no branch.
    """
    for tree in range(len(weights)):
        count = np.uint64(0)
        for row in range(len(shift)):
            is_kept = weights[tree, row] > 0
            rows[tree, count], shift[row] = row, np.int64(count) - row if is_kept else 1
            count += np.uint64(is_kept)
        for feature in range(len(runs)):
            run, kept, count = runs[feature], entries[feature, tree], np.uint64(0)
            for index in range(len(run)):
                change = shift[run[index] & POSITION]
                kept[count] = run[index] + change
                count += np.uint64(change <= 0)


@borrowing_inline
def partition(run: np.ndarray, side: np.ndarray, shift: np.ndarray, spare: np.ndarray, children: np.ndarray) -> None:
    """Deal a node's run to its children, in order and with no branch to mispredict. `children` may be the run itself.

    Positions are renumbered, so the rows of a node stay side by side and soon fit the cache.
    """
    right = np.uint64(0)
    for index in range(len(run)):
        position = run[index] & POSITION
        children[np.uint64(index) - right] = spare[right] = run[index] + shift[position]
        right += side[position]
    left = np.uint64(len(run)) - right
    for index in range(right):
        children[left + np.uint64(index)] = spare[np.uint64(index)]
