"""Trees as the flat arrays that a model stores."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.trees.rules import RULE
from duckmine.kernels.trees.state import Harvest

NO_VALUE_IS_BELOW = -1e308
"""As a threshold, this sends every value to the right. So it tells values from missing ones, of a category too."""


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
    """Where each tree starts, and then where the last one stops. A tree has one more leaf than splits."""
    finished = np.maximum.accumulate(np.cumsum(np.where(rule_counts > 0, -1, 1)))
    return np.append(0, np.searchsorted(finished, np.arange(1, finished[-1] + 1)) + 1)


def some_trees(trees: Trees, first: int, stop: int) -> Trees:
    nodes = slice(*roots_of(trees.rule_counts)[[first, stop]])
    rules = slice(trees.rule_counts[: nodes.start].sum(), trees.rule_counts[: nodes.stop].sum())
    levels = slice(trees.level_counts[: rules.start].sum(), trees.level_counts[: rules.stop].sum())
    return Trees(
        trees.nodes[nodes], trees.values[nodes], trees.rules[rules], trees.thresholds[rules], trees.levels[levels]
    )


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


def rules_of(trees: Trees) -> np.ndarray:
    """The rules as they were when they were grown, but for their credit."""
    rules, level_counts = np.zeros(len(trees.rules), RULE), trees.level_counts
    rules["feature"], rules["threshold"], rules["flipped"] = trees.features, trees.thresholds, trees.flipped
    rules["first_level"], rules["level_count"] = np.cumsum(level_counts) - level_counts, level_counts
    return rules


@borrowing_kernel
def count_whole_trees(nodes: np.ndarray, rules: np.ndarray, least: int, most: int) -> int:
    """Raises a ValueError that says why, unless the nodes are whole trees of such sizes that use up the rules."""
    trees = awaited = rule = 0
    for node in nodes:
        count = node & 7
        if not (least if awaited else 1) <= node >> 4 <= most:
            raise ValueError("a node's size is out of range")
        if rule < len(rules) and rules[rule] & (count > 0):
            raise ValueError("a split is flipped")
        trees, awaited, rule = trees + (awaited == 0), max(awaited, 1) + 2 * (count > 0) - 1, rule + count
    if awaited or not trees:
        raise ValueError("a tree is incomplete")
    if rule != len(rules):
        raise ValueError("the nodes have another number of rules")
    return trees


@borrowing_kernel
def check_rules(rules: np.ndarray, thresholds: np.ndarray, levels: np.ndarray, levels_of_feature: np.ndarray) -> None:
    """Raises a ValueError that says why, unless each rule suits its feature. A number has -1 levels."""
    used = 0
    for rule in range(len(rules)):
        feature, listed, threshold = np.uint32(rules[rule]) >> 1, rules[rule] >> 32, thresholds[rule]
        if feature >= len(levels_of_feature):
            raise ValueError("a rule's feature is out of range")
        known, previous = levels_of_feature[feature], -1
        if listed == 0:
            suits = abs(threshold) < np.inf if known < 0 else threshold == NO_VALUE_IS_BELOW
        else:
            suits = listed > 0 and known >= 0 and threshold != threshold
        if not suits:
            raise ValueError("a rule does not suit its feature")
        for index in range(used, min(used + listed, len(levels))):
            if not previous < levels[index] >> 1 < known:
                raise ValueError("a level is out of range or out of order")
            previous = levels[index] >> 1
        used += listed
    if used != len(levels):
        raise ValueError("the rules have another number of levels")
