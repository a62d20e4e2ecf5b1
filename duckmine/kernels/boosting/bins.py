"""Features as bytes. Bin 0 is for a missing value, and bin b for the values from `edges[b - 1]` on."""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.runtime.threads import parallel_blocks

MOST_BINS = 255
LOWEST_EDGE = -1e308
"""A split there parts the missing values from all others."""

_BLOCK_ROWS = 4096


class Binned(NamedTuple):
    """A histogram has a *cell* for each bin of each column. Those of a column begin at its `offsets`.

    The dense columns come first, and are held both by `rows` and by `columns`. The others are terms: row i has the
    rising `term_cells[term_starts[i] : term_starts[i + 1]]`, and the `zero_bins` of all other terms. A column with an
    entry in `outputs` other than -1 serves only the trees of that output.
    """

    rows: np.ndarray
    columns: np.ndarray
    term_starts: np.ndarray
    term_cells: np.ndarray
    offsets: np.ndarray
    zero_bins: np.ndarray
    is_category: np.ndarray
    outputs: np.ndarray


def edges_of(values: np.ndarray, most: int, apart: float | None = None) -> np.ndarray:
    """Up to `most` edges, halfway between neighbouring values, that make bins of about equal size.

    The value `apart` gets a bin of its own.
    """
    ordered = np.sort(values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    before = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])
    distinct, firsts = ordered[before], np.arange(1, len(before))
    if len(distinct) > most:
        counts, bins = np.diff(before, append=len(ordered)), most if apart is None else most - 2
        for _ in range(3):  # a frequent value fills one bin, and leaves the others to the rest
            counts = np.minimum(counts, -(-counts.sum() // bins))
        starts_a_bin = np.diff((counts.cumsum() - counts) * bins // counts.sum()) > 0
        if apart is not None:
            starts_a_bin |= (distinct[1:] == apart) | (distinct[:-1] == apart)
        firsts = firsts[starts_a_bin]
    below, above = distinct[firsts - 1], distinct[firsts]
    halfway = below / 2 + above / 2
    return np.append(LOWEST_EDGE, np.where(halfway > below, halfway, above))


def level_edges(count: int) -> np.ndarray:
    """Gives the edges that put each of a category's codes in a bin of its own."""
    return np.arange(count) - 0.5


def bins_of(values: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    """For (n, d) values, with the edges of each column."""
    padded = np.full((len(edges), MOST_BINS + 1), np.inf)
    for row, own in zip(padded, edges, strict=True):
        row[1 : len(own) + 1] = own
    bins = np.empty(values.shape, np.uint8)
    parallel_blocks(_fill_bins, len(values), _BLOCK_ROWS, np.require(values, float, ["C", "W"]), padded, bins)
    return bins


@borrowing_kernel
def _fill_bins(start: int, stop: int, values: np.ndarray, padded: np.ndarray, bins: np.ndarray) -> None:
    """All rows of a block take each step of the search together, so that their loads overlap."""
    for column in range(values.shape[1]):
        edges = padded[column]
        for row in range(start, stop):
            bins[np.uint64(row), column] = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            for row in range(np.uint64(start), np.uint64(stop)):
                found = bins[row, column]
                bins[row, column] = found + step * (values[row, column] >= edges[np.uint64(found + step)])


def term_cells_of(terms: Any, edges: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each entry of a CSR matrix. The term's cells begin at its `offsets`, and so do its `edges`, after a gap."""
    cells = np.empty(terms.nnz, np.uint32)
    _fill_cells(terms.indices.astype(np.int64), terms.data.astype(float), edges, offsets, cells)
    return cells


@borrowing_kernel
def _fill_cells(
    terms: np.ndarray, amounts: np.ndarray, edges: np.ndarray, offsets: np.ndarray, cells: np.ndarray
) -> None:
    for entry in range(len(terms)):
        cell = offsets[terms[entry]]
        while cell + 1 < offsets[terms[entry] + 1] and amounts[entry] >= edges[cell + 1]:
            cell += 1
        cells[entry] = cell


def transposed(bins: np.ndarray) -> np.ndarray:
    columns = np.empty(bins.shape[::-1], np.uint8)

    def copy_block(start: int, stop: int) -> None:
        columns[:, start:stop] = bins[start:stop].T

    parallel_blocks(copy_block, len(bins), 4 * _BLOCK_ROWS)
    return columns
