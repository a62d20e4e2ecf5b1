"""Neighbours of dense points under any metric, from a `PointTree`.

The points of one leaf walk the tree together. Each node is then fetched once for all of them, and the processor
overlaps their work, where a lone query would wait for each of its own results.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, lowest_bit, splat, store, where_below
from duckmine.kernels.similarity.point_tree import FAN_OUT, LEAF_SIZE, PointTree
from duckmine.kernels.similarity.shortlists import Shortlists, loses_ties, offer_lanes, settle, start_over
from duckmine.kernels.similarity.tree_walk import MAX_DEPTH, Walk, descend, new_walk, next_node, scan_leaf

NO_GROUP = -1  # a query of this group finds nothing
_MARGIN = 0.3  # of the gap between the farthest and the mean; more makes more offers, and less more second walks


class _Party(NamedTuple):
    """Working space for up to 32 queries. Member m has its own `bounds[m]`, `distances[m]` and `lanes[m]`.

    A set of members is an integer with a bit for each. `wanted[depth, child]` are those that could reach the child.
    """

    bounds: np.ndarray
    distances: np.ndarray
    lanes: np.ndarray
    wanted: np.ndarray


class TreeSearch:
    """`queries` has the values of each row that may be a query."""

    def __init__(self, tree: PointTree, queries: np.ndarray) -> None:
        self.tree, self._queries = tree, queries

    @cached_property
    def _parties(self) -> np.ndarray:
        """Each row's leaf. A row that is not in the tree has a negative number to itself."""
        tree, parties = self.tree, ~np.arange(len(self._queries), dtype=np.int32)
        parties[tree.order] = np.arange(tree.leaves, dtype=np.int32).repeat((tree.stop - tree.start)[: tree.leaves])
        return parties

    def __call__(self, lists: Shortlists, together: bool = True) -> None:
        """Queries can walk `together` if they are numbered as the tree's rows are, and their lists are still empty."""
        party = _Party(
            bounds=aligned_zeros((LEAF_SIZE, MAX_DEPTH, FAN_OUT)),
            distances=aligned_zeros((LEAF_SIZE, LEAF_SIZE)),
            lanes=np.zeros(LEAF_SIZE, np.int64),
            wanted=np.zeros((MAX_DEPTH, FAN_OUT), np.int64),
        )
        values = self._queries.take(lists.queries, axis=0)
        parties = self._parties[lists.queries] if together else np.arange(len(values), dtype=np.int32)
        _search_tree(self.tree, values, parties, lists, party, new_walk())


@borrowing_kernel
def _search_tree(
    tree: PointTree, values: np.ndarray, parties: np.ndarray, lists: Shortlists, party: _Party, walk: Walk
) -> None:
    """`values` holds the block's queries. A party is a run of equal `parties`, from the slot `first` on.

    It starts with a limit guessed from the party before, which saves half of the offers. Members who find too few
    within that go again with none.
    """
    first = depth = int(np.int64(0))  # for a literal 0, numba would compile each helper a second time
    guess = np.inf
    while first < len(values):
        size = 0
        while first + size < len(values) and parties[first + size] == parties[first]:
            lists.limits[first + size] = min(lists.limits[first + size], guess)
            size += 1
        members = 0 if lists.groups[first] == NO_GROUP else (1 << size) - 1
        while members:
            node = tree.roots[lists.groups[first]]
            while node >= 0:
                if node < tree.leaves:
                    _visit_leaf(tree, node, values, lists, first, members, party, walk)
                else:
                    depth = _open_node(tree, node, values, lists, first, members, party, walk, depth)
                node, depth, _ = next_node(tree, walk, depth, np.inf)
                if node >= 0:
                    members = _visitors(tree, node, lists, first, party, depth - 1)
            members = _unfilled(lists, first, size)
        guess, first = _guess_limit(lists, first, size), first + size


@borrowing_inline
def _unfilled(lists: Shortlists, first: int, size: int) -> int:
    members = 0
    for slot in range(first, first + size if lists.k else first):
        settle(lists, slot)
        if lists.limits[slot] < lists.distances[slot, lists.k - 1]:
            start_over(lists, slot)
            members |= 1 << (slot - first)
    return members


@borrowing_inline
def _guess_limit(lists: Shortlists, first: int, size: int) -> float:
    """Guesses the limit for the party after a full one in its group: some way beyond the farthest k-th neighbour in
    this one.
    """
    stop = first + size
    if lists.k == 0 or size < LEAF_SIZE or stop == len(lists.groups) or lists.groups[stop] != lists.groups[first]:
        return np.inf
    farthest = total = 0.0
    for limit in lists.limits[first:stop]:
        farthest, total = max(farthest, limit), total + limit
    return farthest + _MARGIN * (farthest - total / size) if total < np.inf else np.inf


@borrowing_inline
def _slot(first: int, member: int) -> Any:
    """Unsigned, so that numba does not check for an index that counts from the end."""
    return np.uint32(first + member)


@borrowing_inline
def _first_of(members: int) -> tuple[Any, int]:
    """The lowest member of a set, and the rest."""
    return np.uint32(lowest_bit(members)), members & (members - 1)


@borrowing_inline
def _open_node(
    tree: PointTree,
    node: int,
    values: np.ndarray,
    lists: Shortlists,
    first: int,
    members: int,
    party: _Party,
    walk: Walk,
    depth: int,
) -> int:
    """`descend` for each member. The party takes the children in the order of their summed bounds."""
    rest = members
    while rest:
        member, rest = _first_of(rest)
        descend(tree, node, values[_slot(first, member)], Walk(walk.nodes, party.bounds[member], walk.distances), depth)
    for at in range(depth * FAN_OUT, (depth + 1) * FAN_OUT, 8):
        sums, wanted, rest = splat(0.0), splat(0), members
        while rest:
            member, rest = _first_of(rest)
            bounds = load(party.bounds[member], at)
            sums += bounds
            wanted += where_below(splat(lists.limits[_slot(first, member)]), bounds, splat(0), splat(1 << member))
        store(party.wanted, at, wanted)
        store(walk.bounds, at, where_below(splat(0), wanted, sums, splat(np.inf)))
    return depth + 1


@borrowing_inline
def _visitors(tree: PointTree, node: int, lists: Shortlists, first: int, party: _Party, depth: int) -> int:
    """Leave out the members whose limits have fallen since, and those for whom the node holds only later ties."""
    child = node - tree.first_child[tree.parent[node]]
    rest, visitors = party.wanted[depth, child], 0
    while rest:
        member, rest = _first_of(rest)
        slot, bound = _slot(first, member), party.bounds[member, depth, child]
        visitors |= ((bound <= lists.limits[slot]) > loses_ties(lists, slot, bound, tree.first_row[node])) << member
    return visitors


@borrowing_inline
def _visit_leaf(
    tree: PointTree,
    leaf: int,
    values: np.ndarray,
    lists: Shortlists,
    first: int,
    members: int,
    party: _Party,
    walk: Walk,
) -> None:
    """All members are measured before any makes its offers, so that no measuring waits for a mispredicted branch."""
    finders, rows = 0, tree.order[tree.start[leaf] :]
    while members:
        member, members = _first_of(members)
        own_walk = Walk(walk.nodes, walk.bounds, party.distances[member])
        lanes = scan_leaf(tree, leaf, values[_slot(first, member)], lists.limits[_slot(first, member)], own_walk)
        party.lanes[member] = lanes
        finders |= (lanes != 0) << member
    while finders:
        member, finders = _first_of(finders)
        offer_lanes(lists, _slot(first, member), party.lanes[member], party.distances[member], rows)
