"""Pearson correlations on pairwise complete rows.

Matrix products give all pairs of a large group at once. Small groups, and pairs for which those sums overflow or
cancel, are measured one by one.
"""

from functools import reduce

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.linear.cross_products import block_products, block_rows, typical_rows
from duckmine.runtime.blas import serial_blas
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_blocks

_SMALL_WORK = 2**14
_ROWS_A_CALL = 2**20
# A variance below this share of the sum that it was taken from has lost too many digits.
_LEAST_SHARE = 1e-3
_UNKNOWN = -1


def pair_correlations(
    values: np.ndarray, offsets: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (groups, pairs) correlations of the columns `first` and `second` of `values`, and their counts of rows."""
    sizes = np.diff(offsets)
    correlations, counts = np.empty((len(sizes), len(first))), np.full((len(sizes), len(first)), _UNKNOWN)

    def correlate(group: int) -> None:
        correlations[group], counts[group] = _by_products(values[offsets[group] : offsets[group + 1]], first, second)

    large = np.flatnonzero(sizes * len(first) > _SMALL_WORK)
    parallel_groups(correlate, large.tolist(), sizes[large])
    rest = np.flatnonzero(counts == _UNKNOWN)
    block = int(1 + _ROWS_A_CALL // sizes[rest // max(len(first), 1)].max(initial=1))
    parallel_blocks(_by_pairs, len(rest), block, rest, values, offsets, first, second, correlations, counts)
    return correlations, counts


def _by_products(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    typical = typical_rows(values[None])
    with serial_blas(), np.errstate(all="ignore"):
        blocks = parallel_blocks(_sums, len(values), block_rows(values.shape[1]), values, typical)
        counts, sums, squares, products = (reduce(np.add, parts) for parts in zip(*blocks, strict=True))
        variations = squares - sums**2 / counts
        lengths = np.sqrt(variations)
        correlations = np.clip((products - sums * sums.T / counts) / lengths / lengths.T, -1, 1)
        sound = (variations > _LEAST_SHARE * squares) & (squares > 1e-200) & (squares < 1e200)
    return correlations[first, second], np.where(sound & sound.T, counts, _UNKNOWN)[first, second]


def _sums(start: int, stop: int, values: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, ...]:
    """At (i, j), over the rows that have both columns: their count, and the sums of i, of its square and of i * j."""
    (sums,), (products,) = block_products(start, stop, values[None], typical)
    if not np.isnan(sums).any():
        return np.broadcast_arrays(stop - start, sums[:, None], products.diagonal()[:, None], products)
    with np.errstate(all="ignore"):
        shifted = values[start:stop] - typical
        is_missing = np.isnan(shifted)
        shifted[is_missing] = 0.0
        present = 1.0 - is_missing
        return present.T @ present, shifted.T @ present, (shifted**2).T @ present, shifted.T @ shifted


@borrowing_kernel
def _by_pairs(
    start: int,
    stop: int,
    cells: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    correlations: np.ndarray,
    counts: np.ndarray,
) -> None:
    for cell in cells[start:stop]:
        group, pair = divmod(cell, len(first))
        rows = values[offsets[group] : offsets[group + 1]]
        x, y = rows[:, first[pair]], rows[:, second[pair]]
        x_middle, x_unit, x_mean, counts[group, pair] = _frame(x, y)
        y_middle, y_unit, y_mean, _ = _frame(y, x)
        product = x_square = y_square = 0.0
        for row in range(len(x)):
            if x[row] == x[row] and y[row] == y[row]:
                a, b = (x[row] - x_middle) / x_unit - x_mean, (y[row] - y_middle) / y_unit - y_mean
                product, x_square, y_square = product + a * b, x_square + a * a, y_square + b * b
        correlation = product / np.sqrt(x_square * y_square)
        correlations[group, pair] = np.sign(correlation) if abs(correlation) > 1 else correlation


@borrowing_inline
def _frame(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float, int]:
    """Gives the middle and half of the range of `x`, its mean in that frame, and its count, over the rows where `y` has
    a value too.
    """
    least, greatest, count, total = np.inf, -np.inf, 0, 0.0
    for row in range(len(x)):
        if x[row] == x[row] and y[row] == y[row]:
            least, greatest, count = min(least, x[row]), max(greatest, x[row]), count + 1
    middle = least / 2 + greatest / 2
    unit = max(greatest - middle, middle - least) if least < greatest else np.nan
    for row in range(len(x)):
        if x[row] == x[row] and y[row] == y[row]:
            total += (x[row] - middle) / unit
    return middle, unit, total / count, count
