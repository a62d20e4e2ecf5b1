"""A k-d tree (Bentley, 1975) with 16 boxes a node and 32 points a leaf, so that a step is a few vector operations.

tree_walk.py searches it.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, HAVERSINE
from duckmine.runtime.threads import parallel_blocks

LEAF_SIZE, FAN_OUT = 32, 16
_SAMPLE = 32
_NO_LEVEL = -2.0
_POINTS_A_BLOCK, _POINTS_IN_CACHE = 32_768, 8192


class PointTree(NamedTuple):
    """One tree for each group, in shared arrays.

    Points stand in tree order: position p holds the row `order[p]`, and a group keeps its range of positions.
    Nodes below `leaves` are leaves, in tree order, and every child has a lower number than its parent, so one
    loop over the nodes sums anything from the bottom up. A node covers the positions `start[node] : stop[node]`,
    of which the lowest row is `first_row[node]`. Its children are `first_child[node] : last_child[node] + 1`.
    `roots[group]` may be a leaf; its `parent` is -1.

    A leaf is column-major: column c of its i-th point is `points[start * d + c * (stop - start) + i]`.
    `boxes[node - leaves, c, 0 or 1, i]` is the least or greatest value of column c in the node's i-th child.
    `plain` says that distances are sums of squares, with no category or missing value among the points.
    In the columns listed as `apart`, a search finds only the points of other levels than the query's.
    """

    metric: int
    plain: bool
    categorical: np.ndarray
    apart: np.ndarray
    leaves: int
    order: np.ndarray
    roots: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    parent: np.ndarray
    first_child: np.ndarray
    last_child: np.ndarray
    first_row: np.ndarray
    points: np.ndarray
    boxes: np.ndarray


def build_tree(
    values: np.ndarray,
    offsets: np.ndarray | None = None,
    metric: int = EUCLIDEAN,
    categorical: np.ndarray | None = None,
    apart: np.ndarray | None = None,
) -> PointTree:
    """Builds a tree of contiguous (n, d) float64 `values`, where group g is `offsets[g] : offsets[g + 1]` and is not
    empty.
    """
    rows, columns = values.shape
    offsets = np.array([0, rows]) if offsets is None else offsets
    categorical = np.zeros(columns, bool) if categorical is None else categorical
    apart = np.zeros(0, np.int64) if apart is None else apart
    plain = metric in (EUCLIDEAN, COSINE, HAVERSINE) and not categorical.any() and not np.isnan(values.min())
    level = -(-np.diff(offsets) // LEAF_SIZE)
    nodes = leaves = int(level.sum())
    while len(level := -(-level[level > 1] // FAN_OUT)):
        nodes += int(level.sum())
    links = {name: np.full(nodes, -1) for name in ("start", "stop", "parent", "first_child", "last_child", "first_row")}
    tree = PointTree(
        metric,
        plain,
        categorical,
        apart,
        leaves,
        order=_tree_order(np.where(np.isin(range(columns), apart), 0.0, values) if len(apart) else values, offsets),
        roots=np.empty(len(offsets) - 1, np.int64),
        # Vectors read past the end of a short leaf.
        points=aligned_zeros((rows * columns + LEAF_SIZE,)),
        boxes=aligned_zeros((nodes - leaves, columns, 2, FAN_OUT)),
        **links,
    )
    _link_nodes(tree, offsets)
    parallel_blocks(_fill_nodes, leaves, _POINTS_A_BLOCK // LEAF_SIZE, tree, values)
    _fill_nodes(leaves, nodes, tree, values)
    tree.boxes[:, apart] = _NO_LEVEL
    return tree


def _tree_order(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Halve every range of rows along its widest column, until each is a leaf."""
    order, keys = np.arange(len(values)), np.empty(len(values))

    def halve(first: int, last: int) -> None:
        _halve_ranges(ranges[first:last], values, order, keys, np.empty(64, np.int64), halves[first:last])

    ranges = np.column_stack([offsets[:-1], offsets[1:]])
    while len(ranges := ranges[ranges[:, 1] - ranges[:, 0] > LEAF_SIZE]):
        halves = np.zeros((len(ranges), 2, 2), np.int64)
        parallel_blocks(halve, len(ranges), 1 + _POINTS_IN_CACHE * len(ranges) // len(values))
        ranges = halves.reshape(-1, 2)
    return order


@borrowing_kernel
def _halve_ranges(
    ranges: np.ndarray, values: np.ndarray, order: np.ndarray, keys: np.ndarray, stops: np.ndarray, halves: np.ndarray
) -> None:
    """A long range leaves its `halves` for the next round. A short one is split down to leaves while it is in cache."""
    for index in range(len(ranges)):
        start, stops[0], depth = ranges[index, 0], ranges[index, 1], 0
        while depth >= 0:
            stop = stops[depth]
            if stop - start <= LEAF_SIZE:
                start, depth = stop, depth - 1
                continue
            stops[depth + 1] = middle = _halve(values, order, keys, start, stop)
            depth += 1
            if stop - start > _POINTS_IN_CACHE:
                halves[index, 0, 0], halves[index, 0, 1] = start, middle
                halves[index, 1, 0], halves[index, 1, 1] = middle, stop
                break


@borrowing_inline
def _halve(values: np.ndarray, order: np.ndarray, keys: np.ndarray, start: int, stop: int) -> int:
    """Cut between whole subtrees, so that only the last node of each level is short. Returns the cut."""
    subtree = LEAF_SIZE
    while subtree * FAN_OUT < stop - start:
        subtree *= FAN_OUT
    middle = start + (stop - start + subtree - 1) // subtree // 2 * subtree
    column = np.uint64(_widest_column(values, order, start, stop))
    for position in range(np.uint64(start), np.uint64(stop)):
        value = values[np.uint64(order[position]), column]
        keys[position] = value if value == value else -np.inf
    _select(keys, order, start, middle, stop)
    return middle


@borrowing_inline
def _widest_column(values: np.ndarray, order: np.ndarray, start: int, stop: int) -> int:
    """Judged by the differences within a sample, which one stray value does not decide.

    A value and a missing one are Gower's whole range apart, since a box that holds both has no walls.
    """
    widest, widest_spread, step = 0, 0.0, (stop - start) // _SAMPLE
    for column in range(values.shape[1]):
        spread = 0.0
        for sample in range(_SAMPLE // 2):
            a, b = order[start + sample * step], order[start + (sample * 7 % 16 + 16) * step]
            first, second = values[a, column], values[b, column]
            difference = abs(first - second)
            spread += difference if difference == difference else 1.0 * (first == first or second == second)
        if spread > widest_spread:
            widest, widest_spread = column, spread
    return widest


@borrowing_inline
def _select(keys: np.ndarray, order: np.ndarray, start: int, middle: int, stop: int) -> None:
    """Quickselect: reorder both arrays so that no key before `middle` is above one after it."""
    draw = start
    while start < middle < stop:
        draw = (draw * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = keys[start + draw % (stop - start)], keys[middle], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(keys, order, start, stop, pivot, False)
        if cut == start:
            start = _partition(keys, order, start, stop, pivot, True)
        elif cut <= middle:
            start = cut
        else:
            stop = cut


@borrowing_inline
def _partition(keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float, inclusive: bool) -> int:
    """Lomuto's scheme, swapping always so that there is no branch to mispredict."""
    cut = np.uint64(start)
    for position in range(np.uint64(start), np.uint64(stop)):
        key = keys[position]
        keys[position], keys[cut] = keys[cut], key
        order[position], order[cut] = order[cut], order[position]
        cut += np.uint64(key <= pivot if inclusive else key < pivot)
    return int(np.int64(cut))


@borrowing_kernel
def _link_nodes(tree: PointTree, offsets: np.ndarray) -> None:
    leaf, node = 0, tree.leaves
    for group in range(len(offsets) - 1):
        first = leaf
        for start in range(offsets[group], offsets[group + 1], LEAF_SIZE):
            tree.start[leaf], tree.stop[leaf] = start, min(start + LEAF_SIZE, offsets[group + 1])
            leaf += 1
        last = leaf - 1
        while first < last:
            next_first = node
            for child in range(first, last + 1):
                tree.parent[child] = node
                if (child - first) % FAN_OUT == 0:
                    tree.first_child[node], tree.start[node] = child, tree.start[child]
                if (child - first) % FAN_OUT == FAN_OUT - 1 or child == last:
                    tree.last_child[node], tree.stop[node] = child, tree.stop[child]
                    node += 1
            first, last = next_first, node - 1
        tree.roots[group] = first


@borrowing_kernel
def _fill_nodes(first: int, last: int, tree: PointTree, values: np.ndarray) -> None:
    """Copy each leaf's points, and give each node's box to its parent.

    In a column that some of its points lack, a box has no walls. If all of them lack it, its walls are NaN.
    """
    columns = values.shape[1]
    for node in range(first, last):
        start, parent, is_leaf = tree.start[node], tree.parent[node], node < tree.leaves
        size = tree.stop[node] - start if is_leaf else tree.last_child[node] + 1 - tree.first_child[node]
        first_row = len(values)
        for i in range(size):
            first_row = min(first_row, tree.order[start + i] if is_leaf else tree.first_row[tree.first_child[node] + i])
        tree.first_row[node] = first_row
        for column in range(columns):
            least, greatest, lacking = np.inf, -np.inf, 0
            for i in range(size):
                if is_leaf:
                    low = high = tree.points[start * columns + column * size + i] = values[
                        tree.order[start + i], column
                    ]
                else:
                    low, high = (
                        tree.boxes[node - tree.leaves, column, 0, i],
                        tree.boxes[node - tree.leaves, column, 1, i],
                    )
                least, greatest = (min(least, low), max(greatest, high)) if low == low else (-np.inf, np.inf)
                lacking += low != low
            if lacking == size:
                least = greatest = np.nan
            if parent >= 0:
                tree.boxes[parent - tree.leaves, column, 0, node - tree.first_child[parent]] = least
                tree.boxes[parent - tree.leaves, column, 1, node - tree.first_child[parent]] = greatest
