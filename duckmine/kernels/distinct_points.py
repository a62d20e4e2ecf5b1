"""Each group's distinct points with their numbers of copies, in an order that depends on the values alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_kernel
from duckmine.kernels.row_order import row_hashes

# Coordinates are scaled up or down to about 2**470. Their squares can then be summed over any table without
# overflow, while differences that are 1e290 times smaller still do not vanish.
_WORKING_EXPONENT = 470


class DistinctPoints(NamedTuple):
    """Point p stands for the rows `rows[starts[p] : starts[p + 1]]`, and group g is `offsets[g] : offsets[g + 1]`.

    `values` is dense or CSR, and `weights` counts the copies. Distances in group g are in units of `units[g]`.
    """

    values: Any
    weights: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    units: np.ndarray


def distinct_points(
    values: Any, metric: str, offsets: np.ndarray, fingerprints: np.ndarray, seed: int
) -> DistinctPoints:
    """From (n, d) `values`, dense or CSR, sorted into groups. The copies of a point are ordered by `fingerprints`."""
    hashes = row_hashes(values, seed) if isinstance(values, np.ndarray) else _sparse_hashes(values, seed)
    rows = np.argsort(hashes)
    if len(offsets) > 2:
        group_of_row = np.repeat(np.arange(len(offsets) - 1, dtype=np.min_scalar_type(len(offsets))), np.diff(offsets))
        rows = rows[np.argsort(group_of_row[rows], kind="stable")]
    begins_point = np.ones(len(rows) + 1, bool)
    begins_point[1:-1] = np.diff(hashes[rows]) != 0
    begins_point[offsets] = True
    copied = np.flatnonzero(~(begins_point[:-1] & begins_point[1:]))
    rows[copied] = rows[copied[np.lexsort((fingerprints[rows[copied]], np.cumsum(begins_point[copied])))]]

    starts = np.flatnonzero(begins_point)
    firsts, offsets = rows[starts[:-1]], np.searchsorted(starts, offsets)
    points = values.take(firsts, axis=0) if isinstance(values, np.ndarray) else values[firsts]
    units = np.ones(len(offsets) - 1)
    if metric in {"euclidean", "manhattan"}:
        if isinstance(points, np.ndarray):
            _to_working_units(points.reshape(-1), offsets * points.shape[1], units)
        else:
            _to_working_units(points.data, points.indptr[offsets].astype(np.int64), units)
    return DistinctPoints(points, np.diff(starts).astype(float), rows, starts, offsets, units)


def _sparse_hashes(values: Any, seed: int) -> np.ndarray:
    entries = row_hashes(np.column_stack([values.indices, values.data]), seed) * (values.data != 0)
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(entries)])[values.indptr])


@borrowing_kernel
def _to_working_units(data: np.ndarray, offsets: np.ndarray, units: np.ndarray) -> None:
    """Divide each run of `data` by a power of two, which is exact, and note that power in `units`."""
    for run in range(len(units)):
        largest = 0.0
        for at in range(offsets[run], offsets[run + 1]):
            largest = max(largest, abs(data[at]))
        units[run] = math.ldexp(1.0, max(math.frexp(largest)[1] - _WORKING_EXPONENT, -1000))
        for at in range(offsets[run], offsets[run + 1]):
            data[at] /= units[run]
