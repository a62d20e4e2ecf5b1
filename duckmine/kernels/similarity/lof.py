"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000), computed once for each distinct point."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.similarity.lof_on_line import factors_on_line
from duckmine.kernels.similarity.neighbors import NeighborSearch, Pairs, require_room, search_in
from duckmine.kernels.similarity.product_search import squared_distance
from duckmine.kernels.similarity.shortlists import NO_ROW, Shortlists
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, GOWER, JACCARD, MANHATTAN, Space, as_space
from duckmine.kernels.space.search_space import distinct_points, in_safe_units
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_blocks

_BLOCK = 4096
# A row number and a distance, and as much again to leave room for the rest.
_BYTES_PER_NEIGHBOR = 24
# Points this near count as copies: the inverse of a smaller distance might overflow, and under the cosine metric
# it is only the rounding of parallel rows.
_ALIKE, _ALIKE_IN_DIRECTION = 2.0**-500, 2.0**-96
# Beside a reference of equal rows, any other row would be infinitely strange.
_STRANGEST = 1e12


class _Neighborhoods(NamedTuple):
    """A point's neighbourhood is its own copies and all others within its k-distance times `slack`.

    `others` lists them, nearest first and then -1. Their `distances` take twice the room, so dense Euclidean points
    have none, and are measured again. An `overflowing` point lists no others. They are found anew in each pass, since
    ties can make them as many as all pairs.
    """

    copies: np.ndarray
    k_distances: np.ndarray
    slack: float
    others: np.ndarray
    distances: np.ndarray
    overflowing: np.ndarray


class _Sums(NamedTuple):
    """`totals` of `values` over the neighbourhoods so far, and their `sizes` in rows."""

    totals: np.ndarray
    sizes: np.ndarray
    values: np.ndarray
    are_reach_dists: bool


def local_outlier_factors(space: Space, offsets: np.ndarray, k: int, tolerance: float) -> np.ndarray:
    """A score for each row; NaN for one alone in its group. Distances within the share `tolerance` tie."""
    if space.metric in (EUCLIDEAN, MANHATTAN) and not space.is_sparse and space.values.shape[1] == 1:
        return factors_on_line(in_safe_units(space, offsets)[0].values.ravel(), offsets, k, tolerance, _ALIKE)
    scores = np.empty(offsets[-1])
    for run in _runs_of_groups(offsets, 1 + current_job().memory_limit // (_BYTES_PER_NEIGHBOR * (k + 1))):
        own = as_space(space.matrix[run[0] : run[-1]], space.metric, space.categorical)
        points = distinct_points(in_safe_units(own, run - run[0])[0], run - run[0])
        search = NeighborSearch(points.space, points.offsets)
        point_of_row = search.renumber()[points.point_of_row]
        copies, ks = np.bincount(point_of_row).astype(float), np.full(len(run) - 1, k)
        around = _neighborhoods(search, copies, ks, int(np.diff(points.offsets).max()), tolerance)
        scores[run[0] : run[-1]] = _factors(search, around)[point_of_row]
    return scores


def novelty_factors(space: Space, offsets: np.ndarray, k: int, tolerance: float) -> np.ndarray:
    """The scores of the new rows, which are as in `search_in`. Their neighbours are only the known rows."""
    groups = len(offsets) // 2
    known_rows, known_sizes = offsets[groups], np.diff(offsets[: groups + 1])
    points = distinct_points(in_safe_units(space, offsets[[0, -1]])[0], offsets)
    search = search_in(points.space, points.offsets, has_new_rows=True)
    point_of_row = search.renumber()[points.point_of_row]
    copies = np.bincount(point_of_row).astype(float)
    copies[points.offsets[groups] :] = 1
    ks, largest = np.clip(known_sizes - 1, 1, k), int(np.diff(points.offsets[: groups + 1]).max())
    scores = _factors(search, _neighborhoods(search, copies, ks, largest, tolerance))
    return np.minimum(scores[point_of_row[known_rows:]], _STRANGEST)


def _runs_of_groups(offsets: np.ndarray, rows: int) -> list[np.ndarray]:
    """The offsets of runs of groups that have fewer than so many rows, or else are one group."""
    crossing = np.flatnonzero(np.diff(offsets // rows))
    cuts = np.unique([0, *crossing, *crossing + 1, len(offsets) - 1])
    return [offsets[first : last + 1] for first, last in pairwise(cuts)]


def _neighborhoods(
    search: NeighborSearch, copies: np.ndarray, ks: np.ndarray, largest: int, tolerance: float
) -> _Neighborhoods:
    """`ks` has the k of each group, and `largest` is the most points that one has."""
    points, listed = len(copies), min(int(ks.max()), largest - 1)
    alike = _ALIKE_IN_DIRECTION if search.metric == COSINE else _ALIKE
    kept = search.metric != EUCLIDEAN or search.space.is_sparse
    require_room(points, listed, 4 + 8 * kept)
    tables = np.empty((points, listed), np.int32), np.empty((points, listed * kept))
    around = _Neighborhoods(copies, np.empty(points), 1 + tolerance, *tables, np.empty(points, bool))
    # One more shows whether the last is tied.
    search.visit_nearest(listed + 1, lambda lists: _note_nearest(lists, ks, alike, around))

    def note_nearest_different(lists: Shortlists) -> None:
        around.k_distances[lists.queries] = np.where(lists.rows[:, 0] == NO_ROW, alike, lists.distances[:, 0])

    # Missing values can put any number of distinct points at distance 0.
    if (unknown := around.overflowing & (around.k_distances == alike)).any():
        search.visit_nearest(1, note_nearest_different, search.order[unknown[search.order]], beyond=alike)
    return around


@borrowing_kernel
def _note_nearest(lists: Shortlists, ks: np.ndarray, alike: float, around: _Neighborhoods) -> None:
    """The k-distance is to the k-th or else the last neighbour, but no less than to the nearest different point."""
    for slot, point in enumerate(lists.queries):
        rows, distances, others = lists.rows[slot], lists.distances[slot], around.others[point]
        k, found, k_distance = ks[lists.groups[slot]], around.copies[point] - 1, alike
        for rank in range(lists.k):
            if rows[rank] == NO_ROW or (found >= k and k_distance > alike):
                break
            found, k_distance = found + around.copies[np.uint32(rows[rank])], distances[rank]
        around.k_distances[point] = k_distance = max(k_distance, alike)
        around.overflowing[point] = overflowing = distances[len(others)] <= k_distance * around.slack
        radius = -1.0 if overflowing else k_distance * around.slack
        for rank in range(len(others)):
            others[rank] = rows[rank] if distances[rank] <= radius else -1
        for rank in range(around.distances.shape[1]):
            around.distances[point, rank] = distances[rank]


def _factors(search: NeighborSearch, around: _Neighborhoods) -> np.ndarray:
    """The mean density of a point's neighbours, over its own."""
    density = _local_reachability_density(search, around)
    of_neighbors = _neighborhood_means(search, around, density, are_reach_dists=False)
    with np.errstate(over="ignore"):
        return np.divide(of_neighbors, density, out=of_neighbors)


def _local_reachability_density(search: NeighborSearch, around: _Neighborhoods) -> np.ndarray:
    """The inverse of the mean reach-dist(p, o) over p's neighbours o, which is max(k-distance(o), d(p, o))."""
    mean_reach_dist = _neighborhood_means(search, around, around.k_distances, are_reach_dists=True)
    return np.reciprocal(mean_reach_dist, out=mean_reach_dist)


def _neighborhood_means(
    search: NeighborSearch, around: _Neighborhoods, values: np.ndarray, are_reach_dists: bool
) -> np.ndarray:
    """The mean of `values` over each neighbourhood, or NaN.

    If they `are_reach_dists`, each is first raised to the distance from the point to that neighbour.
    """
    sums = _Sums(np.empty(len(values)), np.empty(len(values)), values, are_reach_dists)
    parallel_blocks(_add_listed, len(values), _BLOCK, search.space.values, around, sums)
    if around.overflowing.any():
        radii = around.k_distances * around.slack
        whole = _reach_whole_group(search.space, around.overflowing & (radii >= 1))
        search.visit_within(around.overflowing & ~whole, radii, lambda pairs: _add_pairs(pairs, around.copies, sums))
        if whole.any():
            _add_whole_groups(search, whole, around.copies, sums)
    with np.errstate(invalid="ignore"):
        return np.divide(sums.totals, sums.sizes, out=sums.totals)


def _reach_whole_group(space: Space, reaches_one: np.ndarray) -> np.ndarray:
    """No mean over the columns is above 1, except Gower's for a new row outside the range of the known ones."""
    whole = reaches_one & (space.metric >= JACCARD)
    if space.metric == GOWER:
        numbers = space.values[whole][:, ~space.categorical]
        whole[whole] = ~((numbers < 0) | (numbers > 1)).any(axis=1)
    return whole


def _add_whole_groups(search: NeighborSearch, whole: np.ndarray, copies: np.ndarray, sums: _Sums) -> None:
    """A point that has nothing in common with most others is tied with them all, at 1.

    To spare listing them, add its whole group as if at that distance, and then correct for the few that are nearer.
    """
    known = copies * (np.arange(len(copies)) < search.known)
    at_one = np.maximum(sums.values, 1.0) if sums.are_reach_dists else sums.values
    for sums_so_far, terms in ((sums.totals, np.where(known > 0, at_one, 0) * known), (sums.sizes, known)):
        sums_so_far[whole] += (np.bincount(search.groups, terms)[search.groups] - terms)[whole]

    def correct(pairs: Pairs) -> None:
        reachability = np.maximum(sums.values[pairs.rows], pairs.distances)
        np.add.at(sums.totals, pairs.queries, (reachability - at_one[pairs.rows]) * copies[pairs.rows])

    if sums.are_reach_dists:
        search.visit_within(whole, np.full(len(whole), np.nextafter(1, 0)), correct)


@borrowing_kernel
def _add_listed(start: int, stop: int, points: np.ndarray, around: _Neighborhoods, sums: _Sums) -> None:
    for point in range(start, stop):
        size = around.copies[point] - 1
        total = sums.values[point] * size
        for rank, other in enumerate(around.others[point]):
            if other < 0:
                break
            value, copies = sums.values[np.uint32(other)], around.copies[np.uint32(other)]
            if sums.are_reach_dists and around.distances.size:
                value = max(value, around.distances[point, rank])
            elif sums.are_reach_dists:
                # As an int64 the row reuses the one compiled version of `squared_distance`.
                row: Any = np.int64(other)
                value = max(value, math.sqrt(squared_distance(points, point, row)))
            total, size = total + value * copies, size + copies
        sums.totals[point], sums.sizes[point] = total, size


@borrowing_kernel
def _add_pairs(pairs: Pairs, copies: np.ndarray, sums: _Sums) -> None:
    for pair in range(len(pairs.rows)):
        point, other = pairs.queries[pair], pairs.rows[pair]
        sums.totals[point] += max(sums.values[other], pairs.distances[pair] * sums.are_reach_dists) * copies[other]
        sums.sizes[point] += copies[other]
