"""Single linkage without a distance matrix: a minimum spanning tree, by Borůvka's method on a k-d tree.

After March, Ram and Gray, "Fast Euclidean minimum spanning tree" (2010), with one search for each point.
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.hierarchies.dendrogram import Merges
from duckmine.kernels.hierarchies.nearest_cluster import (
    Partners,
    candidates_of,
    cheapest_partner,
    searches_per_task,
    sum_up_nodes,
)
from duckmine.kernels.hierarchies.product_partners import cheapest_partners, products_are_quicker
from duckmine.kernels.similarity.point_tree import build_tree
from duckmine.kernels.similarity.tree_walk import Walk, new_walk
from duckmine.kernels.space.disjoint_sets import find_leader
from duckmine.runtime.threads import parallel_blocks


class _Edges(NamedTuple):
    """Each point's nearest `partner` in another component, at the squared distance `cost`.

    Where the partner is -1, the cost is a lower bound. `limit[label]` is the cost of some edge from that component.
    """

    partner: np.ndarray
    cost: np.ndarray
    limit: np.ndarray


def single_merges(values: np.ndarray) -> Merges:
    """The merges of the (n, d) `values`, in no order, at squared heights."""
    count, tree = len(values), build_tree(values)
    candidates = candidates_of(tree, values.take(tree.order, axis=0), np.full(count, 0.5))
    edges = _Edges(np.full(count, -1), np.zeros(count), np.full(count, np.inf))
    merges, done = Merges.empty(count - 1), 0
    by_products = products_are_quicker(tree, values)
    while done < count - 1:
        if by_products:
            _find_edges_by_products(candidates, edges)
        else:
            parallel_blocks(
                lambda start, stop: _find_edges(start, stop, candidates, edges, new_walk()),
                count,
                searches_per_task(values),
            )
        done = _join_components(candidates.label, edges, np.full(count, -1), np.arange(count), merges, done)
        sum_up_nodes(candidates)
    return Merges(tree.order[merges.first], tree.order[merges.second], merges.height)


def _find_edges_by_products(candidates: Partners, edges: _Edges) -> None:
    limits = edges.limit[candidates.label[: len(edges.limit)]]
    stale = np.flatnonzero((edges.partner < 0) & (edges.cost <= limits))
    edges.partner[stale], edges.cost[stale] = cheapest_partners(candidates, stale, np.nextafter(limits[stale], np.inf))


@borrowing_kernel
def _find_edges(start: int, stop: int, candidates: Partners, edges: _Edges, walk: Walk) -> None:
    """Threads race on the limits, but any value is that of a real edge, so every shortest edge is always found."""
    partner, cost, limits = edges
    for point in range(start, stop):
        component = candidates.label[point]
        limit = limits[component]
        if partner[point] < 0 and cost[point] <= limit:
            partner[point], cost[point] = cheapest_partner(candidates, point, math.nextafter(limit, np.inf), walk)
            if cost[point] < limits[component] and partner[point] >= 0:
                limits[component] = cost[point]


@borrowing_kernel
def _join_components(
    label: np.ndarray, edges: _Edges, shortest: np.ndarray, leaders: np.ndarray, merges: Merges, done: int
) -> int:
    """Add each component's shortest edge, and keep the others that still lead outside. Returns the merges done."""
    partner, cost, limit = edges
    for point in range(len(partner)):
        rival = shortest[label[point]]
        if partner[point] >= 0 and (rival < 0 or cost[point] < cost[rival]):
            shortest[label[point]] = point
    for component, point in enumerate(shortest):
        limit[component] = np.inf
        if point >= 0:
            a, b = find_leader(leaders, component), find_leader(leaders, label[partner[point]])
            if a != b:
                leaders[max(a, b)] = min(a, b)
                merges.first[done], merges.second[done], merges.height[done] = point, partner[point], cost[point]
                done += 1
    for point in range(len(partner)):
        label[point] = find_leader(leaders, label[point])
    for point in range(len(partner)):
        if partner[point] >= 0 and label[partner[point]] != label[point]:
            limit[label[point]] = min(limit[label[point]], cost[point])
        else:
            partner[point] = -1
    return done
