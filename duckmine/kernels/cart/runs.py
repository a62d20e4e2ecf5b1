"""Makes and hands down *runs*, each of which lists a node's rows in the order of one feature.

An entry is `rank << 32 | position`: equal values have equal ranks, a category's rank is its code, gaps come last, and
the position counts within the node. Features are sorted once, as in SPRINT (Shafer, Agrawal and Mehta, 1996).
"""

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.runtime.threads import parallel_blocks

POSITION = 2**32 - 1
GAP = 2**31 - 1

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
    """Gaps become infinite, as NaN would turn off numpy's vectorised sort."""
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
            order[index] |= (GAP if value == np.inf else int(value) if categorical[feature] else rank) << 32
        for index in range(len(order)):
            runs[feature, index] = order[index]
        lowest_counts[feature] = lowest


@borrowing_kernel
def keep_rows(runs: np.ndarray, shift: np.ndarray, kept: np.ndarray) -> None:
    """Copy the entries whose position has a `shift` of 0 or less, with no branch. `kept` has one entry to spare."""
    count = np.uint64(0)
    for index in range(len(runs)):
        change = shift[runs[index] & POSITION]
        kept[count] = runs[index] + change
        count += np.uint64(change <= 0)


@borrowing_inline
def partition(runs: np.ndarray, side: np.ndarray, shift: np.ndarray, left_entries: int, children: np.ndarray) -> None:
    """Deal all of a node's runs to its children, in order and with no branch to mispredict.

    Positions are renumbered, so the rows of a node stay side by side and soon fit the cache.
    """
    left, right = np.uint64(0), np.uint64(left_entries)
    for index in range(len(runs)):
        entry = runs[index]
        goes_right = side[entry & POSITION]
        children[right if goes_right else left] = entry + shift[entry & POSITION]
        left, right = left + np.uint64(1) - goes_right, right + goes_right
