"""Itemsets as a prefix tree: a node stands for the items on its path from the top."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.rules.baskets import ITEMS, insert_sorted, positions_by_key
from duckmine.runtime.job import require_memory
from duckmine.runtime.threads import parallel_blocks

TOP = -1
# A tree that holds all subsets has no longer itemset than this, so the places of a path fit the bits of an integer.
LONGEST = 62
FEWER = "raise min_support or min_count, or lower max_size"


class Tree(NamedTuple):
    """For each node, its parent (or `TOP`), last item and number of items as int32, and its int64 count.

    Siblings come in order of item. A count of 0 marks a node that only leads to others.
    """

    parents: np.ndarray
    items: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray


class Children(NamedTuple):
    """The children of node n are `nodes[starts[n + 1] : starts[n + 2]]`, and their items are at the same places."""

    starts: np.ndarray
    nodes: np.ndarray
    items: np.ndarray


def children_of(tree: Tree) -> Children:
    starts, nodes = positions_by_key(tree.parents + 1, len(tree.parents) + 1)
    return Children(starts, nodes, tree.items[nodes])


@borrowing_inline
def _child(children: Children, node: int, item: int) -> int:
    """The node's child for `item`, which must exist."""
    low = children.starts[node + 1]
    span = children.starts[node + 2] - low
    while span > 1:
        half = span >> 1
        low += half * (children.items[np.uint64(low + half)] <= item)
        span -= half
    return children.nodes[low]


@borrowing_inline
def read_path(tree: Tree, node: int, path: np.ndarray) -> int:
    """Put the node's items first in `path`, in rising order, and say how many there are."""
    size = tree.sizes[node]
    for place in range(size - 1, -1, -1):
        path[place] = tree.items[node]
        node = tree.parents[node]
    return size


@borrowing_inline
def subset_node(children: Children, path: np.ndarray, places: int) -> int:
    """The node of the items of `path` at the set bits of `places`, in a tree that holds all subsets."""
    node = TOP
    while places:
        node = _child(children, node, path[lowest_bit(places)])
        places &= places - 1
    return node


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Join trees, each of whose first items come after those of the one before."""
    shifts = np.cumsum([0] + [len(tree.parents) for tree in trees[:-1]]).tolist()
    moved = [
        t._replace(parents=t.parents + (t.parents != TOP) * np.int32(s)) for t, s in zip(trees, shifts, strict=True)
    ]
    return Tree(*map(np.concatenate, zip(*moved, strict=True)))


def union(trees: Sequence[Tree]) -> Tree:
    """Every itemset of the trees once, shortest first, with the counts of its copies added up."""
    joined = concatenate(trees)
    # The extra last place is where TOP points.
    merged = np.full(len(joined.parents) + 1, TOP)
    levels, total = [], 0
    for size in range(1, joined.sizes.max(initial=1) + 1):
        nodes = np.flatnonzero(joined.sizes == size)
        keys, copy_of = np.unique(merged[joined.parents[nodes]] * ITEMS + joined.items[nodes], return_inverse=True)
        merged[nodes] = total + copy_of
        total += len(keys)
        levels.append((*np.divmod(keys, ITEMS), np.full(len(keys), size), np.bincount(copy_of, joined.counts[nodes])))
    parents, items, sizes, counts = map(np.concatenate, zip(*levels, strict=True))
    return Tree(parents.astype(np.int32), items.astype(np.int32), sizes.astype(np.int32), counts.astype(np.int64))


def select(tree: Tree, kept: np.ndarray) -> Tree:
    """The nodes where `kept` is true, which it must be for their parents too."""
    renumbered = np.append(np.cumsum(kept) - 1, TOP).astype(np.int32)
    return Tree(renumbered[tree.parents[kept]], tree.items[kept], tree.sizes[kept], tree.counts[kept])


def item_lists(tree: Tree, nodes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and values of a list for each of the int32 `nodes`: the int64 `labels` of its items, sorted."""
    offsets = np.zeros(len(nodes) + 1, np.int64)
    np.cumsum(tree.sizes[nodes], out=offsets[1:])
    # DuckDB copies the lists, and each row has its measures beside them.
    require_memory(20 * offsets[-1] + 100 * len(nodes), f"a result of {len(nodes):,} rows", FEWER)
    values = np.empty(offsets[-1], np.int64)
    parallel_blocks(_fill_lists, len(nodes), 16_384, tree.parents, labels[tree.items], nodes, offsets, values)
    return offsets, values


@borrowing_kernel
def _fill_lists(
    start: int,
    stop: int,
    parents: np.ndarray,
    labels: np.ndarray,
    nodes: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in range(start, stop):
        node = nodes[row]
        for filled in range(offsets[row], offsets[row + 1]):
            insert_sorted(values, offsets[row], filled, labels[node])
            node = parents[node]
