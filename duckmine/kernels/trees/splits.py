"""The best split of one node on one feature's run (Breiman, Friedman, Olshen and Stone, 1984)."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.trees.runs import MISSING, POSITION, ZERO

# Gains this close are a tie, which the earlier feature or cut wins whatever the rounding.
TIE = 1 + 1e-11

# Under boosting, one side's weight can vanish in the rounding of the other's.
LEAST_BALANCE = 1e-14

# With three or more classes, every subset of up to this many levels is tried.
EXHAUSTIVE_LEVELS = 12
_POWER_STEPS = 8

ROW = np.dtype([("weight", np.float64), ("amount", np.float64)])


class NodeRows(NamedTuple):
    """A node's rows by position, and sums over them with an element for each *output*.

    Regression and two classes have one output, to which a row adds `weight * (target - mean)`. More classes
    have an output each, and a row adds its weight to its own. Either way the fall in impurity (sum of squares, or
    Gini) is the between-group sum of squares of the outputs. `span` is the least and the most that a unit of weight
    adds to one. `skipped` is the weight and the outputs of the rows before a run that lacks some.
    """

    own: np.ndarray
    output: np.ndarray
    total: np.ndarray
    mean: np.ndarray
    left: np.ndarray
    span: np.ndarray
    skipped: np.ndarray


class LevelTable(NamedTuple):
    """Room to order the levels in a run: level i is `run[start[i] : start[i + 1]]`."""

    start: np.ndarray
    score: np.ndarray
    order: np.ndarray
    sums: np.ndarray
    arranged: np.ndarray


@borrowing_inline
def without_gaps(run: np.ndarray, rows: NodeRows, weight: float) -> tuple[int, float]:
    """How many entries have a value, and their weight; their mean goes to `rows.mean`."""
    known = len(run)
    for output in range(len(rows.mean)):
        rows.mean[output] = rows.total[output]
    while known > 0 and run[known - 1] >> 32 == MISSING:
        known -= 1
        position = run[known] & POSITION
        weight -= rows.own[position].weight
        rows.mean[rows.output[position]] -= rows.own[position].amount
    for output in range(len(rows.mean)):
        rows.mean[output] /= weight
    return known, weight


@borrowing_inline
def _gain(squares: float, left_weight: float, weight: float) -> float:
    return squares * weight / max(left_weight * (weight - left_weight), LEAST_BALANCE * weight * weight)


@borrowing_inline
def _squared_excess(rows: NodeRows, left_weight: float) -> float:
    """How far the sums in `rows.left` are from those of an average side of that weight."""
    squares = 0.0
    for output in range(len(rows.left)):
        squares += (rows.left[output] - left_weight * rows.mean[output]) ** 2
    return squares


@borrowing_inline
def best_cut(run: np.ndarray, rows: NodeRows, weight: float, fewest: int, most: int, best: float) -> tuple[int, float]:
    """How many entries, from `fewest` to `most`, go left in the best split of a run of known values, and its gain.

    0 if none beats `best`.
    """
    cut, left_weight = ZERO, rows.skipped[0]
    if len(rows.left) == 1:
        left, mean, bar = rows.skipped[1], rows.mean[0], best * TIE / weight
        for index in range(most):
            position = run[index] & POSITION
            left_weight += rows.own[position].weight
            left += rows.own[position].amount
            squares = (left - left_weight * mean) ** 2
            # Few cuts pass this first test, which needs no division.
            promising = squares > bar * left_weight * (weight - left_weight)
            if promising and run[index] >> 32 != run[index + 1] >> 32 and index + 1 >= fewest:
                gain = _gain(squares, left_weight, weight)
                if gain > best * TIE:
                    cut, best, bar = index + 1, gain, gain * TIE / weight
        return cut, best
    for output in range(len(rows.left)):
        rows.left[output] = rows.skipped[1 + output]
    for index in range(most):
        position = run[index] & POSITION
        left_weight += rows.own[position].weight
        rows.left[rows.output[position]] += rows.own[position].amount
        if run[index] >> 32 != run[index + 1] >> 32 and index + 1 >= fewest:
            gain = _gain(_squared_excess(rows, left_weight), left_weight, weight)
            if gain > best * TIE:
                cut, best = index + 1, gain
    return cut, best


@borrowing_inline
def arrange_levels(run: np.ndarray, rows: NodeRows, table: LevelTable, weight: float, min_leaf: int) -> None:
    """Copy a category's run of known values to `table.arranged`, so that the best subset of levels precedes a cut."""
    levels = ZERO
    for index in range(len(run)):
        table.start[levels] = index
        levels += index == 0 or run[index] >> 32 != run[index - 1] >> 32
    table.start[levels] = len(run)
    if len(rows.left) > 1 and levels <= EXHAUSTIVE_LEVELS:
        _score_by_best_subset(run, rows, table, levels, weight, min_leaf)
    else:
        _score_by_mean(run, rows, table, levels)
    _sort_by_score(table.order[:levels], table.score)
    filled = 0
    for level in table.order[:levels]:
        for entry in run[table.start[level] : table.start[level + 1]]:
            table.arranged[filled] = entry
            filled += 1


@borrowing_inline
def _score_by_mean(run: np.ndarray, rows: NodeRows, table: LevelTable, levels: int) -> None:
    """Score each level by its mean output, an order that is sure to hold the best split (Fisher, 1958).

    Several outputs are projected on the levels' first principal component (Coppersmith, Hong and Hosking, 1999),
    found by power iteration.
    """
    direction, following = table.sums[0], table.sums[1]
    outputs = len(rows.mean)
    for output in range(outputs):
        following[output] = 1 / (1 + output)
    for _ in range(1 if outputs == 1 else _POWER_STEPS):
        largest, center = 1e-300, 0.0
        for output in range(outputs):
            largest = max(largest, abs(following[output]))
        for output in range(outputs):
            direction[output], following[output] = following[output] / largest, 0.0
            center += direction[output] * rows.mean[output]
        for level in range(levels):
            entries = run[table.start[level] : table.start[level + 1]]
            projected = weight = 0.0
            for entry in entries:
                projected += rows.own[entry & POSITION].amount * direction[rows.output[entry & POSITION]]
                weight += rows.own[entry & POSITION].weight
            table.score[level] = projected / weight - center
            for entry in entries[: len(entries) * (outputs > 1)]:
                following[rows.output[entry & POSITION]] += rows.own[entry & POSITION].amount * table.score[level]


@borrowing_inline
def _score_by_best_subset(
    run: np.ndarray, rows: NodeRows, table: LevelTable, levels: int, weight: float, min_leaf: int
) -> None:
    """Score the levels of the best subset 0 and the others 1. In Gray code order, one level moves at each step."""
    outputs = len(rows.left)
    for output in range(outputs):
        rows.left[output] = 0.0
        for level in range(levels):
            table.sums[level, output] = 0.0
    for level in range(levels):
        for entry in run[table.start[level] : table.start[level + 1]]:
            table.sums[level, rows.output[entry & POSITION]] += rows.own[entry & POSITION].amount
    subset = best_subset = left_size = 0
    best = left_weight = 0.0
    for step in range(1, 1 << (levels - 1)):
        level = lowest_bit(step)
        subset ^= 1 << level
        sign = 1 if subset >> level & 1 else -1
        left_size += sign * (table.start[level + 1] - table.start[level])
        for output in range(outputs):
            rows.left[output] += sign * table.sums[level, output]
            left_weight += sign * table.sums[level, output]
        gain = _gain(_squared_excess(rows, left_weight), left_weight, weight)
        if gain > best * TIE and min_leaf <= left_size <= len(run) - min_leaf:
            best_subset, best = subset, gain
    for level in range(levels):
        table.score[level] = 1 - (best_subset >> level & 1)


@borrowing_inline
def _sort_by_score(order: np.ndarray, score: np.ndarray) -> None:
    """Fill `order` with the indices by score, then by index. Shell's sort needs no room and compiles quickly."""
    for index in range(len(order)):
        order[index] = index
    stride = len(order)
    while stride > 1:
        stride = stride // 3 | 1
        for index in range(stride, len(order)):
            item, hole = order[index], index
            while hole >= stride:
                other = order[hole - stride]
                if score[other] < score[item] or (score[other] == score[item] and other < item):
                    break
                order[hole] = other
                hole -= stride
            order[hole] = item
