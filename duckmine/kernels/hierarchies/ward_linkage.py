"""Ward's method without a distance matrix, on a k-d tree of the clusters' centres.

A merge never brings the union closer to a third cluster than both parts were. So all pairs of reciprocal nearest
neighbours can merge in one round, and a neighbour stays the nearest until it merges itself.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.hierarchies.dendrogram import Merges
from duckmine.kernels.hierarchies.nearest_cluster import Partners, candidates_of, cheapest_partner, searches_per_task
from duckmine.kernels.hierarchies.product_partners import cheapest_partners, products_are_quicker
from duckmine.kernels.similarity.point_tree import LEAF_SIZE, PointTree, build_tree
from duckmine.kernels.similarity.tree_walk import Walk, new_walk
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_blocks


class _WardClusters(NamedTuple):
    """Each cluster's `size` (0 once absorbed), one `member`, and the squared `height` at which it formed.

    Its nearest `partner`, at the squared distance `cost`, holds while that has the size `partner_size`. After that,
    the cost is still a lower bound.
    """

    size: np.ndarray
    member: np.ndarray
    height: np.ndarray
    partner: np.ndarray
    partner_size: np.ndarray
    cost: np.ndarray


def ward_merges(values: np.ndarray, weights: np.ndarray) -> Merges:
    """The merges of the (n, d) `values` with `weights` copies, each after those below it, at squared heights."""
    count, centers = len(values), _near_origin(values)
    clusters = _WardClusters(
        weights, np.arange(count), np.zeros(count), np.arange(count), np.full(count, -1.0), np.zeros(count)
    )
    merges, done = Merges.empty(count - 1), 0
    while done < count - 1:
        live = np.flatnonzero(clusters.size)
        centers = centers.take(live, axis=0)
        tree = build_tree(centers)
        if done == 0:
            by_products = products_are_quicker(tree, centers)
        centers, clusters = centers.take(tree.order, axis=0), _reordered(clusters, live[tree.order])
        done = _merge_round(candidates_of(tree, centers, 0.5 / clusters.size), clusters, merges, done, by_products)
    return merges


def _near_origin(values: np.ndarray) -> np.ndarray:
    """Shift the columns that lie far from 0, such as timestamps, so that means keep their digits. This is exact."""
    lowest, highest = np.array([(column.min(), column.max()) for column in values.T]).T
    return values - np.where(highest - lowest <= np.minimum(abs(lowest), abs(highest)), lowest, 0)


def _reordered(clusters: _WardClusters, kept: np.ndarray) -> _WardClusters:
    position = np.zeros(len(clusters.size), np.int64)
    position[kept] = np.arange(len(kept))
    size, member, height, partner, partner_size, cost = (field[kept] for field in clusters)
    partner_size[clusters.size[partner] == 0] = -1
    return _WardClusters(size, member, height, position[partner], partner_size, cost)


def _merge_round(candidates: Partners, clusters: _WardClusters, merges: Merges, done: int, by_products: bool) -> int:
    """Where few pairs are reciprocal, as when gaps widen steadily, a nearest-neighbour chain fills up the round."""
    count, searches = len(clusters.size), searches_per_task(candidates.centers)
    goal = done + min(count - 1, 64 + count // 32)
    # The dearer half would mostly lose their partners again before they merge, so their searches can wait.
    ceiling = np.partition(clusters.cost, count // 2)[count // 2]
    if by_products:
        _find_partners_by_products(ceiling, candidates, clusters)
    else:
        parallel_blocks(
            lambda start, stop: _find_partners(start, stop, ceiling, candidates, clusters, new_walk()), count, searches
        )
    done = _merge_reciprocal(candidates, clusters, merges, done)
    if done >= goal:
        return done
    _move_merged(candidates, clusters)
    chain, depth = np.empty(count, np.int64), 0
    chain[0] = np.argmax(clusters.size > 0)
    while done < goal:
        checkpoint(done, len(merges.height))
        done, depth = _follow_chain(candidates, clusters, merges, done, chain, depth, searches, new_walk())
    return done


def _find_partners_by_products(ceiling: float, candidates: Partners, clusters: _WardClusters) -> None:
    size, _, _, partner, partner_size, cost = clusters
    stale = np.flatnonzero((size[partner] != partner_size) & (cost <= ceiling))
    partner[stale], cost[stale] = cheapest_partners(candidates, stale, np.full(len(stale), np.inf))
    partner_size[stale] = size[partner[stale]]


@borrowing_kernel
def _find_partners(
    start: int, stop: int, ceiling: float, candidates: Partners, clusters: _WardClusters, walk: Walk
) -> None:
    size, _, _, partner, partner_size, cost = clusters
    for cluster in range(start, stop):
        if size[partner[cluster]] != partner_size[cluster] and cost[cluster] <= ceiling:
            partner[cluster], cost[cluster] = cheapest_partner(candidates, cluster, np.inf, walk)
            partner_size[cluster] = size[partner[cluster]]


@borrowing_kernel
def _merge_reciprocal(candidates: Partners, clusters: _WardClusters, merges: Merges, done: int) -> int:
    """A partner that has nothing cheaper is reciprocal, even if it named another of the same cost."""
    size, _, _, partner, partner_size, cost = clusters
    for a in range(len(size)):
        if size[partner[a]] == partner_size[a] and cost[partner[a]] >= cost[a]:
            _absorb(candidates, clusters, a, partner[a], merges, done)
            done += 1
    return done


@borrowing_kernel
def _follow_chain(
    candidates: Partners,
    clusters: _WardClusters,
    merges: Merges,
    done: int,
    chain: np.ndarray,
    depth: int,
    steps: int,
    walk: Walk,
) -> tuple[int, int]:
    """Go on from `chain[depth]`, from partner to partner until two are reciprocal. Returns `done` and `depth`."""
    for _ in range(steps):
        a = chain[depth]
        if done == len(merges.height):
            break
        if clusters.size[a] == 0:
            chain[depth], depth = clusters.partner[a], max(depth - 1, 0)
            continue
        _find_partners(a, a + 1, np.inf, candidates, clusters, walk)
        b = clusters.partner[a]
        _find_partners(b, b + 1, np.inf, candidates, clusters, walk)
        if clusters.cost[b] >= clusters.cost[a]:
            _absorb(candidates, clusters, a, b, merges, done)
            _move_point(candidates.tree, a, candidates.centers[a])
            done, depth = done + 1, max(depth - 1, 0)
        else:
            depth = min(depth + 1, len(chain) - 1)
            chain[depth] = b
    return done, depth


@borrowing_inline
def _absorb(candidates: Partners, clusters: _WardClusters, a: int, b: int, merges: Merges, done: int) -> None:
    """Merge b into a. Its `partner` then says where b went."""
    size, member, height, partner, partner_size, cost = clusters
    # Rounding must not put a merge below those that it contains.
    height[a] = max(cost[a], max(height[a], height[b]))
    merges.first[done], merges.second[done], merges.height[done] = member[a], member[b], height[a]
    center, share = candidates.centers[a], size[b] / (size[a] + size[b])
    for column in range(len(center)):
        center[column] += (candidates.centers[b, column] - center[column]) * share
    size[a], size[b], partner[b] = size[a] + size[b], 0, a
    partner_size[a] = partner_size[b] = -1
    candidates.lightness[a], candidates.lightness[b] = 0.5 / size[a], np.nan


@borrowing_kernel
def _move_merged(candidates: Partners, clusters: _WardClusters) -> None:
    for cluster in range(len(clusters.size)):
        if clusters.partner_size[cluster] < 0:
            _move_point(candidates.tree, cluster, candidates.centers[cluster])


@borrowing_kernel
def _move_point(tree: PointTree, position: int, center: np.ndarray) -> None:
    """Give a point new coordinates, and stretch the boxes above it to fit."""
    node = position // LEAF_SIZE
    start, size = tree.start[node], tree.stop[node] - tree.start[node]
    for column in range(len(center)):
        tree.points[start * len(center) + column * size + position - start] = center[column]
    while tree.parent[node] >= 0:
        parent = tree.parent[node]
        boxes, child = tree.boxes[parent - tree.leaves], node - tree.first_child[parent]
        for column in range(len(center)):
            boxes[column, 0, child] = min(boxes[column, 0, child], center[column])
            boxes[column, 1, child] = max(boxes[column, 1, child], center[column])
        node = parent
