"""Inverts a symmetric positive definite matrix by the sweep operator (Goodnight, 1979), a block of pivots at a time.

Only the lower triangle is kept up, so it takes n³ operations, as through a Cholesky factor. Nearly all are in products
of whole blocks, which all threads share and which can be cancelled. The blocks do not depend on the number of threads.
"""

from collections.abc import Callable

import numpy as np

from duckmine.runtime.threads import parallel_map

_BLOCK = 128


def _blocks(count: int) -> list[slice]:
    return [slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]


def for_blocks_of_rows(work: Callable[[slice], object], count: int) -> list:
    """Gives `work(rows)` for each block of `count` rows, in order. A triangle's longest rows are begun first."""
    return parallel_map(work, _blocks(count)[::-1])[::-1]


def invert_and_negate(matrix: np.ndarray) -> None:
    """Replace the matrix by minus its inverse."""
    for pivots in _blocks(len(matrix)):
        _sweep(matrix, pivots)

    def mirror(rows: slice) -> None:
        matrix[: rows.start, rows] = matrix[rows, : rows.start].T

    for_blocks_of_rows(mirror, len(matrix))


def _sweep(matrix: np.ndarray, pivots: slice) -> None:
    inverse = np.linalg.inv(matrix[pivots, pivots])
    pivot_rows = np.hstack([matrix[pivots, : pivots.start], matrix[pivots.start :, pivots].T])

    def update(rows: slice) -> None:
        if rows == pivots:
            matrix[rows, : rows.start] = inverse @ pivot_rows[:, : rows.start]
            matrix[rows, rows] = -inverse
            return
        multipliers = pivot_rows[:, rows].T @ inverse
        matrix[rows, : rows.stop] -= multipliers @ pivot_rows[:, : rows.stop]
        if rows.start > pivots.start:
            matrix[rows, pivots] = multipliers

    for_blocks_of_rows(update, len(matrix))
