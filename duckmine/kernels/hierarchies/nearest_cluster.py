"""The search that Ward and single linkage share: each point's cheapest partner outside its own cluster."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import (
    lanes_at_most,
    lanes_below,
    least,
    load,
    lowest_bit,
    minimum,
    splat,
    where_below,
)
from duckmine.kernels.similarity.point_tree import LEAF_SIZE, PointTree
from duckmine.kernels.similarity.tree_walk import Walk, descend, next_node, scan_leaf


class Partners(NamedTuple):
    """Points in tree order. Two of different `label` cost their squared distance over the sum of their `lightness`.

    A point whose lightness is NaN is never found. A node has the greatest lightness of its points, and their label
    if they share one, else -1.
    """

    tree: PointTree
    centers: np.ndarray
    label: np.ndarray
    lightness: np.ndarray
    node_label: np.ndarray
    node_lightness: np.ndarray


def candidates_of(tree: PointTree, centers: np.ndarray, lightness: np.ndarray) -> Partners:
    """Each point with its position as its label. `centers` and `lightness` are in tree order."""
    padded, nodes = np.concatenate([lightness, np.full(LEAF_SIZE, np.nan)]), len(tree.start)
    candidates = Partners(tree, centers, np.arange(len(padded)), padded, np.empty(nodes, np.int64), np.empty(nodes))
    sum_up_nodes(candidates)
    return candidates


def searches_per_task(centers: np.ndarray) -> int:
    """With many columns the tree prunes little, and a search reads every point."""
    most = 4096 if centers.shape[1] <= 8 else 2**28 // centers.size
    return max(8, min(most, max(256, len(centers) // 16)))


@borrowing_kernel
def sum_up_nodes(candidates: Partners) -> None:
    tree, _, label, lightness, node_label, node_lightness = candidates
    for node in range(len(tree.start)):
        if node < tree.leaves:
            start, stop, labels, values = tree.start[node], tree.stop[node], label, lightness
        else:
            start, stop, labels, values = tree.first_child[node], tree.last_child[node] + 1, node_label, node_lightness
        shared, lightest = labels[start], 0.0
        for at in range(start, stop):
            shared, lightest = shared if labels[at] == shared else -1, max(lightest, values[at])
        node_label[node], node_lightness[node] = shared, lightest


@borrowing_inline
def cheapest_partner(candidates: Partners, point: int, cost: float, walk: Walk) -> tuple[int, float]:
    """The partner and its cost, or -1 and `cost` if none costs less. Which of equals wins does not depend on `cost`."""
    tree, centers, label, lightness, node_label, node_lightness = candidates
    query, own, own_label, never = centers[point], lightness[point], splat(label[point]), splat(np.inf)
    partner, node, depth, bound = -1, tree.roots[0], 0, 0.0
    widest = own + node_lightness[node]
    while node >= 0:
        limit = cost * (own + node_lightness[node])
        is_too_far = bound >= limit
        is_own_cluster = node_label[node] == label[point]
        is_pruned = is_too_far or is_own_cluster
        if not is_pruned and node >= tree.leaves:
            depth = descend(tree, node, query, walk, depth)
        elif not is_pruned and scan_leaf(tree, node, query, limit, walk):
            for lane in range(0, LEAF_SIZE, 8):
                at = tree.start[node] + lane
                costs, labels = load(walk.distances, lane) / (splat(own) + load(lightness, at)), load(label, at)
                costs = where_below(labels, own_label, costs, where_below(own_label, labels, costs, never))
                if lanes_below(costs, splat(cost)):
                    cost = least(minimum(costs, never))  # which makes NaN lanes infinite
                    partner = at + lowest_bit(lanes_at_most(costs, splat(cost)))
        node, depth, bound = next_node(tree, walk, depth, cost * widest)
    return partner, cost
