"""Planted trees as the arrays that a model stores, where a node's value is its depth.

Cuts lie within the range of a tree's sample, so they would take a price of 1,000 for the highest that was seen. Each
stored tree therefore starts with *guards*, on the features that its first cuts might have drawn. A guard sets apart a
number beyond the range of all training rows, with the chance that a cut would have had, and a level that the sample
lacks. No training row is beyond that range, so their scores are the paper's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.isolation.planting import MEAN_DEPTH, Planted, uniform
from duckmine.kernels.space.row_order import mix
from duckmine.kernels.trees.arrays import NO_VALUE_IS_BELOW, Trees
from duckmine.kernels.trees.rules import LEFT, RIGHT

_MOST_GUARDS = 16
# A level that a sample lacks is strange only if few rows have such a level. Good and Turing estimate their share.
_MOST_UNSEEN = 0.1
_TWELVE_DIGITS = 1e-12
_NODES, _RULES, _LEVELS = range(3)


class _Writer(NamedTuple):
    """`trees` is filled up to `used`. `guards` has each guard's feature, and `pending` the nodes that wait."""

    trees: Trees
    used: np.ndarray
    state: np.ndarray
    guards: np.ndarray
    pending: np.ndarray


def as_trees(planted: Planted, values: np.ndarray, level_counts: np.ndarray, first: int, seed: int) -> Trees:
    """`values` are all training rows, and `first` is the number of the first tree."""
    count, slots = planted.features.shape
    rules = count * (slots + _MOST_GUARDS)
    levels = count * _MOST_GUARDS * planted.samples.shape[1] if level_counts.max(initial=0) > 0 else 0
    nodes, depths = np.empty(2 * rules, np.int64), np.empty((2 * rules, 1))
    trees = Trees(nodes, depths, np.empty(rules, np.int64), np.empty(rules), np.empty(levels, np.int64))
    guards, pending = np.zeros((2, _MOST_GUARDS), np.int64)
    writer = _Writer(trees, np.zeros(3, np.int64), np.zeros(1, np.uint64), guards, pending)
    _write_trees(planted, values, level_counts, np.fmin.reduce(values), np.fmax.reduce(values), first, seed, writer)
    used = writer.used[[_NODES, _NODES, _RULES, _RULES, _LEVELS]]
    return Trees(*(array[:length].copy() for array, length in zip(trees, used, strict=True)))


@borrowing_kernel
def _write_trees(
    planted: Planted,
    values: np.ndarray,
    level_counts: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    first: int,
    seed: int,
    out: _Writer,
) -> None:
    size = planted.samples.shape[1]
    height = math.ceil(math.log2(size))
    for tree in range(len(planted.samples)):
        out.state[0] = mix(mix(~np.uint64(seed)) + np.uint64(first + tree))
        exits_to_the_right = 0
        for turn in range(height):
            feature = out.guards[turn] = int(uniform(out.state) * len(level_counts))
            is_new = True
            for earlier in range(turn):
                is_new &= out.guards[earlier] != feature
            if is_new and level_counts[feature] >= 0:
                exits_to_the_right |= _guard_levels(out, values, planted.samples[tree], feature) << turn
            elif is_new:
                exits_to_the_right |= _guard_range(out, feature, lowest[feature], highest[feature], size, turn) << turn
        _write_cuts(out, planted, tree, values, level_counts)
        for turn in range(height - 1, -1, -1):
            if exits_to_the_right >> turn & 1:
                _add_node(out, 0, turn + 1.0, LEFT, 0)


@borrowing_inline
def _guard_range(out: _Writer, feature: int, lowest: float, highest: float, size: int, turn: int) -> int:
    """A cut sets apart a value at some distance beyond the range with the odds distance : range. 1 if it guards.

    Below positive amounts both count on a scale of logarithms, where a tenth of a price is as far off as ten times it.
    """
    chance = uniform(out.state)
    odds, least_distance = chance / (1 - chance), max(_TWELVE_DIGITS * max(-lowest, highest), 1e-300)
    below, above = lowest - (highest - lowest) * odds, highest + (highest - lowest) * odds
    if lowest > 0:
        below = lowest * (lowest / highest) ** odds
    below, above = min(below, lowest - least_distance), max(above, highest + least_distance)
    if not (below > NO_VALUE_IS_BELOW and above < np.inf):
        return 0
    _add_node(out, size, MEAN_DEPTH[size], RIGHT, 1)
    _add_rule(out, feature, below, 0)
    _add_node(out, 0, turn + 1.0, LEFT, 0)
    _add_node(out, size, MEAN_DEPTH[size], LEFT, 1)
    _add_rule(out, feature, above, 0)
    return 1


@borrowing_inline
def _guard_levels(out: _Writer, values: np.ndarray, rows: np.ndarray, feature: int) -> int:
    """Known levels and missing values go left, and all others right. 1 if it guards."""
    count = _list_levels(out, values, rows, feature, len(rows))
    present = singles = 0
    for row in rows:
        present += values[row, feature] >= 0
        equals = 0
        for other in rows:
            equals += values[other, feature] == values[row, feature]
            if equals > 1:
                break
        singles += equals == 1
    if singles + 1 > _MOST_UNSEEN * present:
        return 0
    _add_node(out, len(rows), MEAN_DEPTH[len(rows)], LEFT, 2)
    _add_rule(out, feature, np.nan, count)
    _add_rule(out, feature, NO_VALUE_IS_BELOW, 0)
    return 1


@borrowing_inline
def _write_cuts(out: _Writer, planted: Planted, tree: int, values: np.ndarray, level_counts: np.ndarray) -> None:
    starts, stops, thresholds = planted.starts[tree], planted.stops[tree], planted.thresholds[tree]
    out.pending[0], waiting = 1, 1
    while waiting:
        waiting -= 1
        node = out.pending[waiting]
        size = stops[node] - starts[node]
        depth = math.frexp(node)[1] - 1 + MEAN_DEPTH[size]
        if node >= len(thresholds) or thresholds[node] == np.inf:
            _add_node(out, size, depth, LEFT, 0)
            continue
        feature: Any = np.int64(planted.features[tree, node])
        on_the_left = stops[2 * node] - starts[node]
        _add_node(out, size, depth, RIGHT if 2 * on_the_left < size else LEFT, 1)
        if level_counts[feature] < 0:
            _add_rule(out, feature, np.nextafter(thresholds[node], np.inf), 0)
        else:
            rows = planted.samples[tree, starts[node] : stops[node]]
            _add_rule(out, feature, np.nan, _list_levels(out, values, rows, feature, on_the_left))
        out.pending[waiting], out.pending[waiting + 1] = 2 * node + 1, 2 * node
        waiting += 2


@borrowing_inline
def _list_levels(out: _Writer, values: np.ndarray, rows: np.ndarray, feature: int, on_the_left: int) -> int:
    """Put the rows' levels in order behind those in use, each with its side, and count them."""
    levels, count = out.trees.levels[out.used[_LEVELS] :], 0
    for index, row in enumerate(rows):
        if values[row, feature] >= 0:
            level, place = 2 * int(values[row, feature]) + (index >= on_the_left), 0
            while place < count and levels[place] < level:
                place += 1
            if place == count or levels[place] != level:
                for later in range(count, place, -1):
                    levels[later] = levels[later - 1]
                levels[place] = level
                count += 1
    return count


@borrowing_inline
def _add_node(out: _Writer, size: int, depth: float, fallback: int, rules: int) -> None:
    node = out.used[_NODES]
    out.trees.nodes[node], out.trees.values[node, 0] = size << 4 | fallback << 3 | rules, depth
    out.used[_NODES] += 1


@borrowing_inline
def _add_rule(out: _Writer, feature: int, threshold: float, levels: int) -> None:
    rule = out.used[_RULES]
    out.trees.rules[rule], out.trees.thresholds[rule] = levels << 32 | feature << 1, threshold
    out.used[_RULES] += 1
    out.used[_LEVELS] += levels
