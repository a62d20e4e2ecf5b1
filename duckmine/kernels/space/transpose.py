"""From columns to rows."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel

# Columns of 2,048 doubles all fall on the same lines of the cache, so each is read a few lines at a time.
_TILE = 32


@borrowing_kernel
def transpose(columns: np.ndarray, rows: np.ndarray, first: int, complete: np.ndarray) -> bool:
    """Copy the (d, n) `columns` into the n `rows` from their column `first` on, and unmark those with a missing value.

    Says whether any value is infinite.
    """
    for start in range(0, len(rows), _TILE):
        for column in range(len(columns)):
            source, target = columns[column, start : start + _TILE], rows[start : start + _TILE, first + column]
            for row in range(len(source)):
                target[row] = source[row]
    infinite = False
    for column in range(len(columns)):
        for row in range(len(rows)):
            complete[row] &= columns[column, row] == columns[column, row]
            infinite |= abs(columns[column, row]) == np.inf
    return infinite
