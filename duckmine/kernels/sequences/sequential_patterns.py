"""Sequential patterns of sequences that are held a partition at a time, and the measures of patterns.

The two passes are those of partitioned_itemsets.py: each partition's frequent patterns, and then the counts of all.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.rules.eclat import Quota
from duckmine.kernels.rules.itemset_tree import FEWER, TOP, Tree, children_of, concatenate, select, union
from duckmine.kernels.rules.partitioned_itemsets import WORKING_LIMIT
from duckmine.kernels.sequences.prefix_span import Events, mine_patterns
from duckmine.runtime.job import require_memory
from duckmine.runtime.parts import Parts


def frequent_patterns(partitions: Parts, spread: np.ndarray, min_counts: np.ndarray, max_size: int, limit: int) -> Tree:
    """`partitions` are `Events`, and `spread[item]` is the number of them that the item's group is spread over."""
    if spread.max() == 1:
        tree = concatenate(partitions.map(_patterns_of, min_counts, max_size, limit, 1))
    else:
        shares, most = -(-min_counts // spread), 2 * max(limit, WORKING_LIMIT)
        candidates = union(partitions.map(_patterns_of, shares, max_size, most, int(spread.max())))
        counts = sum(partitions.each(_counts_of, candidates))
        tree = select(candidates._replace(counts=counts), counts >= min_counts[candidates.items >> 1])
    Quota(limit, "patterns").add(len(tree.counts), len(tree.counts))
    return tree


def _patterns_of(events: Events, min_counts: np.ndarray, max_size: int, limit: int, copies: int) -> Tree:
    return mine_patterns(events, min_counts, max_size, limit, copies)[0]


def _counts_of(events: Events, candidates: Tree) -> np.ndarray:
    counts = np.zeros(len(candidates.counts), np.int64)
    if len(counts):
        at_least_one, longest = np.ones(len(events.starts) - 1, np.int64), int(candidates.sizes.max())
        found, nodes = mine_patterns(events, at_least_one, longest, len(counts), guide=children_of(candidates))
        counts[nodes] = found.counts
    return counts


class Patterns(NamedTuple):
    """Pattern p has the steps `steps[p] : steps[p + 1]`, and step s the `items[places[s] : places[s + 1]]`.

    `before` is the count of the pattern without its last step, or 0, and `last` that of the last step alone.
    """

    steps: np.ndarray
    places: np.ndarray
    items: np.ndarray
    before: np.ndarray
    last: np.ndarray


def spelled_out(tree: Tree) -> Patterns:
    """A pattern for each node, in order."""
    count, ends = len(tree.sizes), np.cumsum(tree.sizes, dtype=np.int64)
    require_memory(50 * int(tree.sizes.sum()) + 100 * count, f"a result of {count:,} rows", FEWER)
    extensions = np.empty(tree.sizes.sum(), np.int32)
    before, last = np.zeros((2, count), np.int64)
    # A step alone is found by its parent and its last item, among the patterns of one step.
    keys = (tree.parents.astype(np.int64) << 32) + tree.items
    one_step = np.flatnonzero((tree.parents == TOP) | (tree.items & 1 == 0))
    one_step = one_step[np.argsort(keys[one_step])]
    tree = Tree(*map(np.ascontiguousarray, tree))
    _spell(tree, ends, keys[one_step], one_step, extensions, before, last)
    places = np.append(np.flatnonzero(extensions & 1), len(extensions))
    return Patterns(np.searchsorted(places, np.append(0, ends)), places, extensions >> 1, before, tree.counts[last])


@borrowing_kernel
def _spell(
    tree: Tree,
    ends: np.ndarray,
    keys: np.ndarray,
    nodes: np.ndarray,
    extensions: np.ndarray,
    before: np.ndarray,
    last: np.ndarray,
) -> None:
    """Each pattern is its parent's and one extension more. `last` gets the node of its last step alone."""
    parents, own, sizes, counts = tree
    for node, parent in enumerate(parents):
        extensions[ends[node] - 1] = own[node]
        for back in range(1, sizes[node]):
            extensions[ends[node] - 1 - back] = extensions[ends[parent] - back]
        begins_a_step = own[node] & 1
        if parent != TOP:
            before[node] = counts[parent] if begins_a_step else before[parent]
        key = ((TOP if begins_a_step else last[parent]) << 32) + own[node]
        low, span = 0, len(keys)
        while span > 1:
            low += (span >> 1) * (keys[low + (span >> 1)] <= key)
            span -= span >> 1
        last[node] = nodes[low]
