"""Neighbours of dense points under any metric, from a `PointTree`."""

import numpy as np

from duckmine.kernels.jit import borrowing_kernel
from duckmine.kernels.point_tree import PointTree
from duckmine.kernels.shortlists import Shortlists, loses_ties, offer
from duckmine.kernels.tree_walk import Walk, descend, new_walk, next_node, scan_leaf
from duckmine.kernels.vectors import lowest_bit


class TreeSearch:
    def __init__(self, tree: PointTree, queries: np.ndarray) -> None:
        self.tree, self._queries = tree, queries

    def __call__(self, lists: Shortlists) -> None:
        _search_tree(self.tree, self._queries.take(lists.queries, axis=0), lists, new_walk())


@borrowing_kernel
def _search_tree(tree: PointTree, values: np.ndarray, lists: Shortlists, walk: Walk) -> None:
    """`values` holds the block's queries, one for each shortlist."""
    for slot in range(len(values)):
        query, node, depth, bound = values[slot], tree.roots[lists.groups[slot]], 0, 0.0
        while node >= 0:
            if loses_ties(lists, slot, bound, tree.first_row[node]):
                pass  # which keeps a search among many copies short
            elif node < tree.leaves:
                lanes, start = scan_leaf(tree, node, query, lists.limits[slot], walk), tree.start[node]
                while lanes:
                    lane = lowest_bit(lanes)
                    offer(lists, slot, walk.distances[lane], tree.order[start + lane])
                    lanes &= lanes - 1
            else:
                depth = descend(tree, node, query, walk, depth)
            node, depth, bound = next_node(tree, walk, depth, lists.limits[slot])
