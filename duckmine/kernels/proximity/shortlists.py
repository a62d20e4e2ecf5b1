"""Where a search puts the candidates that it finds for a block of queries."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import aligned_zeros, load, shift_in, splat, store, where_below

NO_ROW = 2**31 - 1
# A longer list of the nearest is a heap until `put_in_order`.
_LONGEST_SORTED = 256


class Shortlists(NamedTuple):
    """Query i is the row `queries[i]` of group `groups[i]`, and takes candidates no farther than `limits[i]`.

    If `own`, the queries are the searched points themselves, and none is its own neighbour. Nor is any candidate
    taken that is not `beyond` that distance.
    With `k` above 0, row i of `distances` and `rows` holds the k best, by distance and then by row, and the limit
    falls to the k-th. Otherwise `counts[i]` counts the candidates until there are `enough`, and all queries share
    one list: distances in `distances[0]`, queries in `rows[0]` and rows in `rows[1]`. Its length is `counts[-1]`,
    and once that is more than there is room for, the queries give up. Distances are reduced, as in tree_walk.py.
    """

    k: int
    own: bool
    beyond: float
    enough: int
    queries: np.ndarray
    groups: np.ndarray
    limits: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    counts: np.ndarray


def for_nearest(queries: np.ndarray, groups: np.ndarray, k: int, own: bool, beyond: float) -> Shortlists:
    shape = len(queries), -(-k // 8) * 8
    limits, distances, rows = np.full(len(queries), np.inf), aligned_zeros(shape), aligned_zeros(shape, np.int64)
    distances[:], rows[:] = np.inf, NO_ROW
    return Shortlists(k, own, beyond, 0, queries, groups, limits, distances, rows, np.zeros(0, np.int64))


def for_all(queries: np.ndarray, groups: np.ndarray, limits: np.ndarray, room: int, enough: int) -> Shortlists:
    distances, rows = np.empty((1, room)), np.empty((2, room), np.int64)
    return Shortlists(
        0, True, -1.0, enough, queries, groups, limits, distances, rows, np.zeros(len(queries) + 1, np.int64)
    )


def put_in_order(lists: Shortlists) -> None:
    if lists.k > _LONGEST_SORTED:
        order = np.argsort(lists.distances)
        distances = np.take_along_axis(lists.distances, order, axis=1)
        # Sorting by two keys takes three times as long.
        tied = (distances[:, 1 : lists.k] == distances[:, : lists.k - 1]).any(axis=1)
        order[tied] = np.lexsort((lists.rows[tied], lists.distances[tied]))
        lists.rows[:], lists.distances[:] = np.take_along_axis(lists.rows, order, axis=1), distances


@borrowing_inline
def offer(lists: Shortlists, slot: int, distance: float, row: int) -> None:
    """Hand over a candidate that was within the limit of query `slot` when it was measured."""
    if distance <= lists.beyond or (lists.own and row == lists.queries[slot]):
        return
    if lists.k > 0:
        if lists.k <= _LONGEST_SORTED:
            _insert(lists, slot, distance, row)
        else:
            _replace_worst(lists.distances[slot], lists.rows[slot], lists.k, distance, row)
        lists.limits[slot] = min(lists.limits[slot], lists.distances[slot, np.uint32(lists.k - 1)])
        return
    at = lists.counts[-1]
    if at < lists.rows.shape[1]:
        lists.distances[0, at], lists.rows[0, at], lists.rows[1, at] = distance, lists.queries[slot], row
    lists.counts[-1] = at + 1
    lists.counts[slot] += 1
    if lists.counts[slot] >= lists.enough or at >= lists.rows.shape[1] > 0:
        lists.limits[slot] = -np.inf


@borrowing_inline
def start_over(lists: Shortlists, slot: int) -> None:
    """Empty a list of the nearest, and lift its limit."""
    lists.limits[slot] = np.inf
    for rank in range(lists.k):
        lists.distances[slot, rank], lists.rows[slot, rank] = np.inf, NO_ROW


@borrowing_inline
def loses_ties(lists: Shortlists, slot: int, distance: float, row: int) -> bool:
    """Whether the k-th best is at `distance` and has a lower row, so that no candidate from there on can enter."""
    last = np.uint32(lists.k - 1)
    return lists.k > 0 and distance == lists.distances[slot, last] and row > lists.rows[slot, last]


@borrowing_inline
def _insert(lists: Shortlists, slot: int, distance: float, row: int) -> None:
    """Insertion sort with no branch: each lane keeps its entry, or takes the new one, or that of the lane below."""
    width = lists.rows.shape[1]
    new_distance, new_row = splat(distance), splat(row)
    just_above = splat(np.int64(np.float64(distance).view(np.int64) + 1).view(np.float64))
    lower_distances, lower_rows = new_distance, new_row
    for at in range(slot * width, (slot + 1) * width, 8):
        distances, rows = load(lists.distances, at), load(lists.rows, at)
        stays_below = where_below(rows, new_row, just_above, new_distance)
        moving_distances = where_below(distances, stays_below, new_distance, distances)
        moving_rows = where_below(distances, stays_below, new_row, rows)
        store(lists.rows, at, where_below(distances, stays_below, rows, shift_in(lower_rows, moving_rows)))
        shifted = shift_in(lower_distances, moving_distances)
        store(lists.distances, at, where_below(distances, stays_below, distances, shifted))
        lower_distances, lower_rows = moving_distances, moving_rows


@borrowing_inline
def _replace_worst(distances: np.ndarray, rows: np.ndarray, k: int, distance: float, row: int) -> None:
    """A binary heap that runs backwards, so that the worst is at k - 1, as in a sorted list."""
    at = child = k - 1
    while child >= 0 and (distances[child] > distance or (distances[child] == distance and rows[child] > row)):
        distances[at], rows[at] = distances[child], rows[child]
        distances[child], rows[child] = distance, row
        at, child = child, 2 * child - k
        if child > 0:
            left, right = distances[child - 1], distances[child]
            child -= left > right or (left == right and rows[child - 1] > rows[child])
