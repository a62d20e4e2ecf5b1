"""The distance between two rows under each of the metrics, on dense or sparse points."""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, kernel

# Those from JACCARD on are means over the columns.
EUCLIDEAN, MANHATTAN, COSINE, HAVERSINE, JACCARD, MATCHING, GOWER = range(7)
_NAMES = ("euclidean", "manhattan", "cosine", "haversine", "jaccard", "matching", "gower")

EARTH_RADIUS = 6371.0


class Space(NamedTuple):
    """Points and their metric, in one type so that each kernel compiles once.

    Dense points are the (n, d) `values`. Sparse points are CSR rows, and `values` is then (n, 0).
    Under COSINE the rows have unit length, or are all zero. Under HAVERSINE they lie on the unit sphere.
    """

    metric: int
    values: np.ndarray
    categorical: np.ndarray
    offsets: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    @property
    def is_sparse(self) -> bool:
        return len(self.offsets) > 0

    @property
    def matrix(self) -> Any:
        """The points as an array, or as a CSR array."""
        if not self.is_sparse:
            return self.values
        from scipy.sparse import csr_array

        return csr_array((self.data, self.indices, self.offsets), (len(self.values), len(self.categorical)))


def unit_rows(values: Any) -> Any:
    """A dense or CSR matrix with each row scaled to length 1; a row of zeros stays."""
    if isinstance(values, np.ndarray):
        offsets = np.arange(len(values) + 1) * values.shape[1]
        return _unit_runs(values.ravel(), offsets).reshape(values.shape)
    scaled = _unit_runs(values.data, values.indptr.astype(np.int64))
    return type(values)((scaled, values.indices, values.indptr), values.shape)


@kernel
def _unit_runs(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    scaled = np.zeros(len(data))
    for row in range(len(offsets) - 1):
        largest = squares = 0.0
        for at in range(offsets[row], offsets[row + 1]):
            largest = max(largest, abs(data[at]))
        if largest > 0:
            # Dividing by the largest value first avoids overflow, and makes parallel rows equal.
            for at in range(offsets[row], offsets[row + 1]):
                squares += (data[at] / largest) ** 2
            for at in range(offsets[row], offsets[row + 1]):
                scaled[at] = data[at] / largest / math.sqrt(squares)
    return scaled


def space_of(values: Any, metric: str, categorical: np.ndarray) -> Space:
    """Makes a space of an (n, d) array, or of a CSR array with sorted indices."""
    if metric == "haversine":
        return as_space(_on_sphere(values), HAVERSINE, np.zeros(3, bool))
    return as_space(unit_rows(values) if metric == "cosine" else values, _NAMES.index(metric), categorical)


def _on_sphere(degrees: np.ndarray) -> np.ndarray:
    """Turns latitudes and longitudes into points on a sphere. Every way of writing a place gives the same point."""
    latitudes = np.radians(degrees[:, 0])
    longitudes = np.radians(np.where(degrees[:, 1] >= 180, degrees[:, 1] - 360, degrees[:, 1]))
    from_axis = np.cos(latitudes) * (abs(degrees[:, 0]) < 90)
    return np.column_stack([from_axis * np.cos(longitudes), from_axis * np.sin(longitudes), np.sin(latitudes)])


@borrowing_inline
def kilometres(squared_chord: float) -> float:
    """Along the great circle. The haversine of an angle is the square of half its chord."""
    if squared_chord == np.inf:
        return np.inf
    return 2 * EARTH_RADIUS * math.asin(min(math.sqrt(squared_chord) / 2, 1.0))


def as_space(values: Any, metric: int, categorical: np.ndarray) -> Space:
    """Like `space_of`, for rows that need no scaling."""
    if isinstance(values, np.ndarray):
        no_rows = np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0)
        return Space(metric, np.ascontiguousarray(values), categorical, *no_rows)
    rows = values.indptr.astype(np.int64), values.indices.astype(np.int32, copy=False), values.data
    return Space(metric, np.zeros((values.shape[0], 0)), categorical, *rows)


@borrowing_inline
def _terms(metric: int, a: float, b: float, categorical: bool, scale: float) -> tuple[float, float]:
    """What one column adds to a distance's sum, and to its weight."""
    if metric in (EUCLIDEAN, HAVERSINE):
        return ((a - b) * scale) ** 2, 0.0
    if metric == MANHATTAN:
        return abs(a - b), 0.0
    if metric == COSINE:
        return (a - b) ** 2, a * a + b * b
    if metric == JACCARD:
        return 1.0 * (a != b), max(a, b)
    if a != a or b != b:
        return 0.0, 0.0
    return 1.0 * (a != b) if categorical or metric == MATCHING else abs(a - b), 1.0


@borrowing_inline
def _sums(space: Space, first: int, second: int, scale: float) -> tuple[float, float]:
    total = weight = 0.0
    if len(space.offsets) == 0:
        for column in range(space.values.shape[1]):
            a, b = space.values[first, column], space.values[second, column]
            term, counted = _terms(space.metric, a, b, space.categorical[column], scale)
            total, weight = total + term, weight + counted
    else:
        i, i_stop = space.offsets[first], space.offsets[first + 1]
        j, j_stop = space.offsets[second], space.offsets[second + 1]
        while i < i_stop or j < j_stop:
            in_first = j == j_stop or (i < i_stop and space.indices[i] <= space.indices[j])
            in_second = i == i_stop or (j < j_stop and space.indices[j] <= space.indices[i])
            a, b = space.data[i] if in_first else 0.0, space.data[j] if in_second else 0.0
            term, counted = _terms(space.metric, a, b, False, scale)
            total, weight, i, j = total + term, weight + counted, i + in_first, j + in_second
    return total, weight


@borrowing_kernel
def distance(space: Space, first: int, second: int) -> float:
    """Rows of zeros are at cosine distance 1 from all others; so are Gower rows with no column in common."""
    total, weight = _sums(space, first, second, 1.0)
    if space.metric == EUCLIDEAN:
        if 1e-280 < total < np.inf:
            return math.sqrt(total)
        # The squares overflowed or vanished, which they do not in other units.
        scale = 2.0**-600 if total > 1 else 2.0**600
        return math.sqrt(_sums(space, first, second, scale)[0]) / scale
    if space.metric == MANHATTAN:
        return total
    if space.metric == HAVERSINE:
        return kilometres(total)
    if space.metric == COSINE:
        # For unit rows 1 - cos is half the squared distance, which keeps its precision near 0.
        return 1.0 if 0.5 < weight < 1.5 else total / 2
    return total / weight if weight > 0 else 1.0 * (space.metric == GOWER)
