"""Grows the nodes of a tree, depth first."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, long_kernel
from duckmine.kernels.space.row_order import mix
from duckmine.kernels.trees.choice import choose_split
from duckmine.kernels.trees.rules import LEFT, MAX_SURROGATES, RIGHT, UNDECIDED, set_thresholds
from duckmine.kernels.trees.runs import partition
from duckmine.kernels.trees.splits import LevelTable, NodeRows
from duckmine.kernels.trees.state import Growth, Harvest, Limits, Scratch
from duckmine.kernels.trees.surrogates import complete_rules, place_undecided


@long_kernel
def grow_nodes(
    growth: Growth,
    limits: Limits,
    pending: np.ndarray,
    waiting: int,
    budget: int,
    rows: NodeRows,
    table: LevelTable,
    scratch: Scratch,
    harvest: Harvest,
) -> tuple[int, int, int, int]:
    """Grow the `waiting` (start, size, depth) in `pending`, last first, until `budget` entries are read or room is out.

    Returns how many nodes are left in `pending`, and how many nodes, rules and levels were harvested.
    """
    node_count = rule_count = level_count = 0
    width, stride = len(growth.categorical), growth.rows.shape[1]
    hands_down = not len(growth.ranks) and not len(growth.tails.starts)
    runs_a_node = 1 if len(growth.tails.starts) else width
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
        runs = (growth.entries if depth else growth.root)[start:]
        tree, own_start = divmod(start, stride // len(growth.seeds))
        node = harvest.nodes[node_count]
        node.start, node.size, node.depth, node.first_rule, node.rule_count = start, size, depth, rule_count, 0
        node.fallback = LEFT
        node.risk, weight, impurity = _measure(growth, growth.weights[tree], members, rows, harvest.values[node_count])
        waiting, node_count = waiting - 1, node_count + 1
        if size < limits.min_split or depth >= limits.max_depth or node.risk <= limits.min_risk:
            continue
        # A gain that is next to nothing beside the impurity is rounding error.
        rules[0].credit, rules[0].first_level = 1e-10 * impurity, level_count
        draw = mix(growth.seeds[tree]) + np.uint64(own_start << 32 | size)  # no other node affects it
        left_size, known = choose_split(growth, limits, members, runs, weight, rows, table, scratch, draw, rules[0])
        if left_size == 0:
            continue
        surrogates = limits.all_surrogates or known < size
        node.rule_count, level_count, lean = complete_rules(
            growth, members, runs, rows.own, scratch, surrogates, rules, harvest.levels
        )
        rule_count, undecided = rule_count + node.rule_count, 0
        if known < size:
            more_lean, sent_left, undecided = place_undecided(
                growth, members, rows.own, scratch, rules[: node.rule_count], harvest.levels
            )
            lean, left_size = lean + more_lean, left_size + sent_left
        node.fallback = RIGHT if lean > 0 else LEFT
        left_size += undecided * (node.fallback == LEFT)
        _move_rows(members, scratch, node.fallback, left_size, growth.rows[~depth & 1][start:])
        if hands_down and depth + 1 < limits.max_depth and max(left_size, size - left_size) >= limits.min_split:
            for first in range(0, width * stride, stride):
                children = growth.entries[first + start :]
                partition(runs[first : first + size], scratch.side, scratch.shift, scratch.spare, children)
        for child_start, child_size in ((start + left_size, size - left_size), (start, left_size)):
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = child_start, child_size, depth + 1
            waiting += 1
    set_thresholds(harvest.rules[:rule_count], growth.values, growth.tails.terms)
    return waiting, node_count, rule_count, level_count


@borrowing_inline
def _measure(
    growth: Growth, weights: np.ndarray, members: np.ndarray, rows: NodeRows, value: np.ndarray
) -> tuple[float, float, float]:
    """Fill `rows` and the node's `value`. Returns its risk, weight and impurity."""
    # Sums are taken from the first target, so that a constant target has no rounding error to split on.
    origin, weight, offset, squares = growth.targets[members[0]], 0.0, 0.0, 0.0
    least = most = 0.0
    for position in range(len(members)):
        own_weight, deviation = weights[members[position]], growth.targets[members[position]] - origin
        rows.own[position].weight, rows.own[position].amount = own_weight, deviation
        weight, offset = weight + own_weight, offset + own_weight * deviation
        least, most = min(least, deviation), max(most, deviation)
    if growth.classes <= 2:
        offset, total = offset / weight, 0.0
        for position in range(len(members)):
            deviation = rows.own[position].amount - offset
            rows.own[position].amount = rows.own[position].weight * deviation
            squares += rows.own[position].amount * deviation
            total += rows.own[position].amount
        rows.total[0], value[-1] = total, origin + offset
        rows.span[0], rows.span[1] = least - offset, most - offset
        if growth.classes == 0:
            return squares, weight, squares
        value[0] = 1 - origin - offset
        return weight * min(abs(offset), 1 - abs(offset)), weight, squares
    rows.span[0], rows.span[1] = 0.0, 1.0
    for output in range(len(value)):
        rows.total[output] = 0.0
    for position in range(len(members)):
        rows.output[position], rows.own[position].amount = (
            int(growth.targets[members[position]]),
            rows.own[position].weight,
        )
        rows.total[rows.output[position]] += rows.own[position].weight
    largest = 0.0
    for output in range(len(value)):
        value[output], largest = rows.total[output] / weight, max(largest, rows.total[output])
        squares += rows.total[output] * (1 - value[output])
    return weight - largest, weight, squares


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
