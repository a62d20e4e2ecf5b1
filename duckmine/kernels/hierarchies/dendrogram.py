"""Merge trees over rows, and what is read from them: clusters and outlier scores."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.hierarchies.ordered_points import OrderedPoints
from duckmine.kernels.space.disjoint_sets import find_leader


class Merges(NamedTuple):
    """Each merge names any one point from each of its sides.

    A group's merges are in order from the index of its first point, which leaves its last index unused.
    """

    first: np.ndarray
    second: np.ndarray
    height: np.ndarray

    @staticmethod
    def empty(count: int) -> "Merges":
        return Merges(np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count))


class Dendrogram(NamedTuple):
    """The trees of all groups. Of n rows in all, node i < n is the leaf of `rows[i]`.

    Group g has the leaves `offsets[g] : offsets[g + 1]`. Its merges are in order from node `n + offsets[g]`, which
    leaves the node `n + offsets[g + 1] - 1` unused, with size 0. A root's parent is -1.
    """

    rows: np.ndarray
    offsets: np.ndarray
    parent: np.ndarray
    size: np.ndarray
    height: np.ndarray


def dendrogram_of(points: OrderedPoints, merges: Merges) -> Dendrogram:
    """The copies of each point merge first, one by one at height 0; then come the `merges` of the points."""
    nodes = 2 * len(points.rows)
    offsets = points.starts[points.offsets]
    tree = Dendrogram(points.rows, offsets, np.full(nodes, -1), np.zeros(nodes, np.int64), np.zeros(nodes))
    tree.size[: len(points.rows)] = 1
    leaders, tops = np.arange(len(merges.height)), points.starts[:-1].copy()
    _assemble(tree, points.starts, points.offsets, merges, leaders, tops)
    heights = tree.height[len(points.rows) :]
    np.ldexp(heights, np.repeat(-points.exponents.astype(np.int32), np.diff(offsets)), out=heights)
    return tree


@borrowing_inline
def _join(tree: Dendrogram, first: int, second: int, node: int) -> None:
    tree.parent[first] = tree.parent[second] = node
    tree.size[node] = tree.size[first] + tree.size[second]


@borrowing_kernel
def _assemble(
    tree: Dendrogram, starts: np.ndarray, offsets: np.ndarray, merges: Merges, leaders: np.ndarray, tops: np.ndarray
) -> None:
    """`tops` holds the highest node so far over each leading point."""
    for group in range(len(offsets) - 1):
        node = len(tree.rows) + tree.offsets[group]
        for point in range(offsets[group], offsets[group + 1]):
            for leaf in range(starts[point] + 1, starts[point + 1]):
                _join(tree, tops[point], leaf, node)
                tops[point], node = node, node + 1
        for merge in range(offsets[group], offsets[group + 1] - 1):
            a, b = find_leader(leaders, merges.first[merge]), find_leader(leaders, merges.second[merge])
            _join(tree, tops[a], tops[b], node)
            tree.height[node] = merges.height[merge]
            leaders[max(a, b)], tops[min(a, b)], node = min(a, b), node, node + 1


def cut(tree: Dendrogram, k: int, height: float) -> np.ndarray:
    """Each row's cluster, from 1 and largest first, when merging stops at `k` clusters or before passing `height`."""
    cluster_of_node, tops = np.zeros(len(tree.parent), np.int64), np.empty(len(tree.rows), np.int64)
    counts = np.empty(len(tree.offsets) - 1, np.int64)
    _cut(tree, k, height, cluster_of_node, tops, counts)
    groups = np.repeat(np.arange(len(counts)), counts)
    numbers = np.empty(len(groups), np.int32)
    numbers[np.lexsort((-tree.size[tops[: len(groups)]], groups))] = (
        1 + np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
    )
    return _by_row(tree, numbers[cluster_of_node[: len(tree.rows)]])


@borrowing_kernel
def _cut(
    tree: Dendrogram, k: int, height: float, cluster_of_node: np.ndarray, tops: np.ndarray, counts: np.ndarray
) -> None:
    """List the top node of every cluster, point the nodes below to it, and count each group's clusters."""
    leaves, found = len(tree.rows), 0
    for group in range(len(counts)):
        start, stop = tree.offsets[group], tree.offsets[group + 1]
        merged = 0
        while stop - start - merged > k and tree.height[leaves + start + merged] <= height:
            merged += 1
        counts[group] = stop - start - merged
        for first, end in ((leaves + start, leaves + start + merged), (start, stop)):
            for node in range(end - 1, first - 1, -1):
                if 0 <= tree.parent[node] < leaves + start + merged:
                    cluster_of_node[node] = cluster_of_node[tree.parent[node]]
                else:
                    cluster_of_node[node], tops[found] = found, node
                    found += 1


def size_differences(tree: Dendrogram) -> np.ndarray:
    """For each row, the greatest (larger - smaller) / (larger + smaller) of the merges where its side is smaller.

    Torgo, "Resource-bounded fraud detection" (2007). Merges at height 0 do not count: their order is arbitrary.
    """
    scores = np.zeros(len(tree.parent))
    _pass_scores_down(tree, scores)
    return _by_row(tree, scores[: len(tree.rows)])


@borrowing_kernel
def _pass_scores_down(tree: Dendrogram, scores: np.ndarray) -> None:
    for node in range(len(scores) - 1, -1, -1):
        parent = tree.parent[node]
        if parent >= 0:
            own = (tree.size[parent] - 2 * tree.size[node]) / tree.size[parent] if tree.height[parent] > 0 else 0.0
            scores[node] = max(scores[parent], own)


def node_table(tree: Dendrogram, ids: np.ndarray) -> dict[str, np.ndarray]:
    """The nodes of each group in turn, numbered from 1: the leaves in the order of their `ids`, then the merges."""
    leaves, counts = len(tree.rows), np.diff(tree.offsets)
    group = np.repeat(np.arange(len(counts)), 2 * counts - 1)
    start, count = tree.offsets[group], counts[group]
    position = np.arange(len(group)) - (2 * start - group)
    is_leaf = position < count
    nodes = leaves + start + position - count
    nodes[is_leaf] = np.argsort(group[is_leaf] << 32 | ids[tree.rows])
    id_of_node = np.full(len(nodes), -1)
    id_of_node[is_leaf] = ids[tree.rows[nodes[is_leaf]]]
    parent = tree.parent[nodes]
    return {
        "group": group,
        "node": position + 1,
        "parent": np.ma.masked_array(parent - leaves - start + count + 1, parent < 0),
        "height": tree.height[nodes],
        "size": tree.size[nodes],
        "id": id_of_node,
    }


def _by_row(tree: Dendrogram, of_leaf: np.ndarray) -> np.ndarray:
    of_row = np.empty_like(of_leaf)
    of_row[tree.rows] = of_leaf
    return of_row
