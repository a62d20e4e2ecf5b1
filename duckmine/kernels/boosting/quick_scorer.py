"""Sums small trees without descending them, as QuickScorer does (Lucchese and others 2015).

A row's possible leaves are the bits of an integer. Each split that would send it right clears those of the split's left
side, and the lowest bit that remains is its leaf. That takes no branch, so a vector tests eight rows at once.

Splits on a category of many levels are looked up instead: a tree has a table of the bits that each level leaves.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, lowest_bit, splat, store, where_below
from duckmine.kernels.trees.arrays import Trees, right_offsets, roots_of
from duckmine.kernels.trees.descent import TREES_IN_A_BRACKET
from duckmine.kernels.trees.terms import Terms, terms_of
from duckmine.runtime.threads import parallel_blocks

MOST_LEAVES = 64
_ROWS = 32  # four vectors
_NO_LEVEL = 62  # the bit for a missing value or an unseen level
_TESTS_IN_A_BLOCK = 2**25
_MOST_IN_TABLES = 2**25
_TABLE = np.dtype([("slot", "i8"), ("start", "i8"), ("levels", "i8")])
_SPLIT = np.dtype([("threshold", "f8"), ("right_levels", "i8"), ("kept_leaves", "i8"), ("start", "i8")])


class ScoredTrees(NamedTuple):
    """Each tree's `splits` begin at its `first_splits`, and its `leaf_values` at that plus the tree's number.

    Some rows at a time are laid out by input, in the `slots` of the inputs in use. A split reads them from its `start`.
    Each tree's `tables` begin at its `first_tables`. A table's `masks` end with that of any other value.
    """

    splits: np.ndarray
    first_splits: np.ndarray
    leaf_values: np.ndarray
    slots: np.ndarray
    tables: np.ndarray
    first_tables: np.ndarray
    masks: np.ndarray


class _ScoredBlock(NamedTuple):
    """A slot has two lines of `numbers` and two of `levels`, as bits.

    A missing number lies below all values in one line, and above them in the other.
    """

    numbers: np.ndarray
    levels: np.ndarray
    leaves: np.ndarray
    bracket: np.ndarray


def forest_of(trees: Trees) -> ScoredTrees | None:
    """None if a tree has too many leaves, or the tables would be too large."""
    is_split, roots = trees.rule_counts > 0, roots_of(trees.rule_counts)
    if np.diff(roots).max() >= 2 * MOST_LEAVES:
        return None
    nodes, leaves_before = np.flatnonzero(is_split), np.append(0, np.cumsum(~is_split))
    first = leaves_before[nodes] - leaves_before[roots[roots.searchsorted(nodes, "right") - 1]]
    on_the_left = leaves_before[nodes + right_offsets(trees.rule_counts)[nodes]] - leaves_before[nodes]
    used, slots_of_splits = np.unique(trees.features, return_inverse=True)
    slots = np.full(used.max(initial=0) + 1, -1)
    slots[used] = np.arange(len(used))

    splits, fallbacks = np.zeros(len(nodes), _SPLIT), trees.fallbacks[nodes].astype(np.int64)
    splits["threshold"] = trees.thresholds
    splits["kept_leaves"] = ~(((1 << on_the_left) - 1) << first)
    splits["start"] = (2 * slots_of_splits + fallbacks) * _ROWS
    right_levels = -fallbacks & 2**63 - 1
    owners = np.repeat(np.arange(len(nodes)), trees.level_counts)
    flips = (trees.levels & 1 ^ fallbacks[owners]) << np.minimum(trees.levels >> 1, _NO_LEVEL)
    np.bitwise_xor.at(right_levels, owners, flips)
    splits["right_levels"] = right_levels
    first_splits = roots - leaves_before[roots]
    tables = _tables_of(trees, splits, first_splits, fallbacks)
    return tables and ScoredTrees(splits, first_splits, trees.values[~is_split, 0], slots, *tables)


def _tables_of(
    trees: Trees, splits: np.ndarray, first_splits: np.ndarray, fallbacks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Makes tables for the splits that list a level with no bit of its own.

    Those then send no row right by themselves.
    """
    ends = trees.level_counts.cumsum()
    listing = np.flatnonzero(trees.level_counts)
    wide = listing[trees.levels[ends[listing] - 1] >> 1 >= _NO_LEVEL]
    slots = splits["start"][wide] // (2 * _ROWS)
    keys, table_of_split = np.unique(first_splits.searchsorted(wide, "right") - 1 << 32 | slots, return_inverse=True)
    tables = np.zeros(len(keys), _TABLE)
    tables["slot"] = keys & 2**32 - 1
    np.maximum.at(tables["levels"], table_of_split, (trees.levels[ends[wide] - 1] >> 1) + 1)
    sizes = tables["levels"] + 1
    if sizes.sum() > _MOST_IN_TABLES:
        return None
    tables["start"] = sizes.cumsum() - sizes
    masks = np.full(sizes.sum(), -1)
    spans = np.column_stack([ends[wide] - trees.level_counts[wide], ends[wide]])
    _clear_leaves(
        tables[table_of_split], splits["kept_leaves"][wide], fallbacks[wide], spans, trees.levels.copy(), masks
    )
    splits["right_levels"][wide] = 0
    return tables, (keys >> 32).searchsorted(np.arange(len(first_splits))), masks


@borrowing_kernel
def _clear_leaves(
    tables: np.ndarray,
    kept: np.ndarray,
    fallbacks: np.ndarray,
    spans: np.ndarray,
    levels: np.ndarray,
    masks: np.ndarray,
) -> None:
    """For each split, in the masks of the levels that it sends right. Its listed `levels` are those of its span."""
    for split in range(len(tables)):
        listed = spans[split, 0]
        for level in range(tables[split].levels + 1):
            side = fallbacks[split]
            if listed < spans[split, 1] and levels[listed] >> 1 == level:
                side = levels[listed] & 1
                listed += 1
            masks[tables[split].start + level] &= kept[split] if side else -1


def sum_of_leaves(
    forest: ScoredTrees, values: np.ndarray, terms: Any, first_tree: np.ndarray, tree_count: np.ndarray
) -> np.ndarray:
    """For each row, over its own trees. Rows that share their trees must be side by side to be quick."""
    features = np.require(values, np.float64, ["C", "W"]), terms_of(terms, values.shape[1])
    sums, shape = np.zeros(len(values)), (2 * (forest.slots.max() + 1), _ROWS)

    def add_block(start: int, stop: int) -> None:
        block = _ScoredBlock(
            aligned_zeros(shape), aligned_zeros(shape, np.int64), np.empty(_ROWS, np.int64), np.zeros(_ROWS)
        )
        _add_trees(start, stop, forest, *features, first_tree, tree_count, block, sums)

    tests = tree_count.max(initial=0) * len(forest.leaf_values) // (len(forest.first_splits) - 1)
    parallel_blocks(add_block, len(values), _ROWS * min(1 + _TESTS_IN_A_BLOCK // _ROWS // (tests + 1), 128))
    return sums


@borrowing_kernel
def _add_trees(
    start: int,
    stop: int,
    forest: ScoredTrees,
    values: np.ndarray,
    terms: Terms,
    first_tree: np.ndarray,
    tree_count: np.ndarray,
    block: _ScoredBlock,
    sums: np.ndarray,
) -> None:
    while start < stop:
        size, first, count = 1, first_tree[start], tree_count[start]
        while size < min(stop - start, _ROWS) and first_tree[start + size] == first:
            size += 1
        for row in range(size):
            for feature in range(min(values.shape[1], len(forest.slots))):
                _lay_out(block, forest.slots[feature], row, values[start + row, feature])
        _lay_out_terms(block, forest.slots, terms, start, size, True)
        for tree in range(count):
            first_split = forest.first_splits[first + tree]
            _find_leaves(forest.splits[first_split : forest.first_splits[first + tree + 1]], block)
            for table in forest.tables[forest.first_tables[first + tree] : forest.first_tables[first + tree + 1]]:
                for row in range(_ROWS):
                    value = block.numbers[2 * table.slot, row]
                    level = int(value) if 0 <= value < table.levels else table.levels
                    block.leaves[row] &= forest.masks[table.start + level]
            leaf_values = forest.leaf_values[first_split + first + tree :]
            for row in range(_ROWS):
                block.bracket[row] += leaf_values[np.uint64(lowest_bit(block.leaves[row]))]
            if (tree + 1) % TREES_IN_A_BRACKET == 0 or tree + 1 == count:
                for row in range(size):
                    sums[start + row] += block.bracket[row]
                for row in range(_ROWS):
                    block.bracket[row] = 0
        _lay_out_terms(block, forest.slots, terms, start, size, False)
        start += size


@borrowing_inline
def _lay_out(block: _ScoredBlock, slot: int, row: int, value: float) -> None:
    if slot >= 0:
        block.numbers[2 * slot, row] = value if value == value else -np.inf
        block.numbers[2 * slot + 1, row] = value if value == value else np.inf
        level = 1 << (int(value) if 0 <= value < _NO_LEVEL else _NO_LEVEL)
        block.levels[2 * slot, row] = block.levels[2 * slot + 1, row] = level


@borrowing_inline
def _lay_out_terms(block: _ScoredBlock, slots: np.ndarray, terms: Terms, start: int, size: int, is_set: bool) -> None:
    """Set these rows' terms, or else clear them."""
    for row in range(size if len(terms.starts) else 0):
        for entry in range(terms.starts[start + row], terms.starts[start + row + 1]):
            if terms.features[entry] < len(slots):
                _lay_out(block, slots[terms.features[entry]], row, terms.amounts[entry] if is_set else 0.0)


@borrowing_inline
def _find_leaves(splits: np.ndarray, block: _ScoredBlock) -> None:
    a = b = c = d = splat(np.int64(-1))
    for index in range(len(splits)):
        split = splits[index]
        kept, start = splat(split.kept_leaves), split.start
        if split.threshold == split.threshold:
            threshold = splat(split.threshold)
            a = where_below(load(block.numbers, start), threshold, a, a & kept)
            b = where_below(load(block.numbers, start + 8), threshold, b, b & kept)
            c = where_below(load(block.numbers, start + 16), threshold, c, c & kept)
            d = where_below(load(block.numbers, start + 24), threshold, d, d & kept)
        else:
            right, one = splat(split.right_levels), splat(np.int64(1))
            a = where_below(load(block.levels, start) & right, one, a, a & kept)
            b = where_below(load(block.levels, start + 8) & right, one, b, b & kept)
            c = where_below(load(block.levels, start + 16) & right, one, c, c & kept)
            d = where_below(load(block.levels, start + 24) & right, one, d, d & kept)
    store(block.leaves, 0, a)
    store(block.leaves, 8, b)
    store(block.leaves, 16, c)
    store(block.leaves, 24, d)
