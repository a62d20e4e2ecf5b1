"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), without ever holding the neighbourhoods."""

import threading
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.similarity.neighbors import NeighborSearch, Pairs, reduced_radii
from duckmine.kernels.similarity.point_tree import PointTree
from duckmine.kernels.similarity.tree_walk import Walk, descend, new_walk, next_node, scan_leaf
from duckmine.kernels.space.disjoint_sets import all_leaders, find_leader, unite
from duckmine.kernels.space.metrics import Space
from duckmine.kernels.space.search_space import hashes_by_group, in_safe_units
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_blocks

_UNKNOWN, _NO_CORE = -2, -1


def density_clusters(space: Space, offsets: np.ndarray, eps: float, min_points: int) -> np.ndarray:
    """Each row's cluster, numbered from 1 and largest first within its group, or 0 for noise."""
    if min_points > np.diff(offsets).max():
        return np.zeros(offsets[-1], np.int32)
    scaled, exponents = in_safe_units(space, offsets)
    with np.errstate(over="ignore"):
        radii = np.ldexp(eps, exponents)
    search = NeighborSearch(scaled, offsets, by_levels=False)  # only in one tree can linking skip whole nodes
    numbers = search.renumber()
    others = search.count_within(radii, min_points - 1)
    is_core = others >= min_points - 1
    clusters = _link_on_tree(search, is_core, radii) if search.tree else _link_pairs(search, is_core, radii)
    hashes = np.empty(len(numbers), np.uint64)
    hashes[numbers] = hashes_by_group(scaled, offsets)

    def join_nearest_core(pairs: Pairs) -> None:
        queries, cores, distances = (column[is_core[pairs.rows]] for column in pairs)
        order = np.lexsort((hashes[cores], distances, queries))
        nearest = order[np.diff(queries[order], prepend=-1) > 0]
        clusters[queries[nearest]] = clusters[cores[nearest]]

    clusters[~is_core] = -1
    search.visit_within(~is_core & (others > 0), radii[search.groups], join_nearest_core)
    return _numbered(clusters, search.groups, hashes)[numbers]


def _numbered(leaders: np.ndarray, groups: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Numbers the clusters, given each row's leading row or -1.

    Clusters of one size are ordered by the values of their rows.
    """
    sizes, signatures = np.bincount(leaders + 1)[1:], np.zeros(len(leaders) + 1, np.uint64)
    np.add.at(signatures, leaders, hashes)
    clusters = np.flatnonzero(sizes)
    clusters = clusters[np.lexsort((signatures[clusters], -sizes[clusters], groups[clusters]))]
    numbers = np.zeros(len(leaders) + 1, np.int32)
    numbers[clusters] = 1 + np.arange(len(clusters)) - np.searchsorted(groups[clusters], groups[clusters])
    return numbers[leaders]


def _link_pairs(search: NeighborSearch, is_core: np.ndarray, radii: np.ndarray) -> np.ndarray:
    leaders, lock = np.arange(len(is_core)), threading.Lock()

    def link(pairs: Pairs) -> None:
        with lock:
            _unite_cores(leaders, pairs, is_core)

    search.visit_within(is_core, radii[search.groups], link)
    return all_leaders(leaders)


@borrowing_kernel
def _unite_cores(leaders: np.ndarray, pairs: Pairs, is_core: np.ndarray) -> None:
    for pair in range(len(pairs.rows)):
        if is_core[pairs.rows[pair]]:
            unite(leaders, pairs.queries[pair], pairs.rows[pair])


class _Links(NamedTuple):
    """Disjoint sets of rows, which are numbered by their tree positions.

    `members[node]` is a core point once all those of the node share its set. `reaches_out` marks the points that
    may have neighbours before their own block of leaves.
    """

    is_core: np.ndarray
    limits: np.ndarray
    groups: np.ndarray
    leaders: np.ndarray
    members: np.ndarray
    reaches_out: np.ndarray


def _link_on_tree(search: NeighborSearch, is_core: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Link within blocks of leaves in parallel, which share no sets, and then across blocks."""
    tree, space, rows = search.tree, search.space, len(is_core)
    assert tree is not None
    limits, members = reduced_radii(radii, space.metric), np.full(len(tree.start), _UNKNOWN)
    links = _Links(is_core, limits, search.groups, np.arange(rows), members, np.ones(rows, bool))
    block = max(1, min(1024, search.block_size // 2))

    def link_within(first: int, last: int) -> None:
        _link_leaves(first, last, tree.start[first], tree, space.values, links, new_walk())

    parallel_blocks(link_within, tree.leaves, block)
    for first in range(block, tree.leaves, 1 + block // 16):
        checkpoint(first, tree.leaves)
        _link_leaves(first, min(first + 1 + block // 16, tree.leaves), 0, tree, space.values, links, new_walk())
    return all_leaders(links.leaders)


@borrowing_kernel
def _link_leaves(
    first: int, last: int, floor: int, tree: PointTree, values: np.ndarray, links: _Links, walk: Walk
) -> None:
    """Unite each core point of these leaves with its core neighbours at the positions from `floor` up to its own."""
    for position in range(tree.start[first], tree.stop[last - 1]):
        if not (links.is_core[position] and links.reaches_out[position]):
            continue
        links.reaches_out[position] = False
        query, limit = values[position], links.limits[links.groups[position]]
        node, depth = tree.roots[links.groups[position]], 0
        while node >= 0:
            start, stop, member = tree.start[node], tree.stop[node], _UNKNOWN
            if floor <= start and stop <= position:
                member = _shared_member(tree, links, node)
            if stop <= floor:
                links.reaches_out[position] = True
            elif start >= position or member == _NO_CORE:
                pass
            elif member >= 0 and find_leader(links.leaders, member) == find_leader(links.leaders, position):
                pass  # which keeps the time from growing with the size of the neighbourhoods
            elif node < tree.leaves:
                lanes = scan_leaf(tree, node, query, limit, walk) & ((1 << (min(stop, position) - start)) - 1)
                while lanes:
                    other = start + lowest_bit(lanes)
                    lanes &= lanes - 1
                    if links.is_core[other]:
                        unite(links.leaders, position, other)
                        lanes = 0 if member >= 0 else lanes
            else:
                depth = descend(tree, node, query, walk, depth)
            node, depth, _ = next_node(tree, walk, depth, limit)


@borrowing_inline
def _shared_member(tree: PointTree, links: _Links, node: int) -> int:
    """A core point whose set holds all those of the node, if that is known from its points or its children."""
    if links.members[node] == _UNKNOWN:
        shared, is_leaf = _NO_CORE, node < tree.leaves
        first, stop = (
            (tree.start[node], tree.stop[node]) if is_leaf else (tree.first_child[node], tree.last_child[node] + 1)
        )
        for part in range(first, stop):
            member = (part if links.is_core[part] else _NO_CORE) if is_leaf else links.members[part]
            if member == _UNKNOWN:
                return _UNKNOWN
            if member >= 0:
                root = find_leader(links.leaders, member)
                if shared >= 0 and root != shared:
                    return _UNKNOWN
                shared = root
        links.members[node] = shared
    return links.members[node]
