"""Grows the nodes of a tree, depth first."""

from typing import Any

import numpy as np

from duckmine.kernels.cart.rules import (
    LEFT,
    MAX_SURROGATES,
    RIGHT,
    UNDECIDED,
)
from duckmine.kernels.cart.runs import POSITION, partition
from duckmine.kernels.cart.splits import LevelTable, NodeRows, arrange_levels, best_cut, without_gaps
from duckmine.kernels.cart.state import Growth, Harvest, Limits, Scratch
from duckmine.kernels.cart.surrogates import complete_rules, place_undecided
from duckmine.kernels.cart.tails import may_gain, read_tail, rebuild_run
from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.row_order import mix


@borrowing_kernel
def grow_nodes(
    growth: Growth,
    limits: Limits,
    pending: np.ndarray,
    budget: int,
    rows: NodeRows,
    table: LevelTable,
    scratch: Scratch,
    harvest: Harvest,
) -> tuple[int, int, int, int]:
    """Grow from the (start, size, depth) in `pending[0]` until `budget` entries are read or the harvest is full.

    Returns how many nodes are left in `pending`, and how many nodes, rules and levels were harvested.
    """
    waiting, node_count, rule_count, level_count = 1, 0, 0, 0
    width, rebuilds = len(growth.categorical), len(growth.tails.starts) > 0
    runs_a_node = 1 if rebuilds else width
    while 0 < waiting < len(pending) and node_count < len(harvest.nodes):
        start, size, depth = pending[waiting - 1, 0], pending[waiting - 1, 1], pending[waiting - 1, 2]
        budget -= size * runs_a_node + len(growth.tails.entries)
        rules = harvest.rules[rule_count : rule_count + 1 + MAX_SURROGATES]
        most_levels = len(rules) * min(size, len(table.score))
        if node_count and (
            budget < 0 or len(rules) <= MAX_SURROGATES or level_count + most_levels > len(harvest.levels)
        ):
            break
        members = growth.rows[depth & 1][start : start + size]
        runs = growth.entries[0 if rebuilds else depth & 1][start * runs_a_node : (start + size) * runs_a_node]
        runs = runs if depth or rebuilds else growth.root
        node = harvest.nodes[node_count]
        node.start, node.size, node.depth, node.first_rule, node.rule_count = start, size, depth, rule_count, 0
        node.fallback = LEFT
        node.risk, weight, impurity = _measure(growth, members, rows, harvest.values[node_count])
        waiting, node_count = waiting - 1, node_count + 1
        if size < limits.min_split or depth >= limits.max_depth or node.risk <= limits.min_risk:
            continue
        # A gain that is next to nothing beside the impurity is rounding error.
        rules[0].credit, rules[0].first_level = 1e-10 * impurity, level_count
        draw = mix(np.uint64(growth.seed)) + np.uint64(start << 32 | size)  # no other node affects it
        left_size, known = _choose_split(growth, limits, members, runs, weight, rows, table, scratch, draw, rules[0])
        if left_size == 0:
            continue
        surrogates = limits.all_surrogates or known < size
        node.rule_count, level_count, lean = complete_rules(
            growth, members, runs, rows.weight, scratch, surrogates, rules, harvest.levels
        )
        rule_count, undecided = rule_count + node.rule_count, 0
        if known < size:
            more_lean, sent_left, undecided = place_undecided(
                growth, members, rows.weight, scratch, rules[: node.rule_count], harvest.levels
            )
            lean, left_size = lean + more_lean, left_size + sent_left
        node.fallback = RIGHT if lean > 0 else LEFT
        left_size += undecided * (node.fallback == LEFT)
        _move_rows(members, scratch, node.fallback, left_size, growth.rows[~depth & 1][start:])
        if not rebuilds and depth + 1 < limits.max_depth and max(left_size, size - left_size) >= limits.min_split:
            partition(runs, scratch.side, scratch.shift, left_size * width, growth.entries[~depth & 1][start * width :])
        for child_start, child_size in ((start + left_size, size - left_size), (start, left_size)):
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = child_start, child_size, depth + 1
            waiting += 1
    return waiting, node_count, rule_count, level_count


@borrowing_inline
def _measure(growth: Growth, members: np.ndarray, rows: NodeRows, value: np.ndarray) -> tuple[float, float, float]:
    """Fill `rows` and the node's `value`. Returns its risk, weight and impurity."""
    # Sums are taken from the first target, so that a constant target has no rounding error to split on.
    origin, weight, offset, squares = growth.targets[members[0]], 0.0, 0.0, 0.0
    for position in range(len(members)):
        own_weight, deviation = growth.weights[members[position]], growth.targets[members[position]] - origin
        rows.weight[position], rows.amount[position] = own_weight, deviation
        weight, offset = weight + own_weight, offset + own_weight * deviation
    if growth.classes <= 2:
        offset, total = offset / weight, 0.0
        for position in range(len(members)):
            deviation = rows.amount[position] - offset
            rows.amount[position] = rows.weight[position] * deviation
            squares += rows.amount[position] * deviation
            total += rows.amount[position]
        rows.total[0], value[-1] = total, origin + offset
        if growth.classes == 0:
            return squares, weight, squares
        value[0] = 1 - origin - offset
        return weight * min(abs(offset), 1 - abs(offset)), weight, squares
    for output in range(len(value)):
        rows.total[output] = 0.0
    for position in range(len(members)):
        rows.output[position], rows.amount[position] = int(growth.targets[members[position]]), rows.weight[position]
        rows.total[rows.output[position]] += rows.weight[position]
    largest = 0.0
    for output in range(len(value)):
        value[output], largest = rows.total[output] / weight, max(largest, rows.total[output])
        squares += rows.total[output] * (1 - value[output])
    return weight - largest, weight, squares


@borrowing_inline
def _swap_in(drawn: np.ndarray, place: int, draw: np.uint64) -> None:
    """One step of a Fisher-Yates shuffle, so that a node pays only for the features it tries. It undoes itself."""
    bits = mix(draw + np.uint64(place) * np.uint64(0x9E3779B97F4A7C15))
    other = place + (np.int64(bits >> np.uint64(32)) * (len(drawn) - place) >> 32)
    drawn[place], drawn[other] = drawn[other], drawn[place]


@borrowing_inline
def _choose_split(
    growth: Growth,
    limits: Limits,
    members: np.ndarray,
    runs: np.ndarray,
    weight: float,
    rows: NodeRows,
    table: LevelTable,
    scratch: Scratch,
    draw: np.uint64,
    rule: Any,
) -> tuple[int, int]:
    """Improve on `rule.credit`, and mark each row's side. Returns how many rows go left, and how many are decided."""
    size, left_size, known, rebuilds = len(members), 0, 0, len(growth.tails.starts) > 0
    for position in range(size if rebuilds else 0):
        scratch.positions[members[position]] = position
    swaps = 0
    for tried in range(len(scratch.drawn)):
        if tried >= limits.max_features and left_size:
            break
        if limits.max_features < len(scratch.drawn):
            _swap_in(scratch.drawn, tried, draw)
            swaps += 1
        feature = scratch.drawn[tried]
        whole = runs if rebuilds else runs[feature * size : (feature + 1) * size]
        if rebuilds:
            count = read_tail(growth.tails, feature, members, scratch.positions, whole)
            if not count or not (
                growth.categorical[feature] or may_gain(whole, count, rows, weight, limits.min_leaf, rule.credit)
            ):
                continue
            rebuild_run(growth.tails, feature, count, scratch.shift, whole)
        present, known_weight = without_gaps(whole, rows, weight)
        run = whole[:present]
        if len(run) < 2 * limits.min_leaf or run[0] >> 32 == run[-1] >> 32 or known_weight <= 0:
            continue
        if growth.categorical[feature]:
            arrange_levels(run, rows, table, known_weight, limits.min_leaf)
            run = table.arranged[:present]
        cut, rule.credit = best_cut(run, rows, known_weight, limits.min_leaf, rule.credit)
        if cut:
            left_size, known, rule.feature, rule.flipped = cut, len(run), feature, False
            for index in range(known):
                scratch.side[run[index] & POSITION] = index >= cut
            for entry in whole[known:]:
                scratch.side[entry & POSITION] = UNDECIDED
    for place in range(swaps - 1, -1, -1):
        _swap_in(scratch.drawn, place, draw)
    return left_size, known


@borrowing_inline
def _move_rows(members: np.ndarray, scratch: Scratch, fallback: int, left_size: int, children: np.ndarray) -> None:
    """List the children's rows, and note the shift from each row's position to its new one."""
    right = 0
    for position in range(len(members)):
        side = fallback if scratch.side[position] == UNDECIDED else scratch.side[position]
        new_position = right if side else position - right
        children[np.uint64(new_position + left_size * side)] = members[position]
        scratch.side[position], scratch.shift[position] = side, new_position - position
        right += side
