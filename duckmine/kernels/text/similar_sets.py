"""Links the sets whose Jaccard similarity reaches a threshold, exactly, without comparing all pairs.

With members sorted from the rarest, two sets that overlap much share several of their first members, so only those
prefixes are indexed: Wang, Li and Feng, "Can We Beat the Prefix Filtering?" (2012). Sets are in order of size, and each
looks among those before it. No pair is stored: a link goes straight into a union-find.

A large group of similar sets has too many pairs to look at. So a set that has joined one passes over its other members,
and a second search finds their best matches.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, count_bits
from duckmine.kernels.space.disjoint_sets import all_leaders, find_leader, unite
from duckmine.kernels.space.scattered_rows import prefetch
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_map, threads_that_fit

_BLOCK = 128
# How many members the prefixes of a pair must share. Each one more makes them one longer, and candidates far fewer.
_LEAST_WANTED, _MEMBERS_FOR_ONE_MORE = 2, 8
_LARGE_GROUP = 64
_LONG_LIST = 256
_SIGNATURE_WORDS = 8
_SLACK = 1e-9  # keeps a bound from rounding past a pair that is just at the threshold


class _Sets(NamedTuple):
    """Set i is `members[offsets[i] : offsets[i + 1]]`. Its signature has a bit for each, which members may share."""

    offsets: np.ndarray
    members: np.ndarray
    signatures: np.ndarray


class _MemberIndex(NamedTuple):
    """Member m is in the sets `holders[offsets[m] : offsets[m + 1]]`."""

    offsets: np.ndarray
    holders: np.ndarray


class _Findings(NamedTuple):
    """One thread's links, and its working space."""

    leaders: np.ndarray
    group_sizes: np.ndarray
    """At each leader."""
    best: np.ndarray
    """The highest similarity of each set's links."""
    shared: np.ndarray
    """How often each set was met by the present query, counted from the query's own offset, so it needs no clearing."""
    candidates: np.ndarray
    in_query: np.ndarray
    """For each member, whether the present query has it."""
    skips: np.ndarray
    """For each entry of the index, how many after it are known to be in its group."""


def _no_findings(count: int, kinds: int, entries: int) -> _Findings:
    return _Findings(
        leaders=np.arange(count, dtype=np.int32),
        group_sizes=np.ones(count, np.int32),
        best=np.zeros(count),
        shared=np.zeros(count, np.uint32),
        candidates=np.zeros(count, np.int32),
        in_query=np.zeros(kinds, np.uint8),
        skips=np.zeros(entries, np.int32),
    )


def _search_in_blocks(
    search: Callable[[int, int, _Findings], None], queries: int, start: Callable[[], _Findings], spare_bytes: float
) -> list[_Findings]:
    """Each thread keeps its findings from block to block, and takes its blocks in rising order.

    One thread always runs. Others join it as far as their findings fit in `spare_bytes`.
    """
    findings = [start()]
    blocks = range(0, queries, _BLOCK)
    size = sum(array.nbytes for array in findings[0])
    findings += [start() for _ in range(min(threads_that_fit(size, size + spare_bytes), len(blocks)) - 1)]
    waiting = iter(blocks)

    def take_blocks(own: _Findings) -> None:
        for first in waiting:
            checkpoint(first, queries)
            search(first, min(first + _BLOCK, queries), own)

    parallel_map(take_blocks, findings)
    return findings


def link_similar(matrix: csr_array, threshold: float, spare_bytes: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row, which is not empty: a number that it shares with its group, and its best similarity or 0."""
    order = np.argsort(np.diff(matrix.indptr), kind="stable")
    sets = _rarest_first(matrix[order])
    count, kinds = matrix.shape
    sizes = np.diff(sets.offsets)
    least_overlaps = np.ceil(sizes * 2 * threshold / (1 + threshold) - _SLACK).astype(np.int64)  # with a larger set
    wanted = _LEAST_WANTED + sizes // _MEMBERS_FOR_ONE_MORE
    index = _index_of(sets, kinds, np.minimum(sizes - least_overlaps + wanted, sizes))
    first_of_size = np.searchsorted(sizes, np.arange(sizes[-1] + 2))

    def link_block(start: int, stop: int, own: _Findings) -> None:
        _link(start, stop, sets, index, first_of_size, threshold, own)

    leaders = np.arange(count, dtype=np.int32)
    best = np.zeros(count)
    start = partial(_no_findings, count, kinds, len(index.holders))
    for findings in _search_in_blocks(link_block, count, start, spare_bytes):
        _merge(leaders, findings.leaders)
        np.maximum(best, findings.best, out=best)
    leaders = all_leaders(leaders)
    _finish_large_groups(sets, kinds, np.bincount(leaders)[leaders] >= _LARGE_GROUP, best, spare_bytes)
    places = np.argsort(order)
    return leaders[places], best[places]


def _rarest_first(matrix: csr_array) -> _Sets:
    ranks = np.argsort(np.argsort(np.bincount(matrix.indices), kind="stable")).astype(np.int32)
    # Two transpositions sort the rows in linear time.
    ranked = csr_array((matrix.data, ranks[matrix.indices], matrix.indptr), matrix.shape).tocsc().tocsr()
    signatures = aligned_zeros((matrix.shape[0], _SIGNATURE_WORDS), np.int64)
    sets = _Sets(ranked.indptr.astype(np.int64), ranked.indices.astype(np.int32, copy=False), signatures)
    _sign(sets)
    return sets


def _positions(sets: _Sets) -> np.ndarray:
    """Of each member in its set."""
    starts = np.repeat(sets.offsets[:-1].astype(np.int32), np.diff(sets.offsets))
    return np.arange(len(sets.members), dtype=np.int32) - starts


def _index_of(sets: _Sets, kinds: int, prefixes: np.ndarray) -> _MemberIndex:
    members = sets.members[_positions(sets) < np.repeat(prefixes.astype(np.int32), np.diff(sets.offsets))]
    offsets = np.concatenate([[0], prefixes.cumsum()])
    by_member = csr_array((np.ones(len(members), bool), members, offsets), (len(prefixes), kinds)).tocsc()
    return _MemberIndex(by_member.indptr.astype(np.int64), by_member.indices.astype(np.int32, copy=False))


@borrowing_kernel
def _sign(sets: _Sets) -> None:
    for row in range(len(sets.signatures)):
        for member in sets.members[sets.offsets[row] : sets.offsets[row + 1]]:
            sets.signatures[row, (member >> 6) % _SIGNATURE_WORDS] |= 1 << (member & 63)


@borrowing_kernel
def _merge(leaders: np.ndarray, others: np.ndarray) -> None:
    for row in range(len(leaders)):
        unite(leaders, row, others[row])


@borrowing_inline
def _mark(sets: _Sets, query: int, in_query: np.ndarray, value: int) -> None:
    for member in sets.members[sets.offsets[query] : sets.offsets[query + 1]]:
        in_query[np.uint32(member)] = value


@borrowing_inline
def _similarity(sets: _Sets, query: int, other: int, in_query: np.ndarray, least: float) -> float:
    """Or 0, if the signatures show that it is below `least`: each bit that differs is a member of only one set."""
    first, last = sets.offsets[other], sets.offsets[other + 1]
    sizes = last - first + sets.offsets[query + 1] - sets.offsets[query]
    different = 0
    for word in range(_SIGNATURE_WORDS):
        different += count_bits(sets.signatures[query, word] ^ sets.signatures[other, word])
    if sizes - different < (least - _SLACK) * (sizes + different):
        return 0.0
    overlap = 0
    for entry in range(np.uint64(first), np.uint64(last)):
        overlap += in_query[np.uint32(sets.members[entry])]
    return overlap / (sizes - overlap)


@borrowing_kernel
def _try_link(sets: _Sets, query: int, other: int, threshold: float, found: _Findings) -> None:
    similarity = _similarity(sets, query, other, found.in_query, threshold)
    if similarity >= threshold:
        found.best[query], found.best[other] = max(found.best[query], similarity), max(found.best[other], similarity)
        first, second = find_leader(found.leaders, query), find_leader(found.leaders, other)
        if first != second:
            found.leaders[max(first, second)] = min(first, second)
            found.group_sizes[min(first, second)] += found.group_sizes[max(first, second)]


@borrowing_inline
def _past_own_group(index: _MemberIndex, entry: int, end: int, query: int, found: _Findings) -> int:
    """The next entry that is not in the query's group. The way there is kept for the next query."""
    start, leader = entry, find_leader(found.leaders, query)
    while entry < end and find_leader(found.leaders, index.holders[entry]) == leader:
        entry += 1 + found.skips[entry]
    if entry > start:
        found.skips[start] = entry - start - 1
    return entry


@borrowing_inline
def _meet(other: int, base: int, wanted: int, count: int, found: _Findings) -> int:
    """Count one more shared member, and list the set once it has the `wanted` number. Returns the list's length."""
    shared = found.shared[np.uint32(other)] = max(found.shared[np.uint32(other)], base) + 1
    found.candidates[np.uint64(count)] = other
    return count + (shared == base + wanted)


@borrowing_kernel
def _link(
    start: int,
    stop: int,
    sets: _Sets,
    index: _MemberIndex,
    first_of_size: np.ndarray,
    threshold: float,
    found: _Findings,
) -> None:
    for query in range(start, stop):
        base, size = sets.offsets[query], sets.offsets[query + 1] - sets.offsets[query]
        least_size = max(int(np.ceil(threshold * size - _SLACK)), 1)
        wanted = min(_LEAST_WANTED + least_size // _MEMBERS_FOR_ONE_MORE, least_size)
        _mark(sets, query, found.in_query, 1)
        for position in range(min(size - least_size + wanted, size)):
            # A larger set needs a larger overlap, and so would have shared enough members before this one.
            most_size = int(min((size - position + wanted - 1) * (1 + 1 / threshold) - size + _SLACK, size))
            low, high = first_of_size[least_size], min(first_of_size[max(most_size, 0) + 1], query)
            member = sets.members[base + position]
            entry, end = index.offsets[member], index.offsets[member + 1]
            entry = _first_at_least(index.holders, entry, end, low)
            if end - entry > _LONG_LIST + position and index.holders[entry + position] < query:
                _try_link(sets, query, index.holders[entry + position], threshold, found)  # to join early
            end = _first_at_least(index.holders, entry, end, high)
            count = 0
            if found.group_sizes[find_leader(found.leaders, query)] < _LARGE_GROUP:
                for other in index.holders[entry:end]:
                    count = _meet(other, base, wanted, count, found)
            else:
                entry = _past_own_group(index, entry, end, query, found)
                while entry < end:
                    count = _meet(index.holders[entry], base, wanted, count, found)
                    entry = _past_own_group(index, entry + 1, end, query, found)
            for other in found.candidates[:count]:
                prefetch(sets.signatures, other * _SIGNATURE_WORDS)
            for other in found.candidates[:count]:
                _try_link(sets, query, other, threshold, found)
        _mark(sets, query, found.in_query, 0)


@borrowing_inline
def _first_at_least(values: np.ndarray, low: int, high: int, value: int) -> int:
    if low < high and values[low] >= value:
        return low
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low


def _finish_large_groups(
    sets: _Sets, kinds: int, is_in_large_group: np.ndarray, best: np.ndarray, spare_bytes: float
) -> None:
    """Raise their `best` to the true one. Here each member's list starts with the sets in which it comes earliest."""
    queries = np.flatnonzero(is_in_large_group)
    if not len(queries):
        return
    owners = np.repeat(np.arange(len(best), dtype=np.int32), np.diff(sets.offsets))
    entries = np.flatnonzero(is_in_large_group[owners])
    positions = _positions(sets)[entries]
    order = np.argsort(sets.members[entries].astype(np.int64) << 32 | positions)
    offsets = np.concatenate([[0], np.bincount(sets.members[entries], minlength=kinds).cumsum()])
    index, positions = _MemberIndex(offsets, owners[entries[order]]), positions[order]

    def search_block(start: int, stop: int, own: _Findings) -> None:
        _best_matches(queries[start:stop], sets, index, positions, own._replace(best=best))

    _search_in_blocks(search_block, len(queries), partial(_no_findings, len(best), kinds, 0), spare_bytes)


@borrowing_kernel
def _best_matches(
    queries: np.ndarray, sets: _Sets, index: _MemberIndex, positions: np.ndarray, found: _Findings
) -> None:
    """When two sets meet for the second time, all but one of their earlier members are in only one of them.

    That bounds their similarity, by (size - position + 1) / (size + the other's position - 1).
    """
    for query in queries:
        base, size = sets.offsets[query], sets.offsets[query + 1] - sets.offsets[query]
        wanted = 2 if found.best[query] * size >= 1 else 1
        _mark(sets, query, found.in_query, 1)
        for position in range(size):
            latest = (size - position + wanted - 1) / found.best[query] - size + wanted - 1 + _SLACK
            member = sets.members[base + position]
            entry, end = index.offsets[member], index.offsets[member + 1]
            count = 0
            for other in index.holders[
                entry : _first_at_least(positions, entry, end, int(min(max(latest + 1, 0), 2**31)))
            ]:
                count = _meet(other, base, wanted, count, found)
            for other in found.candidates[:count]:
                if other != query:
                    similarity = _similarity(sets, query, other, found.in_query, found.best[query])
                    found.best[query] = max(found.best[query], similarity)
        _mark(sets, query, found.in_query, 0)
