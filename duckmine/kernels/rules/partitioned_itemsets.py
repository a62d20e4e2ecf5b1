"""Itemsets of baskets that are held a partition at a time, with the same answer as if they were held together.

A frequent itemset has at least its share of its count in some partition. So one pass gathers each partition's
frequent itemsets, and a second counts them all (Savasere, Omiecinski and Navathe, "An efficient algorithm for
mining association rules in large databases", 1995). The passes take and give plain arrays, and may run anywhere.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.rules.baskets import (
    ITEM_BITS,
    ITEMS,
    Baskets,
    Tally,
    count_of,
    fill_bitsets,
    intersect,
    positions_by_key,
    words_for,
)
from duckmine.kernels.rules.eclat import ALL, CLOSED, Quota, mine
from duckmine.kernels.rules.itemset_tree import (
    FEWER,
    LONGEST,
    TOP,
    Children,
    Tree,
    children_of,
    concatenate,
    read_path,
    select,
    subset_node,
    union,
)
from duckmine.kernels.space.row_order import mix
from duckmine.runtime.job import require_memory
from duckmine.runtime.parts import Parts
from duckmine.runtime.threads import parallel_blocks

# How many itemsets may be held on the way to a result, if max_results is not larger still.
WORKING_LIMIT = 10_000_000


class Partitions(NamedTuple):
    """`baskets` has a part for each partition, in order of group.

    No basket is divided. `spread[item]` is the number of partitions that the item's group is spread over.
    """

    baskets: Parts
    spread: np.ndarray


def plan_partitions(groups: np.ndarray, lines: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the first partition of its group and their number, from each item's group and lines.

    Only a group of more than `capacity` lines is spread.
    """
    sizes = np.bincount(groups, lines).astype(np.int64)
    return ((np.cumsum(sizes) - sizes) // capacity)[groups], np.maximum(-(-sizes // capacity), 1)[groups]


def deal_lines(lines: np.ndarray, first: np.ndarray, spread: np.ndarray, count: int) -> list[np.ndarray]:
    """Divide lines among `count` partitions by a hash of their basket, so that each gets a fair sample."""
    starts, positions = positions_by_key(_partition_of_lines(lines, first, spread), count)
    return np.split(lines[positions], starts[1:-1])


@kernel
def _partition_of_lines(lines: np.ndarray, first: np.ndarray, spread: np.ndarray) -> np.ndarray:
    partitions = np.empty(len(lines), np.int32)
    for index, line in enumerate(lines):
        item, draw = line & (ITEMS - 1), np.int64(mix(np.uint64(line >> ITEM_BITS)) >> np.uint64(32))
        partitions[index] = first[item] + (draw * spread[item] >> 32)
    return partitions


def frequent_itemsets(partitions: Partitions, min_counts: np.ndarray, max_size: int, kind: int, limit: int) -> Tree:
    """What `mine` would give on all partitions together, though perhaps in another order."""
    if partitions.spread.max() == 1:
        tree = concatenate(partitions.baskets.map(mine, min_counts, max_size, kind, limit))
    else:
        shares = -(-min_counts // partitions.spread)
        # It takes the itemsets of one more item to tell which are closed or maximal.
        longest = max_size + (kind != ALL)
        # Some candidates will prove infrequent, so there may be more of them than of results.
        most = 2 * max(limit, WORKING_LIMIT)
        candidates = union(partitions.baskets.map(mine, shares, longest, ALL, most, int(partitions.spread.max())))
        counts = np.sum(partitions.baskets.map(count_itemsets, candidates), axis=0)
        tree = select(candidates._replace(counts=counts), counts >= min_counts[candidates.items])
        if kind != ALL:
            covered = tree.sizes > max_size
            parallel_blocks(_mark_covered, len(covered), 65_536, tree, children_of(tree), kind == CLOSED, covered)
            tree.counts[covered] = 0
    Quota(limit, "itemsets").add(int(np.count_nonzero(tree.counts)), len(tree.counts))
    return tree


def count_itemsets(baskets: Baskets, tree: Tree) -> np.ndarray:
    """How many of the baskets hold each itemset of a `union`, whose top nodes come first."""
    children, counts = children_of(tree), np.zeros(len(tree.items), np.int64)
    roots = tree.items[tree.parents == TOP]
    rows = np.diff(children.starts[1 : len(roots) + 2]) + tree.sizes.max(initial=0) + 2
    room = rows * ((np.diff(baskets.starts)[roots] + 63) // 64)
    require_memory(8 * room.max(initial=0), "counting itemsets", FEWER)

    def count_block(start: int, stop: int) -> None:
        bits, stack = np.empty(room[start:stop].max(), np.int64), np.empty(len(counts), np.int32)
        _count_below(start, stop, baskets, tree, children, Tally.of(baskets), bits, stack, counts)

    parallel_blocks(count_block, len(roots), len(roots) // 256 + 1)
    return counts


@kernel
def _count_below(
    start: int,
    stop: int,
    baskets: Baskets,
    tree: Tree,
    children: Children,
    tally: Tally,
    bits: np.ndarray,
    stack: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Walk the branches of the top nodes `start` to `stop`, with a bitset for each item and for each depth."""
    slots = tally.slots
    for top in range(start, stop):
        root = tree.items[top]
        counts[top] = count_of(baskets, root)
        # The tree holds all subsets of its itemsets, so every item of a branch is a child of its top node.
        companions = children.items[children.starts[top + 1] : children.starts[top + 2]]
        if counts[top] == 0 or len(companions) == 0:
            continue
        own, words = len(companions) + 1, words_for(counts[top])
        slots[root] = own
        for index, item in enumerate(companions):
            slots[item] = index + 1
        fill_bitsets(baskets, root, False, tally, own + 1, bits)
        stack[0], waiting = top, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if node != top:
                row = own + tree.sizes[node] - 1
                counts[node] = intersect(bits, words, row - 1, slots[tree.items[node]], row)
            for below in children.nodes[children.starts[node + 1] : children.starts[node + 2]]:
                stack[waiting] = below
                waiting += 1
        slots[root] = 0
        for item in companions:
            slots[item] = 0


@kernel
def _mark_covered(start: int, stop: int, tree: Tree, children: Children, same_count: bool, covered: np.ndarray) -> None:
    """Mark the itemsets that are one item short of a node's, and perhaps only those with its count."""
    path = np.empty(LONGEST, np.int32)
    for node in range(start, stop):
        size = read_path(tree, node, path)
        for dropped in range(size):
            subset = subset_node(children, path, (1 << size) - 1 - (1 << dropped))
            if subset != TOP and (not same_count or tree.counts[subset] == tree.counts[node]):
                covered[subset] = True
