"""Exact Shapley values of sums of trees: TreeSHAP (Lundberg and others, 2020), with its path-dependent expectations.

On the way to a node, each feature has a *zero fraction* z, the share of the training rows that its splits let through,
and for each row a *one fraction* o, which is 1 if they let that row through and else 0. A leaf of value v gives
feature i

    v (o_i - z_i) times the integral over t from 0 to 1 of the product, over the other features, of z (1 - t) + o t.

That product is a polynomial, which Gauss-Legendre quadrature integrates exactly from half as many points as the tree is
deep. One walk carries its values at those points down, and their sums over the leaves back up. So a row takes time in
proportion to the nodes times the depth, and all rows take the same steps, eight to a vector.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, multiply_add, splat, store
from duckmine.kernels.trees.arrays import Trees, right_offsets, roots_of
from duckmine.kernels.trees.descent import Routes, routes_of, side_at
from duckmine.kernels.trees.rules import LEFT, RIGHT
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_blocks

_ROWS, _LANES = 32, 8
_ROWS_IN_A_BLOCK = 512
_STEPS_IN_A_CALL = 2**27


class _ShapForest(NamedTuple):
    """`left_shares` is by step. A tree needs the rule of so many `orders`: that row of `points` and of `weights`."""

    routes: Routes
    left_shares: np.ndarray
    leaf_values: np.ndarray
    orders: np.ndarray
    points: np.ndarray
    weights: np.ndarray


class _ShapPath(NamedTuple):
    """The path to a node, by depth, for some rows at once. Depth 0 stands for a feature that has no split yet."""

    places: np.ndarray  # as in `Routes`
    children_done: np.ndarray
    earlier: np.ndarray  # the depth of the last edge before this one on the same feature
    zero_fractions: np.ndarray
    goes_right: np.ndarray  # (depths, rows), at the node
    one_fractions: np.ndarray  # (depths, rows)
    products: np.ndarray  # (depths, points, rows), over all features so far
    leaf_sums: np.ndarray  # (depths, points, rows): the products at the leaves below, times their values
    latest: np.ndarray  # for each input, the depth of its last edge
    values: np.ndarray  # (inputs, rows)
    shapley: np.ndarray  # (inputs, rows)


class TreeShap:
    """`inputs` are those that the trees read. `means` is (trees, outputs): each tree's mean over its training rows."""

    def __init__(self, trees: Trees, sizes: np.ndarray) -> None:
        from scipy.special import roots_legendre

        routes, rule_counts = routes_of(trees), trees.rule_counts
        is_used = np.bincount(trees.features) > 0
        self.inputs = np.flatnonzero(is_used)
        routes.steps["feature"] = (is_used.cumsum() - 1)[trees.features]
        roots = roots_of(rule_counts)
        left_shares, depths, covers = (
            np.zeros(len(trees.rules)),
            np.zeros(len(rule_counts), np.int32),
            np.ones(len(rule_counts)),
        )
        _measure(trees.nodes, sizes, right_offsets(rule_counts), left_shares, depths, covers)
        self.means = np.add.reduceat(covers[:, None] * trees.values, roots[:-1])
        self._depth = int(depths.max())
        orders = (np.minimum(np.maximum.reduceat(depths, roots[:-1]), len(self.inputs)).astype(np.int64) + 1) // 2
        most = int(orders.max())
        require_memory(32 * _ROWS * self._depth * most, f"explaining a tree {self._depth:,} deep", "lower max_depth")
        points, weights = np.zeros((2, most + 1, most))
        for order in np.unique(orders[orders > 0]).tolist():
            around_zero, doubled = roots_legendre(order)
            points[order, :order], weights[order, :order] = (around_zero + 1) / 2, doubled / 2
        self._forest = _ShapForest(routes, left_shares, np.ascontiguousarray(trees.values), orders, points, weights)
        self._most_steps = int((np.diff(roots) * (orders + 1)).max())

    def __call__(
        self, values: np.ndarray, first_tree: np.ndarray, tree_count: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """For the (n, inputs) `values`, the same of Shapley values, each row by its own trees and output."""
        order = np.lexsort([outputs, first_tree])
        shapley = np.zeros(values.shape)

        def explain_block(start: int, stop: int) -> None:
            walk, rows = self._new_walk(), order[start:stop]
            step = 1 + _STEPS_IN_A_CALL // (self._most_steps * _ROWS_IN_A_BLOCK)
            for done in range(0, int(tree_count[rows].max()), step):
                checkpoint()
                counts = np.clip(tree_count[rows] - done, 0, step)
                _add_trees(self._forest, values, rows, first_tree[rows] + done, counts, outputs[rows], walk, shapley)

        if len(self.inputs):
            parallel_blocks(explain_block, len(values), _ROWS_IN_A_BLOCK)
        return shapley

    def _new_walk(self) -> _ShapPath:
        depths, points, inputs = self._depth + 1, self._forest.points.shape[1], len(self.inputs)
        places, children_done, earlier = np.zeros((3, depths), np.int64)
        walk = _ShapPath(
            places,
            children_done,
            earlier,
            zero_fractions=np.ones(depths),
            goes_right=aligned_zeros((depths, _ROWS)),
            one_fractions=aligned_zeros((depths, _ROWS)),
            products=aligned_zeros((depths, points, _ROWS)),
            leaf_sums=aligned_zeros((depths, points, _ROWS)),
            latest=np.zeros(inputs, np.int64),
            values=aligned_zeros((inputs, _ROWS)),
            shapley=aligned_zeros((inputs, _ROWS)),
        )
        walk.one_fractions[0] = walk.products[0] = 1
        return walk


@borrowing_kernel
def _measure(
    nodes: np.ndarray,
    sizes: np.ndarray,
    to_right: np.ndarray,
    left_shares: np.ndarray,
    depths: np.ndarray,
    covers: np.ndarray,
) -> None:
    """`covers` starts at 1, and ends as each leaf's share of its tree's rows, with 0 at a split."""
    step = 0
    for node in range(len(nodes)):
        if to_right[node]:
            left, right = node + 1, node + to_right[node]
            share = left_shares[step] = sizes[left] / max(sizes[left] + sizes[right], 1e-300)
            depths[left] = depths[right] = depths[node] + 1
            covers[left], covers[right], covers[node] = covers[node] * share, covers[node] * (1 - share), 0.0
            step += nodes[node] & 7


@borrowing_kernel
def _add_trees(
    forest: _ShapForest,
    values: np.ndarray,
    rows: np.ndarray,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
    outputs: np.ndarray,
    walk: _ShapPath,
    shapley: np.ndarray,
) -> None:
    start = 0
    while start < len(rows):
        first, output, size = first_tree[start], outputs[start], 1
        while size < min(len(rows) - start, _ROWS) and (first_tree[start + size], outputs[start + size]) == (
            first,
            output,
        ):
            size += 1
        for row in range(size):
            for column in range(values.shape[1]):
                walk.values[column, row] = values[rows[start + row], column]
                walk.shapley[column, row] = shapley[rows[start + row], column]
        for tree in range(first, first + tree_count[start]):
            if forest.routes.roots[tree] >= 0:
                _walk_tree(forest, tree, output, values, rows[start : start + size], walk)
        for row in range(size):
            for column in range(values.shape[1]):
                shapley[rows[start + row], column] = walk.shapley[column, row]
        start += size


@borrowing_inline
def _walk_tree(
    forest: _ShapForest, tree: int, output: int, values: np.ndarray, rows: np.ndarray, walk: _ShapPath
) -> None:
    order, depth = forest.orders[tree], 0
    points, weights = forest.points[order, :order], forest.weights[order, :order]
    walk.places[0], walk.children_done[0] = forest.routes.roots[tree], 0
    while depth >= 0:
        place, side = walk.places[depth], walk.children_done[depth]
        if place >= 0 and side <= RIGHT:
            if side == LEFT:
                _send_rows(forest.routes, place, values, rows, walk, depth)
            step, left_share = forest.routes.steps[place], forest.left_shares[place]
            walk.children_done[depth] += 1
            depth += 1
            walk.places[depth], walk.children_done[depth] = step.exits[side], 0
            walk.earlier[depth], walk.latest[step.feature] = walk.latest[step.feature], depth
            _go_down(walk, depth, side, 1 - left_share if side == RIGHT else left_share, points, len(rows))
            continue
        if depth:
            feature = forest.routes.steps[walk.places[depth - 1]].feature
            walk.latest[feature] = walk.earlier[depth]
            sums, factor = (walk.leaf_sums, 1.0) if place >= 0 else (walk.products, forest.leaf_values[~place, output])
            _come_up(walk, depth, feature, sums, factor, points, weights, len(rows))
        depth -= 1


@borrowing_inline
def _send_rows(routes: Routes, place: int, values: np.ndarray, rows: np.ndarray, walk: _ShapPath, depth: int) -> None:
    """A side that a surrogate or the fallback chose still counts for the feature of the split itself."""
    step = routes.steps[place]
    is_decided = step.threshold == step.threshold
    for row in range(len(rows)):
        value = walk.values[step.feature, row]
        walk.goes_right[depth, row] = value >= step.threshold
        is_decided &= value == value
    for row in range(0 if is_decided else len(rows)):
        reached = place
        while reached != step.exits[LEFT] and reached != step.exits[RIGHT]:
            rule = routes.steps[reached]
            reached = rule.exits[side_at(routes, np.uint32(reached), values[rows[row], rule.feature])]
        walk.goes_right[depth, row] = reached == step.exits[RIGHT]


@borrowing_inline
def _go_down(walk: _ShapPath, depth: int, side: int, share: float, points: np.ndarray, size: int) -> None:
    """The edge's factor z (1 - t) + o t takes the place of the earlier one of its feature."""
    earlier = walk.earlier[depth]
    zero_before = walk.zero_fractions[earlier]
    zero = walk.zero_fractions[depth] = zero_before * share
    for row in range(0, size, _LANES):
        follows = load(walk.goes_right, (depth - 1) * _ROWS + row)
        follows = follows if side == RIGHT else splat(1.0) - follows
        store(walk.one_fractions, depth * _ROWS + row, follows * load(walk.one_fractions, earlier * _ROWS + row))
    stride = walk.products.shape[1] * _ROWS
    for point, t in enumerate(points):
        inverse = 1 / (zero_before * (1 - t) + t)
        if_let_through_before, if_let_through = splat(zero * (1 - t) * inverse - share), splat(t * inverse)
        for row in range(0, size, _LANES):
            ratio = multiply_add(load(walk.one_fractions, earlier * _ROWS + row), if_let_through_before, splat(share))
            ratio = multiply_add(load(walk.one_fractions, depth * _ROWS + row), if_let_through, ratio)
            at = depth * stride + point * _ROWS + row
            store(walk.products, at, ratio * load(walk.products, at - stride))


@borrowing_inline
def _come_up(
    walk: _ShapPath,
    depth: int,
    feature: int,
    sums: np.ndarray,
    factor: float,
    points: np.ndarray,
    weights: np.ndarray,
    size: int,
) -> None:
    """The leaves below give the feature (o - z) over the edge's factor. The earlier edge's term is taken back."""
    earlier, stride = walk.earlier[depth], walk.products.shape[1] * _ROWS
    zero, zero_before = walk.zero_fractions[depth], walk.zero_fractions[earlier]
    is_first_child = walk.children_done[depth - 1] == 1
    for point, t in enumerate(points):
        if_stopped = -weights[point] / (1 - t)
        if_let_through_before = splat(if_stopped - weights[point] * (1 - zero_before) / (zero_before * (1 - t) + t))
        if_let_through = splat(weights[point] * (1 - zero) / (zero * (1 - t) + t) - if_stopped)
        for row in range(0, size, _LANES):
            at = depth * stride + point * _ROWS + row
            below = load(sums, at) * splat(factor)
            weight = load(walk.one_fractions, earlier * _ROWS + row) * if_let_through_before
            weight = multiply_add(load(walk.one_fractions, depth * _ROWS + row), if_let_through, weight)
            store(
                walk.shapley,
                feature * _ROWS + row,
                multiply_add(below, weight, load(walk.shapley, feature * _ROWS + row)),
            )
            store(walk.leaf_sums, at - stride, below if is_first_child else below + load(walk.leaf_sums, at - stride))
