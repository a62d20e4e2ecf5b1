"""The passes over all rows that imputation makes. `level_counts` is -1 for a number."""

import numpy as np

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.linear.cross_products import block_products
from duckmine.kernels.space.row_order import row_hashes
from duckmine.runtime.threads import parallel_blocks

_BLOCK = 8192


@kernel
def _mark_donors(
    start: int, stop: int, values: np.ndarray, owners: np.ndarray, fill: np.ndarray, marks: np.ndarray
) -> None:
    for row in range(start, stop):
        unfilled = 0
        for column in range(values.shape[1]):
            unfilled += np.isnan(values[row, column]) != np.isnan(fill[owners[row], column])
        marks[row] = unfilled == 0


def donor_rows(values: np.ndarray, owners: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """The rows that have every column for which their group has a `fill`, in an order that only their values decide."""
    marks = np.empty(len(values), bool)

    def hashes(start: int, stop: int) -> np.ndarray:
        _mark_donors(start, stop, values, owners, fill, marks)
        return row_hashes(values[start:stop], 0)[marks[start:stop]]

    order = np.argsort(np.concatenate([np.empty(0, np.uint64), *parallel_blocks(hashes, len(values), 8 * _BLOCK)]))
    return np.flatnonzero(marks)[order]


@kernel
def regressors(
    values: np.ndarray, center: np.ndarray, scale: np.ndarray, level_counts: np.ndarray, out: np.ndarray
) -> None:
    """A z-score for each number, with 0 for a missing value, and an indicator for each level of a category."""
    for row in range(len(values)):
        place = 0
        for column in range(values.shape[1]):
            value = values[row, column]
            if level_counts[column] < 0:
                out[row, place] = 0.0 if np.isnan(value) else (value - center[column]) / scale[column]
            for level in range(level_counts[column]):
                out[row, place + level] = value == level
            place += abs(level_counts[column])


def regressor_moments(
    values: np.ndarray, rows: np.ndarray, center: np.ndarray, scale: np.ndarray, level_counts: np.ndarray
) -> np.ndarray:
    """The means of the regressors of `rows`, above their centred cross-products.

    Sums are taken around the first row, so a regressor that is constant has products of exactly 0.
    """
    width = int(np.abs(level_counts).sum())

    def expanded(chosen: np.ndarray) -> np.ndarray:
        block = np.empty((len(chosen), width))
        regressors(values.take(chosen, axis=0), center, scale, level_counts, block)
        return block

    def summed(start: int, stop: int) -> np.ndarray:
        (sums,), (products,) = block_products(0, stop - start, expanded(rows[start:stop])[None], origin)
        return np.vstack([sums, products])

    if not len(rows):
        return np.zeros((width + 1, width))
    origin = expanded(rows[:1])
    total = np.add.reduce(parallel_blocks(summed, len(rows), max(_BLOCK, 8 * width)))
    shift = total[0] / len(rows)
    return np.vstack([origin + shift, total[1:] - np.outer(shift, total[0])])
