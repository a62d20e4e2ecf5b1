"""Sums the packed gradients of a node's rows by bin. Only the cells of the given, rising `columns` mean anything."""

from typing import Any

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.space.scattered_rows import prefetch

# The cells of so many columns stay in the first cache, and the bytes of so many rows in the second.
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 20, 2048
_ROWS_AHEAD = 48


@borrowing_inline
def cells_of(binned: Binned, column: int) -> slice:
    return slice(binned.offsets[column], binned.offsets[column + 1])


@borrowing_inline
def _next_run(columns: np.ndarray, place: int, binned: Binned) -> tuple[slice, int]:
    """Gives the cells of all columns from that place on if they adjoin, or else of one, and the place after them."""
    do_adjoin = columns[-1] - columns[place] == len(columns) - 1 - place
    last = len(columns) - 1 if do_adjoin else place
    return slice(binned.offsets[columns[place]], binned.offsets[columns[last] + 1]), last + 1


@borrowing_kernel
def clear(histogram: np.ndarray, binned: Binned, columns: np.ndarray) -> None:
    place: Any = np.int64(0)
    while place < len(columns):
        run, place = _next_run(columns, place, binned)
        cells = histogram[run]
        for cell in range(len(cells)):
            cells[cell] = 0


@borrowing_kernel
def add_histogram(
    histogram: np.ndarray, other: np.ndarray, subtracts: np.bool_, binned: Binned, columns: np.ndarray
) -> None:
    place: Any = np.int64(0)
    while place < len(columns):
        run, place = _next_run(columns, place, binned)
        cells, others = histogram[run], other[run]
        for cell in range(len(cells)):
            cells[cell] += -others[cell] if subtracts else others[cell]


@borrowing_kernel
def add_rows(histogram: np.ndarray, rows: np.ndarray, packed: np.ndarray, binned: Binned, columns: np.ndarray) -> None:
    """A term's bin for zero is left to `fill_zero_bins`."""
    dense = _count_dense(binned, columns)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        for first in range(0, dense, _COLUMNS_AT_ONCE):
            _add_dense(histogram, rows[start:], packed, binned, columns[first : min(first + _COLUMNS_AT_ONCE, dense)])
    if dense < len(columns):
        low, high = binned.offsets[columns[dense]], binned.offsets[columns[-1] + 1]
        for row in rows:
            own = packed[row]
            for cell in binned.term_cells[binned.term_starts[row] : binned.term_starts[row + 1]]:
                if low <= cell < high:
                    histogram[cell] += own


@borrowing_kernel
def fill_zero_bins(histogram: np.ndarray, sums: int, binned: Binned, columns: np.ndarray) -> None:
    """The rows that lack a term have what is left of the node's `sums`."""
    for column in columns[_count_dense(binned, columns) :]:
        rest = sums
        for cell in range(binned.offsets[column], binned.offsets[column + 1]):
            rest -= histogram[cell]
        histogram[binned.offsets[column] + binned.zero_bins[column]] += rest


@borrowing_inline
def _count_dense(binned: Binned, columns: np.ndarray) -> int:
    count = 0
    while count < len(columns) and columns[count] < len(binned.columns):
        count += 1
    return count


@borrowing_inline
def _add_dense(
    histogram: np.ndarray, rows: np.ndarray, packed: np.ndarray, binned: Binned, columns: np.ndarray
) -> None:
    """Adds four rows at a time, which share the loads of the offsets."""
    bins, offsets = binned.rows, binned.offsets
    first, last = columns[0], columns[-1]
    count = min(len(rows), _ROWS_AT_ONCE)
    for index in range(0, count - 3, 4):
        for step in range(4 if index + _ROWS_AHEAD + 4 <= len(rows) else 0):
            ahead = rows[np.uint64(index + _ROWS_AHEAD + step)]
            prefetch(bins, ahead * bins.shape[1] + first)
            prefetch(bins, ahead * bins.shape[1] + last)
            prefetch(packed, ahead)
        a, b = rows[np.uint64(index)], rows[np.uint64(index + 1)]
        c, d = rows[np.uint64(index + 2)], rows[np.uint64(index + 3)]
        of_a, of_b, of_c, of_d = packed[a], packed[b], packed[c], packed[d]
        for place in range(len(columns)):
            column = columns[place]
            offset = offsets[column]
            in_a, in_b, in_c, in_d = bins[a, column], bins[b, column], bins[c, column], bins[d, column]
            histogram[offset + in_a] += of_a
            histogram[offset + in_b] += of_b
            histogram[offset + in_c] += of_c
            histogram[offset + in_d] += of_d
    for row in rows[count - count % 4 : count]:
        for column in columns:
            histogram[offsets[column] + bins[row, column]] += packed[row]
