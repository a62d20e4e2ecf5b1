"""Sends rows of numbers, with none missing, down complete trees. That takes no branch."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel

_ROWS_IN_CACHE = 256


@borrowing_kernel
def add_depths(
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
