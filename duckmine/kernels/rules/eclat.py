"""Frequent, closed and maximal itemsets by a depth-first search over bitsets.

Each item in turn is the root: the search covers the itemsets in which it is the rarest, with one bit for each
basket that holds it (Eclat: Zaki, "Scalable algorithms for association mining", 2000). For closed and maximal
itemsets, an item that is in all of an itemset's baskets joins it at once; if the search has already passed that
item, the branch is a repeat and is dropped (Uno, Kiyomi and Arimura, "LCM ver. 2", 2004).

The whole state of a search is in arrays, so that it can pause to be cancelled, refused or given more room.
"""

import threading
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.rules.baskets import (
    Baskets,
    Tally,
    count_of,
    fill_bitsets,
    frequent_companions,
    intersect,
    words_for,
)
from duckmine.kernels.rules.itemset_tree import FEWER, TOP, Tree, concatenate
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_map

ALL, CLOSED, MAXIMAL = range(3)
KINDS = {"all": ALL, "closed": CLOSED, "maximal": MAXIMAL}

# A frame holds the ways to extend the first SIZE items of the path, in the rows FIRST to LAST of the bitsets.
# Those before NEXT have been passed, and those from STOP on are not to be tried.
FIRST, NEXT, STOP, LAST, SIZE = range(5)
# Where a search stands. RECORDED items of the path have nodes; ROOM is the length that the bitsets need.
ROOT, DEPTH, WORDS, MIN_COUNT, RECORDED, NODES, FOUND, ROOM = range(8)

_BLOCKS = 64
_WORDS_BETWEEN_PAUSES = 2**26
_BYTES_PER_NODE = 64


class TooMany(UserError):
    """More itemsets or rules than the limit allows."""


class Quota:
    """Counts results as several threads find them, and refuses once they pass `limit` or memory."""

    def __init__(self, limit: int, noun: str, copies: int = 1) -> None:
        self._limit, self._noun, self._copies = limit, noun, copies
        self._found = self._nodes = 0
        self._lock = threading.Lock()

    def add(self, found: int, nodes: int, foreseen: int = 0) -> None:
        """Count `found` results that take `nodes` nodes. There are sure to be `foreseen` in all."""
        with self._lock:
            self._found += found
            self._nodes += nodes
        total = max(self._found, foreseen)
        if total > self._limit:
            raise TooMany(f"there are more than {self._limit:,} {self._noun}; {FEWER}, or raise max_results")
        size = max(self._nodes, foreseen) * self._copies * _BYTES_PER_NODE
        require_memory(size, f"holding {total:,} {self._noun}", FEWER)


class ItemsetSearch(NamedTuple):
    """`found` has a row of parent, item, size and count for each new node."""

    state: np.ndarray
    frames: np.ndarray
    path: np.ndarray
    path_nodes: np.ndarray
    found: np.ndarray
    row_items: np.ndarray
    row_counts: np.ndarray
    bits: np.ndarray


def mine(baskets: Baskets, min_counts: np.ndarray, max_size: int, kind: int, limit: int, copies: int = 1) -> Tree:
    """The itemsets of up to `max_size` items whose count reaches `min_counts[item]`, an int64 of 1 or more.

    More than `limit` of them is refused, and so is a tree of which memory would not hold `copies`.
    """
    quota = Quota(limit, "itemsets", copies)
    shares = np.linspace(baskets.starts[0], baskets.starts[-1], _BLOCKS, endpoint=False)
    cuts = [*np.unique(np.searchsorted(baskets.starts, shares)).tolist(), len(min_counts)]

    def mine_block(block: int) -> Tree:
        search, tally = _new_search(cuts[block], baskets.longest), Tally.of(baskets)
        pieces, finished = [], False
        while not finished:
            checkpoint(block, len(cuts))
            if search.state[ROOM] > len(search.bits):
                search, tally = _with_room(search), Tally.of(baskets)
            finished = _advance(search, baskets, tally, cuts[block + 1], min_counts, max_size, kind)
            pieces.append(search.found[: search.state[FOUND]].copy())
            sizes, counts = pieces[-1][:, 2:].T
            # Every subset of a frequent itemset is frequent, so one long itemset shows that there are too many.
            subsets = 2 ** int(sizes.max(initial=0)) - 1 if kind == ALL else 0
            quota.add(int(np.count_nonzero(counts)), len(counts), subsets)
        parents, items, sizes, counts = np.concatenate(pieces).T
        return Tree(parents, items, sizes, counts.astype(np.int64))

    return concatenate(parallel_map(mine_block, range(len(cuts) - 1)))


def _new_search(root: int, longest: int) -> ItemsetSearch:
    state = np.zeros(ROOM + 1, np.int64)
    state[ROOT] = root
    path, path_nodes = np.empty((2, longest + 1), np.int32)
    frames, found = np.empty((longest + 2, SIZE + 1), np.int64), np.empty((longest + 16_384, 4), np.int32)
    row_items, row_counts = np.empty((2, 4096), np.int32)
    return ItemsetSearch(state, frames, path, path_nodes, found, row_items, row_counts, np.empty(4096, np.int64))


def _with_room(search: ItemsetSearch) -> ItemsetSearch:
    room = 2 * int(search.state[ROOM])
    require_memory(16 * room, "the search for itemsets", FEWER)
    larger = {}
    for name in ("row_items", "row_counts", "bits"):
        array = getattr(search, name)
        larger[name] = np.empty(room, array.dtype)
        larger[name][: len(array)] = array
    return search._replace(**larger)


@borrowing_kernel
def _advance(
    search: ItemsetSearch, baskets: Baskets, tally: Tally, stop: int, min_counts: np.ndarray, max_size: int, kind: int
) -> bool:
    """Search on until the root `stop`, and say so, or until it is time to pause."""
    state, frames = search.state, search.frames
    state[FOUND] = work = 0
    while work < _WORDS_BETWEEN_PAUSES and state[FOUND] + baskets.longest < len(search.found):
        top = state[DEPTH] - 1
        if state[ROOM] > len(search.bits):
            break
        if top < 0:
            if state[ROOT] == stop:
                return True
            work += 64 * baskets.longest * _open_root(search, baskets, tally, min_counts[state[ROOT]], kind != ALL)
        elif frames[top, NEXT] == frames[top, STOP]:
            state[DEPTH] -= 1
        else:
            rows = frames[top, LAST] - frames[top, FIRST]
            state[ROOM] = (frames[top, LAST] + rows + 2) * state[WORDS]
            if state[ROOM] <= len(search.bits):
                _extend(search, max_size, kind)
                work += rows * (state[WORDS] + 8)
    return False


@borrowing_inline
def _push(search: ItemsetSearch, first: int, untried: int, stop: int, last: int, size: int) -> None:
    frame = search.frames[search.state[DEPTH]]
    frame[FIRST], frame[NEXT], frame[STOP], frame[LAST], frame[SIZE] = first, untried, stop, last, size
    search.state[DEPTH] += 1


@borrowing_kernel
def _open_root(search: ItemsetSearch, baskets: Baskets, tally: Tally, min_count: int, rarer_too: bool) -> int:
    """Start on the next root, with a frame in which only the root is to be tried. Gives the words in a bitset."""
    state, root = search.state, search.state[ROOT]
    count = count_of(baskets, root)
    if count < min_count:
        state[ROOT] += 1
        return 0
    rows = 1 + frequent_companions(baskets, root, min_count, rarer_too, tally)
    words = words_for(count)
    state[WORDS], state[MIN_COUNT], state[ROOM] = words, min_count, rows * words
    if state[ROOM] <= len(search.bits):
        for row in range(1, rows):
            item = tally.kept[row - 1]
            search.row_items[row], search.row_counts[row], tally.slots[item] = item, count, row
        own = tally.slots[root]
        if rows > 2:
            fill_bitsets(baskets, root, rarer_too, tally, rows, search.bits)
        for item in tally.kept[: rows - 1]:
            tally.slots[item] = 0
        _push(search, 1, own, own + 1, rows, 0)
        state[ROOT] += 1
    return words


@borrowing_inline
def _extend(search: ItemsetSearch, max_size: int, kind: int) -> None:
    """Add the top frame's next item to the path, record the itemset if wanted, and push the ways to extend it."""
    state, frames, top = search.state, search.frames, search.state[DEPTH] - 1
    chosen, last, size = frames[top, NEXT], frames[top, LAST], frames[top, SIZE]
    frames[top, NEXT] += 1
    state[RECORDED] = min(state[RECORDED], size)
    search.path[size] = search.row_items[chosen]
    size += 1
    support, untried, end = search.row_counts[chosen], last, last
    first = frames[top, FIRST] if kind != ALL else chosen + 1 if size < max_size else last
    for other in range(first, last):
        count = 0 if other == chosen else intersect(search.bits, state[WORDS], chosen, other, end)
        if count == support and kind != ALL:
            if other < chosen:
                return
            search.path[size] = search.row_items[other]
            size += 1
        elif count >= state[MIN_COUNT]:
            search.row_items[end], search.row_counts[end] = search.row_items[other], count
            end += 1
            untried += other < chosen
    if size <= max_size and (kind != MAXIMAL or end == last):
        _record(search, size, support)
    goes_on = size < max_size and untried < end
    if goes_on and not (kind == MAXIMAL and _take_all(search, last, untried, end, size, max_size)):
        _push(search, last, untried, end, end, size)


@borrowing_kernel
def _take_all(search: ItemsetSearch, first: int, untried: int, end: int, size: int, max_size: int) -> bool:
    """Whether the path is frequent with all the untried items at once. No other set in its branch is then maximal."""
    words, min_count = search.state[WORDS], search.state[MIN_COUNT]
    support = 0
    for row in range(untried, end):
        support = intersect(search.bits, words, end if row > untried else row, row, end)
        if support < min_count:
            return False
        search.path[size] = search.row_items[row]
        size += 1
    for passed in range(first, untried):
        if intersect(search.bits, words, end, passed, end + 1) >= min_count:
            return True
    if size <= max_size:
        _record(search, size, support)
    return True


@borrowing_inline
def _record(search: ItemsetSearch, size: int, count: int) -> None:
    """Give nodes to the first `size` items of the path, where they have none yet, and the count to the last."""
    state, found = search.state, search.found
    for place in range(state[RECORDED], size):
        row = state[FOUND]
        found[row, 0] = search.path_nodes[place - 1] if place else TOP
        found[row, 1] = search.path[place]
        found[row, 2] = place + 1
        found[row, 3] = count if place + 1 == size else 0
        search.path_nodes[place] = state[NODES]
        state[NODES] += 1
        state[FOUND] += 1
    state[RECORDED] = size
