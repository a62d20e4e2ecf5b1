"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), computed once for each distinct point."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.metrics import COSINE, Space
from duckmine.kernels.neighbors import Neighbors, Pairs, Search
from duckmine.kernels.search_space import distinct_points, in_safe_units
from duckmine.runtime.threads import parallel_blocks

_BLOCK = 32_768
# Points this near count as copies: the inverse of a smaller distance might overflow, and under the cosine metric
# it is only the rounding of parallel rows.
_ALIKE, _ALIKE_IN_DIRECTION = 2.0**-500, 2.0**-96


class _Neighborhoods(NamedTuple):
    """A point's neighbourhood is its own copies and all others within its radius, which is the k-distance.

    Those of an `overflowing` point may be more than its `nearest`. They are found anew in each pass, since ties
    can make them as many as all pairs.
    """

    nearest: Neighbors
    copies: np.ndarray
    radii: np.ndarray
    overflowing: np.ndarray


def local_outlier_factors(space: Space, offsets: np.ndarray, k: int, tolerance: float) -> np.ndarray:
    """A score for each row; NaN for one alone in its group. Distances within the share `tolerance` tie."""
    points = distinct_points(in_safe_units(space, offsets)[0], offsets)
    search = Search(points.space, points.offsets)
    # One more than k shows whether the k-th is tied.
    nearest = search.nearest(min(k + 1, int(np.diff(points.offsets).max())))
    k_distances = _k_distances(search, nearest, points.copies, k)
    radii = k_distances * (1 + tolerance)
    neighborhoods = _Neighborhoods(nearest, points.copies, radii, nearest.distances[:, -1] <= radii)
    reachability = _neighborhood_means(search, neighborhoods, k_distances, at_least_distance=True)
    density = 1 / reachability
    scores = _neighborhood_means(search, neighborhoods, density, at_least_distance=False) / density
    return scores[points.point_of_row]


def _k_distances(search: Search, nearest: Neighbors, copies: np.ndarray, k: int) -> np.ndarray:
    """The distance to the k-th or else the last neighbour, but no less than to the nearest different point."""
    k_distances, alike = np.empty(len(copies)), _ALIKE_IN_DIRECTION if search.metric == COSINE else _ALIKE
    parallel_blocks(_read_k_distances, len(copies), _BLOCK, nearest, copies, k, alike, k_distances)

    # Gaps can put any number of distinct points at distance 0.
    def look_farther(pairs: Pairs) -> None:
        np.minimum.at(farther, pairs.queries, np.where(pairs.distances > alike, pairs.distances, np.inf))

    farther, unknown = np.full(len(copies), np.inf), (k_distances <= alike) & (nearest.rows[:, -1] >= 0)
    search.visit_within(unknown, farther.copy(), look_farther)
    k_distances[unknown] = farther[unknown]
    return np.where((k_distances > alike) & (k_distances < np.inf), k_distances, alike)


@borrowing_kernel
def _read_k_distances(
    start: int, stop: int, nearest: Neighbors, copies: np.ndarray, k: int, alike: float, out: np.ndarray
) -> None:
    for point in range(start, stop):
        found, k_distance = copies[point] - 1, 0.0
        for rank in range(nearest.rows.shape[1]):
            if nearest.rows[point, rank] < 0 or (found >= k and k_distance > alike):
                break
            found, k_distance = found + copies[nearest.rows[point, rank]], nearest.distances[point, rank]
        out[point] = k_distance


def _neighborhood_means(
    search: Search, neighborhoods: _Neighborhoods, values: np.ndarray, at_least_distance: bool
) -> np.ndarray:
    """The mean of `values` over each neighbourhood. Reachability raises each to the neighbour's distance."""
    sizes = neighborhoods.copies - 1
    # Side by side, so that a neighbour costs one cache miss.
    weighted = np.column_stack([values, neighborhoods.copies])
    sums = np.column_stack([values * sizes, sizes])
    parallel_blocks(_add_nearest, len(values), _BLOCK, neighborhoods, weighted, at_least_distance, sums)
    search.visit_within(
        neighborhoods.overflowing,
        neighborhoods.radii,
        lambda pairs: _add_pairs(pairs, weighted, at_least_distance, sums),
    )
    return np.divide(sums[:, 0], sums[:, 1], out=np.full(len(values), np.nan), where=sums[:, 1] > 0)


@borrowing_kernel
def _add_nearest(
    start: int, stop: int, around: _Neighborhoods, weighted: np.ndarray, at_least_distance: bool, sums: np.ndarray
) -> None:
    for point in range(start, stop):
        if not around.overflowing[point]:
            rows, distances = around.nearest.rows[point], around.nearest.distances[point]
            total, size, rank = sums[point, 0], sums[point, 1], 0
            while distances[rank] <= around.radii[point]:
                term, copies = _term(weighted, rows[rank], distances[rank] * at_least_distance)
                total, size, rank = total + term, size + copies, rank + 1
            sums[point, 0], sums[point, 1] = total, size


@borrowing_kernel
def _add_pairs(pairs: Pairs, weighted: np.ndarray, at_least_distance: bool, sums: np.ndarray) -> None:
    for pair in range(len(pairs.rows)):
        term, copies = _term(weighted, pairs.rows[pair], pairs.distances[pair] * at_least_distance)
        sums[pairs.queries[pair], 0] += term
        sums[pairs.queries[pair], 1] += copies


@borrowing_inline
def _term(weighted: np.ndarray, neighbor: int, least: float) -> tuple[float, float]:
    return max(weighted[neighbor, 0], least) * weighted[neighbor, 1], weighted[neighbor, 1]
