"""Sends rows down stored trees."""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.trees.arrays import Trees
from duckmine.kernels.trees.rules import LEFT, RIGHT, UNDECIDED, side_of_level
from duckmine.kernels.trees.terms import SPARSE_SHARE, Terms, terms_of, value_at
from duckmine.runtime.threads import parallel_blocks

# Trees are summed in brackets of this many, here and in SQL, so that both round alike.
TREES_IN_A_BRACKET = 32

_STEPS_A_BLOCK = 2**21
_ROWS_IN_A_SET = 64
_NO_LEVEL = 62  # the bit for a missing value or an unseen level
_STEP = np.dtype([("threshold", np.float64), ("feature", np.uint32), ("exits", np.int32, 3)])


class Routes(NamedTuple):
    """Trees laid out for descent, with a step for each rule. A *place* is a step's number, or `~node` for a leaf.

    A step has an exit to a place for each side; that for an undecided row leads to the next surrogate, or the
    fallback. Each tree's steps start at `first_steps`. A category's levels start at its step's `first_levels`.
    If there are any, `level_bits` has for each step the listed levels as bits, and those that go right. The first is
    negative if a level has no bit, and 0 for a number.
    """

    roots: np.ndarray
    first_steps: np.ndarray
    steps: np.ndarray
    first_levels: np.ndarray
    levels: np.ndarray
    level_bits: np.ndarray
    mean_depth: float


class _Walkers(NamedTuple):
    """The place of each row, the sets of those that are not at a leaf yet, and the sums of the bracket so far.

    A set of rows is the bits of an integer. With terms, for each feature `holders` has those with a value, and
    `lowest` is no higher than their values.
    """

    places: np.ndarray
    active: np.ndarray
    bracket: np.ndarray
    holders: np.ndarray
    lowest: np.ndarray
    pending: np.ndarray


def routes_of(trees: Trees) -> Routes:
    steps, places = np.empty(len(trees.rules), _STEP), np.empty(len(trees.nodes) + 1, np.int32)
    tree_count, mean_depth = _lay_out(trees.nodes, trees.rules, trees.thresholds, steps, places)
    roots = places[:tree_count][::-1].copy()
    first_steps = np.append(np.where(roots < 0, len(steps), roots), len(steps))
    first_steps[::-1] = np.minimum.accumulate(first_steps[::-1])
    first_levels = np.append(0, np.cumsum(trees.level_counts) if len(trees.levels) else 0)
    levels = trees.levels.astype(np.int32)
    level_bits = np.zeros((len(first_levels) - 1 if len(levels) else 0, 2), np.int64)
    _set_level_bits(first_levels, levels, level_bits)
    return Routes(roots, first_steps, steps, first_levels, levels, level_bits, mean_depth)


@borrowing_kernel
def _set_level_bits(first_levels: np.ndarray, levels: np.ndarray, level_bits: np.ndarray) -> None:
    for step in range(len(level_bits)):
        for listed in levels[first_levels[step] : first_levels[step + 1]]:
            bit = 1 << (listed >> 1) if listed >> 1 < _NO_LEVEL else -1
            level_bits[step, 0] |= bit
            level_bits[step, 1] |= bit * (listed & 1)


@borrowing_kernel
def _lay_out(
    nodes: np.ndarray, rules: np.ndarray, thresholds: np.ndarray, steps: np.ndarray, stack: np.ndarray
) -> tuple[int, float]:
    """Read backwards, a split's children are the last two subtrees on the `stack`, and the roots stay there."""
    height, stop, visits, rows = 0, len(rules), 0.0, 0.0
    for node in range(len(nodes) - 1, -1, -1):
        place, first = ~node, stop - (nodes[node] & 7)
        if first < stop:
            height -= 2
            children = stack[height + 1], stack[height]
            place = children[nodes[node] >> 3 & 1]
            for rule in range(stop - 1, first - 1, -1):
                step, flipped = steps[rule], rules[rule] & 1
                step.threshold, step.feature = thresholds[rule], np.uint32(rules[rule]) >> 1
                step.exits[LEFT], step.exits[RIGHT] = children[flipped], children[1 - flipped]
                step.exits[UNDECIDED], place = place, rule
        visits, rows = visits + (nodes[node] >> 4), rows + (nodes[node] >> 4) * (first == stop)
        stack[height], height, stop = place, height + 1, first
    return height, visits / rows


def sum_over_trees(
    routes: Routes,
    leaf_values: np.ndarray,
    values: np.ndarray,
    terms: Any,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
) -> np.ndarray:
    """For each row of the (n, d) `values`, the sum of the (nodes, k) `leaf_values` that it reaches in its own trees.

    `terms` is a CSR matrix of further features, or None. Rows that share their trees are quicker side by side.
    """
    if terms is not None and values.size + terms.nnz >= (1 - SPARSE_SHARE) * (values.size + np.prod(terms.shape)):
        values, terms = np.hstack([values, terms.toarray()]), None
    features = np.require(values, np.float64, ["C", "W"]), terms_of(terms, values.shape[1])
    sums = np.zeros((len(values), leaf_values.shape[1]))

    def add_block(start: int, stop: int) -> None:
        size = stop - start if terms is None else _ROWS_IN_A_SET
        width = 0 if terms is None else values.shape[1] + terms.shape[1]
        walkers = _Walkers(
            places=np.empty(size, np.int32),
            active=np.empty(1 + size // _ROWS_IN_A_SET, np.int64),
            bracket=np.zeros((sums.shape[1], size)),
            holders=np.zeros(width, np.int64),
            lowest=np.empty(width),
            pending=np.empty((_ROWS_IN_A_SET + 1, 2), np.int64),
        )
        if terms is not None:
            walkers.holders[: values.shape[1]], walkers.lowest[: values.shape[1]] = -1, -np.inf
        _add_trees(start, stop, routes, leaf_values, *features, first_tree, tree_count, walkers, sums)

    block = _STEPS_A_BLOCK / (routes.mean_depth * tree_count.max(initial=1))
    parallel_blocks(add_block, len(values), 1 << int(math.log2(min(max(block, 256), 4096))))
    return sums


@borrowing_kernel
def _add_trees(
    start: int,
    stop: int,
    routes: Routes,
    leaf_values: np.ndarray,
    values: np.ndarray,
    terms: Terms,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
    walkers: _Walkers,
    sums: np.ndarray,
) -> None:
    has_terms = len(walkers.holders) > 0
    while start < stop:
        size, first, count = 1, first_tree[start], tree_count[start]
        while size < min(stop - start, len(walkers.places)) and first_tree[start + size] == first:
            size += 1
        places, bracket = walkers.places[:size], walkers.bracket
        for row in range(size if has_terms else 0):
            _hold_terms(terms, start + row, 1 << row, walkers)
        for tree in range(count):
            if has_terms:
                _descend_in_sets(routes, routes.roots[first + tree], values, terms, start, walkers, size)
            else:
                walkers.pending[0, 0] = _read_ahead(routes, first + tree, size)
                _descend(routes, routes.roots[first + tree], values[start:], places, walkers.active)
            for output in range(sums.shape[1]):
                for row in range(size):
                    bracket[output, row] += leaf_values[np.uint32(~places[row]), output]
                for row in range(size if (tree + 1) % TREES_IN_A_BRACKET == 0 or tree + 1 == count else 0):
                    sums[start + row, output] += bracket[output, row]
                    bracket[output, row] = 0.0
        for index in range(terms.starts[start], terms.starts[start + size]) if has_terms else range(0):
            walkers.holders[terms.features[index]] = 0
        start += size


@borrowing_inline
def _hold_terms(terms: Terms, row: int, bit: int, walkers: _Walkers) -> None:
    for index in range(terms.starts[row], terms.starts[row + 1]):
        feature, amount = terms.features[index], terms.amounts[index]
        lowest = walkers.lowest[feature] if walkers.holders[feature] else np.inf
        walkers.lowest[feature] = min(lowest, amount) if amount == amount else -np.inf
        walkers.holders[feature] |= bit


@borrowing_inline
def _read_ahead(routes: Routes, tree: int, rows: int) -> bool:
    """Brings a tree into the cache by reading it from start to end, which is quicker than the jumps of many rows.

    The caller must store the result, or the compiler drops the reads.
    """
    first, stop, total = routes.first_steps[tree], routes.first_steps[tree + 1], 0.0
    for step in range(first, stop if stop - first < 16 * rows else 0, 2):
        total += routes.steps[np.uint64(step)].threshold
    return total > 0


@borrowing_inline
def side_at(routes: Routes, place: np.uint32, value: float) -> np.uint64:
    """Numbers and small categories take no branch, as rows meet them in no order that could be foreseen."""
    side = np.uint64(value >= routes.steps[place].threshold) + np.uint64(UNDECIDED * (value != value))
    if not len(routes.levels):
        return side
    listed, right = routes.level_bits[place, 0], routes.level_bits[place, 1]
    if listed < 0:
        levels = routes.levels[routes.first_levels[place] : routes.first_levels[place + 1]]
        return np.uint64(side_of_level(levels, int(value))) if value == value else side
    code = int(value if (value >= 0) & (value < _NO_LEVEL) else _NO_LEVEL)
    is_unlisted = (listed != 0) & (listed >> code & 1 == 0)
    return side | np.uint64(right >> code & 1) | np.uint64(UNDECIDED * is_unlisted)


@borrowing_inline
def _descend(routes: Routes, root: int, values: np.ndarray, places: np.ndarray, active: np.ndarray) -> None:
    """Find the rows' `places` in one tree. All take a step in turn, with no branch, so that their loads overlap."""
    for row in range(len(places)):
        places[row] = root
    firsts = range(0, len(places), _ROWS_IN_A_SET)
    for index, first in enumerate(firsts):
        active[index] = ~(-2 << min(len(places) - first, _ROWS_IN_A_SET) - 1)
    goes_on = root >= 0
    while goes_on:
        goes_on = False
        for index, first in enumerate(firsts):
            rows, remaining = active[index], 0
            while rows:
                bit, rows = lowest_bit(rows), rows & (rows - 1)
                walker = np.uint64(first + bit)
                place = np.uint32(places[walker])
                step = routes.steps[place]
                following = places[walker] = step.exits[side_at(routes, place, values[walker, step.feature])]
                remaining |= int(following >= 0) << bit
            active[index] = remaining
            goes_on |= remaining != 0


@borrowing_inline
def _descend_in_sets(
    routes: Routes, root: int, values: np.ndarray, terms: Terms, first: int, walkers: _Walkers, size: int
) -> None:
    """Trees on terms are long chains, of which a row has few links. All the rows that lack one pass it at once."""
    pending, waiting = walkers.pending, np.uint64(1)
    pending[0, 0], pending[0, 1] = root, ~(-2 << size - 1)
    while waiting:
        waiting -= np.uint64(1)
        place, rows = pending[waiting, 0], pending[waiting, 1]
        while place >= 0 and rows:
            step = routes.steps[np.uint32(place)]
            holders, side_of_zero = rows & walkers.holders[step.feature], np.int64(step.threshold <= 0)
            if not holders and step.threshold > 0:
                place = step.exits[LEFT]
                continue
            other = undecided = 0
            if 0 < step.threshold <= walkers.lowest[step.feature]:
                other, holders = holders, 0
            while holders:
                row, holders = lowest_bit(holders), holders & (holders - 1)
                side = np.int64(side_at(routes, np.uint32(place), value_at(values, terms, first + row, step.feature)))
                other, undecided = other | (side == 1 - side_of_zero) << row, undecided | (side == UNDECIDED) << row
            for side, leaving in ((1 - side_of_zero, other), (np.int64(UNDECIDED), undecided)):
                pending[waiting, 0], pending[waiting, 1] = step.exits[side], leaving
                waiting, rows = waiting + np.uint64(leaving != 0), rows ^ leaving
            place = step.exits[side_of_zero]
        while rows:
            walkers.places[np.uint64(lowest_bit(rows))], rows = place, rows & (rows - 1)


def leaves_reached(tree: Trees, values: np.ndarray, terms: Any = None) -> np.ndarray:
    """The node at which each row ends in one tree."""
    numbers, ones = np.arange(len(tree.nodes), dtype=np.float64)[:, None].copy(), np.ones(len(values), np.int64)
    return sum_over_trees(routes_of(tree), numbers, values, terms, ones - 1, ones)[:, 0].astype(np.int64)
