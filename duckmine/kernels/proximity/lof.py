"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), computed once for each distinct point."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.metrics import COSINE, EUCLIDEAN, MANHATTAN, Space, as_space
from duckmine.kernels.proximity.lof_on_line import factors_on_line
from duckmine.kernels.proximity.neighbors import Neighbors, Pairs, Search
from duckmine.kernels.search_space import distinct_points, in_safe_units
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_blocks

_BLOCK = 32_768
# A row number and a distance, and as much again to leave room for the rest.
_BYTES_PER_NEIGHBOR = 24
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


class _Sums(NamedTuple):
    """`totals` of `values` over the neighbourhoods so far, and their `sizes` in rows."""

    totals: np.ndarray
    sizes: np.ndarray
    values: np.ndarray
    copies: np.ndarray
    at_least_distance: bool


def local_outlier_factors(space: Space, offsets: np.ndarray, k: int, tolerance: float) -> np.ndarray:
    """A score for each row; NaN for one alone in its group. Distances within the share `tolerance` tie."""
    space = in_safe_units(space, offsets)[0]
    if space.metric in (EUCLIDEAN, MANHATTAN) and not space.is_sparse and space.values.shape[1] == 1:
        return factors_on_line(space.values.ravel(), offsets, k, tolerance, _ALIKE)
    scores = np.empty(offsets[-1])
    for run in _runs_of_groups(offsets, 1 + current_job().memory_limit // (_BYTES_PER_NEIGHBOR * (k + 1))):
        own = as_space(space.matrix[run[0] : run[-1]], space.metric, space.categorical)
        scores[run[0] : run[-1]] = _factors(own, run - run[0], k, tolerance)
    return scores


def _runs_of_groups(offsets: np.ndarray, rows: int) -> list[np.ndarray]:
    """The offsets of runs of groups that have fewer than so many rows, or else are one group."""
    crossing = np.flatnonzero(np.diff(offsets // rows))
    cuts = np.unique([0, *crossing, *crossing + 1, len(offsets) - 1])
    return [offsets[first : last + 1] for first, last in pairwise(cuts)]


def _factors(space: Space, offsets: np.ndarray, k: int, tolerance: float) -> np.ndarray:
    points = distinct_points(space, offsets)
    search = Search(points.space, points.offsets)
    point_of_row = search.renumber()[points.point_of_row]
    copies = np.bincount(point_of_row).astype(float)
    # One more than k shows whether the k-th is tied.
    nearest = search.nearest(min(k + 1, int(np.diff(points.offsets).max())))
    k_distances = _k_distances(search, nearest, copies, k)
    radii = k_distances * (1 + tolerance)
    neighborhoods = _Neighborhoods(nearest, copies, radii, nearest.distances[:, -1] <= radii)
    reachability = _neighborhood_means(search, neighborhoods, k_distances, at_least_distance=True)
    density = 1 / reachability
    scores = _neighborhood_means(search, neighborhoods, density, at_least_distance=False) / density
    return scores[point_of_row]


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
    copies = neighborhoods.copies
    sums = _Sums(values * (copies - 1), copies - 1, values, copies, at_least_distance)
    parallel_blocks(_add_nearest, len(values), _BLOCK, neighborhoods, sums)
    search.visit_within(neighborhoods.overflowing, neighborhoods.radii, lambda pairs: _add_pairs(pairs, sums))
    return np.divide(sums.totals, sums.sizes, out=np.full(len(values), np.nan), where=sums.sizes > 0)


@borrowing_kernel
def _add_nearest(start: int, stop: int, around: _Neighborhoods, sums: _Sums) -> None:
    for point in range(start, stop):
        if not around.overflowing[point]:
            rows, distances, radius = around.nearest.rows[point], around.nearest.distances[point], around.radii[point]
            total, size, rank = sums.totals[point], sums.sizes[point], 0
            while distances[rank] <= radius:
                term, copies = _term(sums, rows[rank], distances[rank])
                total, size, rank = total + term, size + copies, rank + 1
            sums.totals[point], sums.sizes[point] = total, size


@borrowing_kernel
def _add_pairs(pairs: Pairs, sums: _Sums) -> None:
    for pair in range(len(pairs.rows)):
        term, copies = _term(sums, pairs.rows[pair], pairs.distances[pair])
        sums.totals[pairs.queries[pair]] += term
        sums.sizes[pairs.queries[pair]] += copies


@borrowing_inline
def _term(sums: _Sums, neighbor: int, distance: float) -> tuple[float, float]:
    copies = sums.copies[np.uint32(neighbor)]
    return max(sums.values[np.uint32(neighbor)], distance * sums.at_least_distance) * copies, copies
