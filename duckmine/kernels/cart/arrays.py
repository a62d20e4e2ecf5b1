"""Trees as the flat arrays that a model stores, and sending rows down them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.cart.rules import LEFT, RIGHT, RULE, UNDECIDED, side_by_rules
from duckmine.kernels.cart.state import Harvest
from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.runtime.threads import parallel_blocks

# Trees are summed in brackets of this many, here and in SQL, so that both round alike.
TREES_IN_A_BRACKET = 32

_CELLS_A_PIECE = 2**17
_STEP = np.dtype([("threshold", np.float64), ("feature", np.int32), ("to_right", np.int32)])


class Trees(NamedTuple):
    """Tree after tree, each in preorder, so the shape follows from which nodes have rules and nothing can loop.

    A node is `16 * size + 8 * fallback + rule count`, and a rule `2**32 * level count + 2 * feature + flipped`:
    a forest has millions of each. `values` has a row for each node, and `thresholds` an element for each rule.
    """

    nodes: np.ndarray
    values: np.ndarray
    rules: np.ndarray
    thresholds: np.ndarray
    levels: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.nodes >> 4

    @property
    def fallbacks(self) -> np.ndarray:
        return self.nodes.astype(np.int8) >> 3 & 1

    @property
    def rule_counts(self) -> np.ndarray:
        return self.nodes.astype(np.int8) & 7

    @property
    def level_counts(self) -> np.ndarray:
        return self.rules >> 32

    @property
    def features(self) -> np.ndarray:
        return self.rules.astype(np.uint32) >> 1

    @property
    def flipped(self) -> np.ndarray:
        return self.rules.astype(np.int8) & 1


class Routes(NamedTuple):
    """Trees laid out for descent. A node's step is its first rule, and how far on its right child is (0 at a leaf)."""

    roots: np.ndarray
    steps: np.ndarray
    fallbacks: np.ndarray
    first_rules: np.ndarray
    rules: np.ndarray
    levels: np.ndarray


def flatten(tree: Harvest) -> Trees:
    """Take a harvest in which each node's rules, and each rule's levels, follow those of the one before."""
    nodes, rules = tree.nodes, tree.rules
    return Trees(
        nodes=nodes["size"].astype(np.int64) << 4 | nodes["fallback"] << 3 | nodes["rule_count"],
        values=tree.values,
        rules=rules["level_count"].astype(np.int64) << 32 | rules["feature"] << 1 | rules["flipped"],
        thresholds=rules["threshold"].copy(),
        levels=tree.levels,
    )


def roots_of(rule_counts: np.ndarray) -> np.ndarray:
    """Where each tree starts, and then where the last whole one stops. A tree has one more leaf than splits."""
    finished = np.maximum.accumulate(np.cumsum(np.where(rule_counts > 0, -1, 1)))
    return np.append(0, np.searchsorted(finished, np.arange(1, finished[-1] + 1)) + 1)


def right_offsets(rule_counts: np.ndarray) -> np.ndarray:
    """How far after each node of whole trees its right child comes; 0 at a leaf."""
    offsets = np.zeros(len(rule_counts), np.int64)
    _link(rule_counts > 0, offsets)
    return offsets


@borrowing_kernel
def _link(is_split: np.ndarray, offsets: np.ndarray) -> None:
    """After a leaf comes the right child of the latest split that has none. Those splits wait in a linked list."""
    waiting = -1
    for node in range(len(is_split)):
        if is_split[node]:
            offsets[node], waiting = waiting, node
        elif waiting >= 0:
            parent, waiting = waiting, offsets[waiting]
            offsets[parent] = node + 1 - parent


def parents_of(offsets: np.ndarray) -> np.ndarray:
    """Each node's parent, from `right_offsets`; -1 at a root."""
    splits, parents = np.flatnonzero(offsets), np.full(len(offsets), -1)
    parents[splits + 1] = parents[splits + offsets[splits]] = splits
    return parents


def routes_of(trees: Trees) -> Routes:
    rule_counts, level_counts, features = trees.rule_counts, trees.level_counts, trees.features
    rules = np.zeros(len(features), RULE)
    rules["feature"], rules["threshold"], rules["flipped"] = features, trees.thresholds, trees.flipped
    rules["first_level"], rules["level_count"] = np.cumsum(level_counts) - level_counts, level_counts
    splits, first_rules = np.flatnonzero(rule_counts), np.append(0, np.cumsum(rule_counts))
    steps = np.zeros(len(rule_counts), _STEP)
    steps["to_right"] = right_offsets(rule_counts)
    steps["feature"][splits] = features[first_rules[splits]]
    steps["threshold"][splits] = trees.thresholds[first_rules[splits]]
    return Routes(roots_of(rule_counts), steps, trees.fallbacks, first_rules, rules, trees.levels.astype(np.int32))


def sum_over_trees(
    routes: Routes,
    leaf_values: np.ndarray,
    values: np.ndarray,
    terms: Any,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
) -> np.ndarray:
    """For each row of the (n, d) `values`, the sum of the (nodes, k) `leaf_values` that it reaches in its own trees.

    `terms` is a CSR matrix of further features, or None.
    """
    values = np.require(values, np.float64, ["C", "W"])
    sums = np.zeros((len(values), leaf_values.shape[1]))

    def add_block(start: int, stop: int) -> None:
        for rows, piece in _dense_pieces(values, terms, start, stop):
            bracket, (nodes, active) = np.zeros_like(sums[rows]), np.empty((2, len(piece)), np.uint64)
            _add_trees(
                routes, leaf_values, piece, first_tree[rows], tree_count[rows], nodes, active, bracket, sums[rows]
            )

    parallel_blocks(add_block, len(values), min(4096, 1 + 2**20 // int(tree_count.max(initial=1))))
    return sums


def _dense_pieces(values: np.ndarray, terms: Any, start: int, stop: int) -> Iterator[tuple[slice, np.ndarray]]:
    """The rows with their terms beside them, a few at a time in one array, where only what was written is cleared."""
    if terms is None:
        yield slice(start, stop), values[start:stop]
        return
    width = values.shape[1] + terms.shape[1]
    piece = np.zeros((min(stop - start, 1 + _CELLS_A_PIECE // (1 + width)), width))
    for first in range(start, stop, len(piece)):
        last = min(first + len(piece), stop)
        own = slice(terms.indptr[first], terms.indptr[last])
        cells = np.arange(last - first).repeat(np.diff(terms.indptr[first : last + 1])), terms.indices[own]
        dense, sparse = np.hsplit(piece[: last - first], [values.shape[1]])
        dense[:], sparse[cells] = values[first:last], terms.data[own]
        yield slice(first, last), piece[: last - first]
        sparse[cells] = 0.0


@borrowing_kernel
def _add_trees(
    routes: Routes,
    leaf_values: np.ndarray,
    values: np.ndarray,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
    nodes: np.ndarray,
    active: np.ndarray,
    bracket: np.ndarray,
    sums: np.ndarray,
) -> None:
    tree, count = 0, 1
    while count:
        count = 0
        for row in range(len(values)):
            if tree < tree_count[row]:
                nodes[row], active[count] = routes.roots[first_tree[row] + tree], row
                count += 1
        _descend(routes, values, nodes, active[:count])
        for row in range(len(values)):
            closes = (tree + 1) % TREES_IN_A_BRACKET == 0 or tree + 1 == tree_count[row]
            for output in range(sums.shape[1] if tree < tree_count[row] else 0):
                bracket[row, output] += leaf_values[nodes[row], output]
                if closes:
                    sums[row, output], bracket[row, output] = sums[row, output] + bracket[row, output], 0.0
        tree += 1


@borrowing_inline
def _descend(routes: Routes, values: np.ndarray, nodes: np.ndarray, active: np.ndarray) -> None:
    """Move the `active` rows' `nodes` to leaves. All take a step in turn, so that their loads overlap."""
    count = np.uint64(len(active))
    while count:
        remaining = np.uint64(0)
        for row in active[:count]:
            node = nodes[row]
            step = routes.steps[node]
            value = values[row, np.uint32(step.feature)]
            side = RIGHT if value >= step.threshold else LEFT
            if value != value or step.threshold != step.threshold:
                rules = routes.rules[routes.first_rules[node] : routes.first_rules[node + np.uint64(1)]]
                side = side_by_rules(values[row], rules, routes.levels)
                side = routes.fallbacks[node] if side == UNDECIDED else side
            is_split = step.to_right > 0
            nodes[row] = node + np.uint64(side * (step.to_right - is_split) + is_split)
            active[remaining] = row
            remaining += np.uint64(is_split)
        count = remaining


def leaves_reached(tree: Trees, values: np.ndarray, terms: Any = None) -> np.ndarray:
    """The node at which each row ends in one tree."""
    numbers, ones = np.arange(len(tree.nodes), dtype=np.float64)[:, None].copy(), np.ones(len(values), np.int64)
    return sum_over_trees(routes_of(tree), numbers, values, terms, ones - 1, ones)[:, 0].astype(np.int64)
