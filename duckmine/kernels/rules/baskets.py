"""Baskets as arrays: each one's items, and where each item occurs.

Items are numbered from 0 by group, and within a group from the rarest up. Groups share no numbers, so any number
of them is mined as one database. A line, which says that a basket holds an item, is `basket * ITEMS + item`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import count_bits, lanes_below, load, lowest_bit, splat, store
from duckmine.kernels.space.scattered_rows import prefetch
from duckmine.runtime.threads import parallel_blocks, parallel_map

ITEM_BITS = 30
ITEMS = 2**ITEM_BITS
END = -1

_LANES = 16
_WINDOW = 2048


class Baskets(NamedTuple):
    """`items` has each basket's distinct items in rising order, with `END` on both sides and a vector's worth at last.

    Item i is at the positions `occurrences[starts[i] : starts[i + 1]]` of it, which also rise. `numbers` are
    the baskets' own, in turn.
    """

    items: np.ndarray
    starts: np.ndarray
    occurrences: np.ndarray
    numbers: np.ndarray
    longest: int


class Tally(NamedTuple):
    """Scratch space. The first three have a place for every item, and `slots` are all zero between uses."""

    counts: np.ndarray
    slots: np.ndarray
    kept: np.ndarray
    window: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, baskets: Baskets) -> "Tally":
        counts, slots, kept = np.zeros((3, len(baskets.starts)), np.int32)
        return cls(counts, slots, kept, *np.empty((2, _WINDOW + baskets.longest + _LANES), np.int32))


def index_baskets(piles: Sequence[np.ndarray], group_of_item: np.ndarray) -> Baskets:
    """Index piles of int64 lines, in any order and perhaps repeated. No basket has lines in two piles.

    A pile that can be written to is sorted in place.
    """

    def lay_out(pile: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        lines = np.require(pile, requirements="W")
        lines.sort()
        items, numbers = np.empty(2 * len(lines) + 1, np.int32), np.empty(len(lines) + 1, np.int64)
        used, count, longest = _lay_out(lines, group_of_item, items, numbers)
        return items[:used], numbers[:count], longest

    items, numbers, longest = zip(*parallel_map(lay_out, piles), strict=True)
    items = np.concatenate([*items, np.full(_LANES, END, np.int32)])
    numbers = np.concatenate(numbers)
    return Baskets(items, *positions_by_key(items, len(group_of_item)), numbers, max(longest))


@borrowing_kernel
def _lay_out(
    lines: np.ndarray, group_of_item: np.ndarray, items: np.ndarray, numbers: np.ndarray
) -> tuple[int, int, int]:
    used = count = start = longest = 0
    basket = group = item = -1
    for line in lines:
        previous = basket, group, item
        basket, item = line >> ITEM_BITS, line & (ITEMS - 1)
        group = group_of_item[item]
        # Whatever is written and not counted gets overwritten, which spares the loop its branches.
        is_new = (basket != previous[0]) | (group != previous[1])
        items[used], numbers[count] = END, basket
        used += is_new
        count += is_new
        start = used if is_new else start
        items[used] = item
        used += is_new | (item != previous[2])
        longest = max(longest, used - start)
    return used, count, longest


def positions_by_key(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort of int32 `keys` from -1 to `count` - 1. Key k is at `positions[starts[k] : starts[k + 1]]`."""
    block = max(2**20, 16 * count)
    cursors, positions = np.zeros((len(keys) // block + 1, count + 1), np.int32), np.empty(len(keys), np.int32)
    parallel_blocks(_count_keys, len(keys), block, block, keys, cursors)
    ends = np.cumsum(cursors.T, dtype=np.int32).reshape(count + 1, -1).T
    np.subtract(ends, cursors, out=cursors)
    parallel_blocks(_place_keys, len(keys), block, block, keys, cursors, positions)
    return ends[-1].astype(np.int64), positions


@borrowing_kernel
def _count_keys(start: int, stop: int, block: int, keys: np.ndarray, counts: np.ndarray) -> None:
    own = counts[start // block]
    for key in keys[start:stop]:
        own[np.uint32(key + 1)] += 1


@borrowing_kernel
def _place_keys(
    start: int, stop: int, block: int, keys: np.ndarray, cursors: np.ndarray, positions: np.ndarray
) -> None:
    own = cursors[start // block]
    for position in range(np.uint64(start), np.uint64(stop)):
        cursor = np.uint32(keys[position] + 1)
        positions[np.uint32(own[cursor])] = position
        own[cursor] += 1


@borrowing_inline
def count_of(baskets: Baskets, item: int) -> int:
    return baskets.starts[item + 1] - baskets.starts[item]


@borrowing_inline
def words_for(bits: int) -> int:
    return (bits + 63) // 64


@borrowing_inline
def _fill_window(baskets: Baskets, root: int, basket: int, rarer_too: bool, tally: Tally) -> tuple[int, int]:
    """Copy the items of some of the root's baskets end to end, each beside its basket's index.

    A loop over those has no end of a basket to mispredict. Gives the next basket, and the number of items.
    """
    items, occurrences, first, size = baskets.items, baskets.occurrences, baskets.starts[root], 0
    count, last = count_of(baskets, root), baskets.starts[-1] - 1
    while basket < count and size < _WINDOW:
        # Baskets lie far apart, and waiting for each in turn would take most of the time.
        ahead = occurrences[np.uint64(min(first + basket + 64, last))]
        prefetch(items, ahead)
        prefetch(items, ahead + _LANES - 1)
        position, taken = np.int64(occurrences[np.uint64(first + basket)]), _LANES
        while rarer_too and items[position - 1] != END:
            position -= 1
        while taken == _LANES:
            block = load(items, position)
            store(tally.window, size, block)
            store(tally.owners, size, splat(np.int32(basket)))
            taken = lowest_bit(lanes_below(block, splat(np.int32(0))) | 1 << _LANES)
            size, position = size + taken, position + taken
        basket += 1
    return basket, size


@borrowing_kernel
def frequent_companions(baskets: Baskets, root: int, min_count: int, rarer_too: bool, tally: Tally) -> int:
    """Put the items that share `min_count` baskets with `root` first in `tally.kept`, sorted, and say how many.

    They include the root itself, and rarer items only on request. A tally takes each root once, in rising order.
    """
    counts = tally.counts
    # Counts start from above those of every earlier root, so they never need clearing.
    zero, kept, basket = baskets.starts[root], 0, 0
    while basket < count_of(baskets, root):
        basket, size = _fill_window(baskets, root, basket, rarer_too, tally)
        for item in tally.window[:size]:
            count = max(counts[np.uint32(item)], zero) + 1
            counts[np.uint32(item)] = count
            if count == zero + min_count:
                insert_sorted(tally.kept, 0, kept, item)
                kept += 1
    return kept


@borrowing_inline
def insert_sorted(values: np.ndarray, start: int, stop: int, value: int) -> None:
    """Add to the sorted `values[start:stop]`, which grows by one."""
    while stop > start and values[stop - 1] > value:
        values[stop] = values[stop - 1]
        stop -= 1
    values[stop] = value


@borrowing_kernel
def fill_bitsets(baskets: Baskets, root: int, rarer_too: bool, tally: Tally, rows: int, bits: np.ndarray) -> None:
    """Mark which of the root's baskets hold each item, in row `tally.slots[item]` of the flat int64 matrix `bits`.

    Row 0 takes the items that are not wanted, which is quicker than telling them apart.
    """
    words, basket = words_for(count_of(baskets, root)), 0
    for word in range(rows * words):
        bits[word] = 0
    while basket < count_of(baskets, root):
        basket, size = _fill_window(baskets, root, basket, rarer_too, tally)
        for place in range(np.uint64(size)):
            row, owner = tally.slots[np.uint32(tally.window[place])], tally.owners[place]
            bits[np.uint64(row * words + (owner >> 6))] |= 1 << (owner & 63)


@borrowing_inline
def intersect(bits: np.ndarray, words: int, left: int, right: int, target: int) -> int:
    """Put the baskets common to two rows of `bits` in the row `target`, and count them."""
    a, b, both = np.uint64(left * words), np.uint64(right * words), np.uint64(target * words)
    count = 0
    for word in range(np.uint64(words)):
        common = bits[a + word] & bits[b + word]
        bits[both + word] = common
        count += count_bits(common)
    return count
