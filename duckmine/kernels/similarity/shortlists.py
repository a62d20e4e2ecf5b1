"""Where a search puts the candidates that it finds for a block of queries.

Keeping the k nearest in order would cost k steps for each candidate. Instead a list takes them as they come, drops its
farther ones whenever it is full, and is sorted once, when it settles.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.similarity.candidates import Buckets, bucket_sort, buckets_for, keep_nearer

NO_ROW = 2**31 - 1
# Room for the most that are offered at once, and for a vector after them.
_SPARE = 40


class Shortlists(NamedTuple):
    """Query i is the row `queries[i]` of group `groups[i]`, and takes candidates no farther than `limits[i]`.

    If `own`, the queries are the searched points themselves, and none is its own neighbour. Nor is any candidate
    taken that is not `beyond` that distance. Distances are reduced, as in tree_walk.py.

    With `k` above 0, row i of `distances` and `rows` has `counts[i]` candidates, and the limit falls as they come.
    Of those at the limit, none above `last_rows[i]` is among the k best.

    Otherwise `counts[i]` counts the candidates until there are `enough`, and all queries share one list: distances in
    `distances[0]`, queries in `rows[0]` and rows in `rows[1]`. Its length is `counts[-1]`, and once that is more than
    there is room for, the queries give up.
    """

    k: int
    own: bool
    beyond: float
    enough: int
    queries: np.ndarray
    groups: np.ndarray
    limits: np.ndarray
    last_rows: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    counts: np.ndarray
    buckets: Buckets


def for_nearest(queries: np.ndarray, groups: np.ndarray, k: int, own: bool, beyond: float) -> Shortlists:
    width = k + k // 2 + 4 + _SPARE
    distances, rows = np.empty((len(queries), width)), np.empty((len(queries), width), np.int32)
    limits, last_rows = np.full(len(queries), np.inf), np.full(len(queries), NO_ROW)
    counts = np.zeros(len(queries), np.int64)
    return Shortlists(
        k, own, beyond, 0, queries, groups, limits, last_rows, distances, rows, counts, buckets_for(width)
    )


def for_all(queries: np.ndarray, groups: np.ndarray, limits: np.ndarray, room: int, enough: int) -> Shortlists:
    distances, rows = np.empty((1, room)), np.empty((2, room), np.int32)
    last_rows, counts = np.full(len(queries), NO_ROW), np.zeros(len(queries) + 1, np.int64)
    return Shortlists(
        0, True, -1.0, enough, queries, groups, limits, last_rows, distances, rows, counts, buckets_for(0)
    )


@borrowing_inline
def offer(lists: Shortlists, slot: int, distance: float, row: int) -> None:
    """Hand over a candidate that was within the limit of query `slot` when it was measured."""
    if lists.k > 0:
        _note_count(lists, slot, _append(lists, slot, lists.counts[slot], _own_row(lists, slot), distance, row))
    elif row != _own_row(lists, slot):
        _add_pair(lists, slot, distance, row)


@borrowing_inline
def offer_lanes(lists: Shortlists, slot: int, lanes: int, distances: np.ndarray, rows: np.ndarray) -> None:
    """`offer` the candidate i for each of up to 32 bits i that are set in `lanes`."""
    count, own = lists.counts[slot], _own_row(lists, slot)
    while lanes:
        lane = np.uint32(lowest_bit(lanes))
        lanes &= lanes - 1
        if lists.k > 0:
            count = _append(lists, slot, count, own, distances[lane], rows[lane])
        elif rows[lane] != own:
            _add_pair(lists, slot, distances[lane], rows[lane])
    if lists.k > 0:
        _note_count(lists, slot, count)


@borrowing_inline
def _own_row(lists: Shortlists, slot: int) -> int:
    return lists.queries[slot] if lists.own else -1


@borrowing_inline
def _append(lists: Shortlists, slot: int, count: int, own: int, distance: float, row: int) -> int:
    lists.distances[slot, np.uint64(count)], lists.rows[slot, np.uint64(count)] = distance, row
    return count + ((row != own) & (distance > lists.beyond))


@borrowing_inline
def _note_count(lists: Shortlists, slot: int, count: int) -> None:
    lists.counts[slot] = count
    if count >= lists.rows.shape[1] - _SPARE:
        _make_room(lists, slot)


@borrowing_inline
def _make_room(lists: Shortlists, slot: int) -> None:
    count, limit = keep_nearer(lists.distances[slot], lists.rows[slot], lists.counts[slot], lists.k)
    if 2 * count > lists.k + lists.rows.shape[1] - _SPARE:  # as when many are tied
        bucket_sort(lists.distances[slot, :count], lists.rows[slot, :count], lists.k, lists.buckets)
        count, limit = lists.k, lists.distances[slot, lists.k - 1]
        lists.last_rows[slot] = lists.rows[slot, lists.k - 1]
    elif limit < lists.limits[slot]:
        lists.last_rows[slot] = NO_ROW
    lists.counts[slot], lists.limits[slot] = count, limit


@borrowing_inline
def _add_pair(lists: Shortlists, slot: int, distance: float, row: int) -> None:
    at = lists.counts[-1]
    if at < lists.rows.shape[1]:
        lists.distances[0, at], lists.rows[0, at], lists.rows[1, at] = distance, lists.queries[slot], row
    lists.counts[-1] = at + 1
    lists.counts[slot] += 1
    if lists.counts[slot] >= lists.enough or at >= lists.rows.shape[1] > 0:
        lists.limits[slot] = -np.inf


@borrowing_inline
def settle(lists: Shortlists, slot: int) -> None:
    """Put the k best first, by distance and then by row, with infinity and `NO_ROW` for any that are lacking."""
    distances, rows, count, last = lists.distances[slot], lists.rows[slot], lists.counts[slot], lists.k - 1
    if count == lists.k and rows[last] == lists.last_rows[slot]:
        return
    if 2 * count > 3 * lists.k:
        count, _ = keep_nearer(distances, rows, count, lists.k)
    bucket_sort(distances[:count], rows[:count], lists.k, lists.buckets)
    for rank in range(count, lists.k):
        distances[rank], rows[rank] = np.inf, NO_ROW
    lists.counts[slot], lists.last_rows[slot] = min(count, lists.k), rows[last]
    lists.limits[slot] = min(lists.limits[slot], distances[last])


@borrowing_kernel
def settle_all(lists: Shortlists) -> None:
    for slot in range(len(lists.queries)):
        settle(lists, slot)


@borrowing_inline
def start_over(lists: Shortlists, slot: int) -> None:
    """Empty a list of fewer than k, and lift its limit."""
    lists.limits[slot], lists.counts[slot] = np.inf, 0


@borrowing_inline
def loses_ties(lists: Shortlists, slot: int, distance: float, row: int) -> bool:
    """Whether the k-th best is at `distance` and has a lower row, so that no candidate from there on can enter."""
    return distance == lists.limits[slot] and row > lists.last_rows[slot]
