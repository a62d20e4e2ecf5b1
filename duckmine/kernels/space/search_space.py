"""Readies points for a neighbour search: safe units, no empty rows, and each distinct point once."""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, JACCARD, MANHATTAN, Space, as_space, distance
from duckmine.kernels.space.row_order import row_hashes

# With the largest value near 2**480 no sum of squares overflows, and a gap 1e-298 times as large still has a square.
_LARGEST_EXPONENT = 480


def in_safe_units(space: Space, offsets: np.ndarray) -> tuple[Space, np.ndarray]:
    """The points, and for each group the power of two by which their distances have grown, which is exact."""
    exponents = np.zeros(len(offsets) - 1, np.int64)
    if space.metric not in (EUCLIDEAN, MANHATTAN):
        return space, exponents
    field = "data" if space.is_sparse else "values"
    scaled = getattr(space, field).copy()
    _scale_runs(scaled.ravel(), space.offsets[offsets] if space.is_sparse else offsets * scaled.shape[1], exponents)
    return space._replace(**{field: scaled}), exponents


@borrowing_kernel
def _scale_runs(data: np.ndarray, offsets: np.ndarray, exponents: np.ndarray) -> None:
    for group in range(len(exponents)):
        run, largest = data[offsets[group] : offsets[group + 1]], 0.0
        for value in run:
            largest = max(largest, abs(value))
        exponents[group] = exponent = _LARGEST_EXPONENT - math.frexp(largest)[1]
        # The whole factor may be too large for a double.
        first, second = math.ldexp(1.0, exponent // 2), math.ldexp(1.0, exponent - exponent // 2)
        for at in range(len(run)):
            run[at] = run[at] * first * second


def without_empty_rows(space: Space) -> Space:
    """Give rows of zeros a column of their own, which puts them at 0 from each other and at 1 from the rest."""
    if space.metric not in (COSINE, JACCARD) or not (empty := abs(space.matrix).sum(axis=1) == 0).any():
        return space
    column = empty[:, None].astype(float)
    if space.is_sparse:
        from scipy.sparse import csr_array, hstack

        matrix = hstack([space.matrix, csr_array(column)], format="csr")
    else:
        matrix = np.hstack([space.values, column])
    return as_space(matrix, space.metric, np.append(space.categorical, False))


def point_hashes(space: Space, seed: int = 0) -> np.ndarray:
    """A uint64 for each row that depends only on its values."""
    if not space.is_sparse:
        return row_hashes(space.values, seed)
    entries = row_hashes(np.column_stack([space.indices, space.data]), seed) * (space.data != 0)
    return np.diff(np.append(np.uint64(0), entries.cumsum())[space.offsets])


def hashes_by_group(space: Space, offsets: np.ndarray, seed: int = 0) -> np.ndarray:
    """Like `point_hashes`, but the levels and keys that only other groups hold make no difference."""
    if space.is_sparse:
        return point_hashes(space._replace(indices=_ranks_by_group(space.indices, space.offsets[offsets])), seed)
    values = space.values.copy() if space.categorical.any() else space.values
    for column in np.flatnonzero(space.categorical):
        values[:, column] = _ranks_by_group(np.nan_to_num(values[:, column] + 1), offsets)
    return row_hashes(values, seed)


def _ranks_by_group(codes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    groups = np.repeat(np.arange(len(offsets) - 1) << 32, np.diff(offsets))
    keys, ranks = np.unique(groups | codes.astype(np.int64), return_inverse=True)
    return ranks - np.searchsorted(keys, groups)


class DistinctPoints(NamedTuple):
    """Group g has the points `offsets[g] : offsets[g + 1]`."""

    space: Space
    offsets: np.ndarray
    point_of_row: np.ndarray


def distinct_points(space: Space, offsets: np.ndarray) -> DistinctPoints:
    rows = len(space.values)
    hashes = point_hashes(space)
    if np.diff(np.sort(hashes)).all():
        return DistinctPoints(space, offsets, np.arange(rows))
    original = np.empty(rows, np.int64)
    _find_originals(space, offsets, hashes, np.full(2 * rows, -1, np.int32), original)
    is_original = original == np.arange(rows)
    points_before = np.append(0, np.cumsum(is_original))
    distinct = as_space(space.matrix[is_original], space.metric, space.categorical)
    return DistinctPoints(distinct, points_before[offsets], points_before[original])


@borrowing_kernel
def _find_originals(space: Space, offsets: np.ndarray, hashes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """The first row of its group that equals each row. Each group has its own stretch of the hash table."""
    for group in range(len(offsets) - 1):
        start, stop = 2 * offsets[group], 2 * offsets[group + 1]
        for row in range(offsets[group], offsets[group + 1]):
            slot = start + (np.int64(hashes[row] >> np.uint64(33)) * (stop - start) >> 31)
            while table[slot] >= 0 and (
                hashes[table[slot]] != hashes[row] or distance(space, int(np.int64(table[slot])), row) != 0
            ):
                slot = slot + 1 if slot + 1 < stop else start
            if table[slot] < 0:
                table[slot] = row
            out[row] = table[slot]
