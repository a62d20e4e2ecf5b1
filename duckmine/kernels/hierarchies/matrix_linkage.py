"""Agglomeration on a distance matrix, for every linkage and metric.

The generic algorithm of Müllner, "Modern hierarchical, agglomerative clustering algorithms" (2011): each row of
the upper triangle keeps a lower bound on its least entry, and is scanned again only when its bound is the lowest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lanes_at_most, lanes_below, least, load, lowest_bit, minimum, splat
from duckmine.kernels.hierarchies.dendrogram import Merges
from duckmine.kernels.hierarchies.distance_matrix import (
    WeightedPoints,
    fill_rows,
    for_groups,
    for_row_blocks,
    pair_cost,
    row_start,
)
from duckmine.kernels.hierarchies.pairwise_median import cross_median
from duckmine.kernels.similarity.tree_walk import Walk, new_walk
from duckmine.runtime.job import checkpoint, require_memory

LINKAGES = ("single", "complete", "average", "mcquitty", "pairwise_median", "ward_d", "ward", "centroid", "wpgmc")
# From WARD on, the matrix holds squared distances.
SINGLE, COMPLETE, AVERAGE, MCQUITTY, PAIRWISE_MEDIAN, WARD_D, WARD, CENTROID, WPGMC = range(9)

_LANES = 8
_WORK_BETWEEN_CHECKPOINTS = 2**24


class _MatrixClusters(NamedTuple):
    """Working space for one group at a time. A cluster goes by its lowest point, counted from the group's first.

    `live` lists the clusters in order; `size`, `to_a` and `to_b` follow that list. `absorbed` is 0 for them and
    infinite elsewhere, so adding it to a row hides the columns that are gone.
    `next_member` and `cross_pairs` serve the pairwise median.
    """

    linkage: int
    matrix: np.ndarray
    bound: np.ndarray
    absorbed: np.ndarray
    size: np.ndarray
    to_a: np.ndarray
    to_b: np.ndarray
    live: np.ndarray
    next_member: np.ndarray
    cross_pairs: np.ndarray


def link_by_matrix(pairs: WeightedPoints, starts: np.ndarray, sizes: np.ndarray, linkage: str, merges: Merges) -> None:
    """Fill in the `merges` of each group of `sizes[g]` points from `starts[g]`."""
    code, largest = LINKAGES.index(linkage), int(sizes.max())
    require_memory(
        largest**2 * (8 if code == PAIRWISE_MEDIAN else 4),
        f"the distances among {largest:,} distinct rows",
        "use linkage 'ward' or 'single' with metric 'euclidean' on columns of numbers, or fewer rows",
    )

    def small(groups: np.ndarray) -> None:
        _link_small_groups(
            pairs, starts[groups], sizes[groups], _room_for(code, sizes[groups].max()), new_walk(), merges
        )

    def large(group: int) -> None:
        base, count, done = starts[group], int(sizes[group]), 0
        clusters = _room_for(code, count)
        for_row_blocks(_begin_rows, pairs, base, count, clusters)
        while done < count - 1:
            checkpoint(done, count)
            done = _merge_some(done, pairs, base, count, clusters, merges)

    for_groups(pairs, sizes, small, large, passes=4 * pair_cost(pairs) if code == PAIRWISE_MEDIAN else 1)


def _room_for(linkage: int, count: int) -> _MatrixClusters:
    matrix = np.empty(count * (count - 1) // 2 + _LANES)
    bound, absorbed, size, to_a, to_b = np.empty((5, count + _LANES))
    live, next_member = np.empty((2, count), np.int64)
    cross_pairs = np.empty((2, count**2 // 4 + _LANES if linkage == PAIRWISE_MEDIAN else 0))
    return _MatrixClusters(linkage, matrix, bound, absorbed, size, to_a, to_b, live, next_member, cross_pairs)


@borrowing_kernel
def _link_small_groups(
    pairs: WeightedPoints, starts: np.ndarray, sizes: np.ndarray, clusters: _MatrixClusters, walk: Walk, merges: Merges
) -> None:
    for group in range(len(starts)):
        done: Any = np.int64(0)  # a plain 0 would compile the callees a second time
        _begin_rows(done, sizes[group], pairs, starts[group], sizes[group], clusters, walk)
        while done < sizes[group] - 1:
            done = _merge_some(done, pairs, starts[group], sizes[group], clusters, merges)


@borrowing_kernel
def _begin_rows(
    start: int, stop: int, pairs: WeightedPoints, base: int, count: int, clusters: _MatrixClusters, walk: Walk
) -> None:
    """Make each of these points a cluster of its copies, and fill its row of the matrix."""
    fill_rows(start, stop, pairs, base, count, clusters.matrix, walk)
    for row in range(start, stop):
        clusters.size[row] = own = pairs.weights[base + row]
        clusters.live[row] = clusters.next_member[row] = row
        clusters.bound[row], clusters.absorbed[row] = -1.0, 0.0
        entries, others = clusters.matrix[row_start(row, count) + row + 1 :], pairs.weights[base + row + 1 :]
        if clusters.linkage >= WARD:
            for at in range(count - row - 1):
                entries[at] *= entries[at]
        if clusters.linkage in (WARD, WARD_D):
            for at in range(count - row - 1):
                entries[at] *= 2 * own * others[at] / (own + others[at])
    for padding in range(count, count + _LANES):
        clusters.absorbed[padding] = np.inf


@borrowing_inline
def _first_least(values: np.ndarray, offset: int, start: int, stop: int, absorbed: np.ndarray) -> tuple[int, float]:
    """Among the live clusters `start:stop`, the first with the least `values[offset + cluster]`, and that value."""
    found, best = start, np.inf
    for at in range(start, stop, _LANES):
        lanes = load(values, offset + at) + load(absorbed, at)
        if lanes_below(lanes, splat(best)):
            best = least(minimum(lanes, splat(best)))  # which drops any NaN past the end of `values`
            found = at + lowest_bit(lanes_at_most(lanes, splat(best)))
    return found, best


@borrowing_inline
def _lance_williams(linkage: int, to_a: float, to_b: float, between: float, a: float, b: float, other: float) -> float:
    """The distance from a cluster of size `other` to the union of two of sizes `a` and `b`.

    Written as corrections to `to_a`, so that equal distances stay exactly equal.
    """
    if linkage in (SINGLE, PAIRWISE_MEDIAN):
        return min(to_a, to_b)
    if linkage == COMPLETE:
        return max(to_a, to_b)
    if linkage in (WARD, WARD_D):
        return to_a + ((to_b - to_a) * (b + other) + (to_a - between) * other) / (a + b + other)
    share = b / (a + b) if linkage in (AVERAGE, CENTROID) else 0.5
    mean = to_a + (to_b - to_a) * share
    return mean - share * (1 - share) * between if linkage >= CENTROID else mean


@borrowing_inline
def _gather(clusters: _MatrixClusters, count: int, remaining: int, own: int, out: np.ndarray) -> int:
    """A cluster's distances to the `remaining` live ones. Returns its own position among them."""
    matrix, live, position = clusters.matrix, clusters.live, 0
    while live[position] < own:
        out[position] = matrix[np.uint64(row_start(live[position], count) + own)]
        position += 1
    row = row_start(own, count)
    for at in range(np.uint64(position + 1), np.uint64(remaining)):
        out[at] = matrix[np.uint64(row + live[at])]
    out[position] = 0.0
    return position


@borrowing_inline
def _smallest_partner(distances: np.ndarray, size: np.ndarray, remaining: int, own: int, partner: int) -> int:
    """The position of the smallest cluster that is as near to `own` as `partner` is."""
    height = distances[partner]
    for start in range(0, remaining if size[partner] > 1 else 0, _LANES):
        tied = lanes_at_most(load(distances, start), splat(height))
        if tied & lanes_below(load(size, start), splat(size[partner])):
            for at in range(start, min(start + _LANES, remaining)):
                if distances[at] == height and size[at] < size[partner] and at != own:
                    partner = at
    return partner


@borrowing_inline
def _settle_ties(clusters: _MatrixClusters, count: int, remaining: int, a: int, b: int) -> tuple[int, int]:
    """Goes from one closest pair to one in which neither has a smaller partner that is as near.

    Returns its positions in order, with `to_a` and `to_b` filled. The pairwise median has only bounds to compare.
    """
    to_a, to_b, size, live = clusters.to_a, clusters.to_b, clusters.size, clusters.live
    while True:
        at_a, at_b = _gather(clusters, count, remaining, a, to_a), _gather(clusters, count, remaining, b, to_b)
        if clusters.linkage == PAIRWISE_MEDIAN:
            return at_a, at_b
        second = _smallest_partner(to_a, size, remaining, at_a, at_b)
        first = _smallest_partner(to_b, size, remaining, at_b, at_a) if second == at_b else at_a
        if first == at_a and second == at_b:
            return at_a, at_b
        a, b = live[min(first, second)], live[max(first, second)]


@borrowing_inline
def _absorb(clusters: _MatrixClusters, count: int, remaining: int, at_a: int, at_b: int, between: float) -> None:
    """Merge the cluster at position `at_b` into that at the lower `at_a`, of `remaining` clusters.

    Every entry of a column misses the cache. In short loops the processor waits for many of them at once.
    """
    linkage, matrix, bound, absorbed, size, to_a, to_b, live, next_member, _ = clusters
    a, b, size_a, size_b = live[at_a], live[at_b], size[at_a], size[at_b]
    for at in range(remaining):
        to_a[at] = _lance_williams(linkage, to_a[at], to_b[at], between, size_a, size_b, size[at])
    for at in range(at_a):
        matrix[np.uint64(row_start(live[at], count) + a)] = to_a[at]
    for at in range(at_a):
        bound[np.uint64(live[at])] = min(bound[np.uint64(live[at])], to_a[at])
    for at in range(np.uint64(at_a + 1), np.uint64(remaining)):
        matrix[np.uint64(row_start(a, count) + live[at])] = to_a[at]
    for at in range(np.uint64(at_b), np.uint64(remaining - 1)):
        live[at], size[at] = live[at + np.uint64(1)], size[at + np.uint64(1)]
    size[at_a], bound[a], absorbed[b] = size_a + size_b, -1.0, np.inf
    next_member[a], next_member[b] = next_member[b], next_member[a]


@borrowing_kernel
def _merge_some(
    done: int, pairs: WeightedPoints, base: int, count: int, clusters: _MatrixClusters, merges: Merges
) -> int:
    """Go on from `done` merges for a moment, and return how many are done then."""
    linkage, matrix, bound, absorbed = clusters.linkage, clusters.matrix, clusters.bound, clusters.absorbed
    work = 0.0
    while done < count - 1 and work < _WORK_BETWEEN_CHECKPOINTS:
        work += count
        a, lowest = _first_least(bound, 0, 0, count, absorbed)
        b, height = _first_least(matrix, row_start(a, count), a + 1, count, absorbed)
        if linkage == PAIRWISE_MEDIAN and height <= lowest:
            # A union's median is no less than the lesser of its parts'. That bound stands in until it is the lowest.
            median, measured = cross_median(pairs, base, clusters.next_member, a, b, clusters.cross_pairs)
            matrix[row_start(a, count) + b], work = median, work + 8 * measured
            if median > height:
                continue
        bound[a] = height
        if height <= lowest:
            at_a, at_b = _settle_ties(clusters, count, count - done, a, b)
            merges.first[base + done] = base + clusters.live[at_a]
            merges.second[base + done] = base + clusters.live[at_b]
            merges.height[base + done] = math.sqrt(height) if linkage >= WARD else height
            _absorb(clusters, count, count - done, at_a, at_b, height)
            done += 1
    return done
