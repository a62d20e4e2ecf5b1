"""Baskets as arrays: each one's items, and where each item occurs.

Items are numbered from 0 by group, and within a group from the rarest up. Groups share no numbers, so any number
of them is mined as one database. A line, which says that a basket holds an item, is `basket * ITEMS + item`.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import inline, kernel
from duckmine.kernels.scattered_rows import prefetch
from duckmine.kernels.vectors import count_bits

ITEM_BITS = 30
ITEMS = 2**ITEM_BITS
END = -1


class Baskets(NamedTuple):
    """`items` has each basket's distinct items in rising order, with `END` on both sides.

    Item i is at the positions `occurrences[starts[i] : starts[i + 1]]` of it, which also rise. `numbers` are
    the baskets' own, in turn.
    """

    items: np.ndarray
    starts: np.ndarray
    occurrences: np.ndarray
    numbers: np.ndarray
    longest: int


class Tally(NamedTuple):
    """Scratch space with a place for every item. `slots` are all zero between uses."""

    counts: np.ndarray
    slots: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, baskets: Baskets) -> "Tally":
        return cls(*np.zeros((3, len(baskets.starts)), np.int32))


def index_baskets(batches: Iterable[np.ndarray], total: int, group_of_item: np.ndarray) -> Baskets:
    """Index `total` int64 lines, in any order and perhaps repeated, which together are whole baskets."""
    # Touching fresh memory costs more than the work. So the items overwrite the lines as those are read, and the
    # occurrences follow them. The rest of the space is needed only if baskets are very small.
    space, numbers = np.empty(4 * total + 2, np.int32), np.empty(total + 1, np.int64)
    lines, filled = space.view(np.int64)[:total], 0
    for batch in batches:
        lines[filled : filled + len(batch)] = batch
        filled += len(batch)
    lines.sort()
    used, count, longest = _lay_out(lines, group_of_item, space, numbers)
    starts, occurrences = positions_by_key(space[:used], len(group_of_item), space[used : 2 * used])
    return Baskets(space[:used], starts, occurrences, numbers[:count], longest)


@kernel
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
    items[used] = END
    return used + 1, count, longest


def positions_by_key(keys: np.ndarray, count: int, out: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort of int32 `keys` from -1 to `count` - 1, which leaves -1 out.

    Key k is at `positions[starts[k] : starts[k + 1]]`.
    """
    starts, positions = np.zeros(count + 3, np.int64), np.empty(len(keys), np.int32) if out is None else out
    _counting_sort(keys, starts, positions)
    return starts[1:-1], positions


@kernel
def _counting_sort(keys: np.ndarray, starts: np.ndarray, positions: np.ndarray) -> None:
    for key in keys:
        starts[np.uint32(key + 3)] += 1
    for slot in range(1, len(starts)):
        starts[slot] += starts[slot - 1]
    for position, key in enumerate(keys):
        cursor = np.uint32(key + 2)
        positions[np.uint32(starts[cursor])] = position
        starts[cursor] += 1


@inline
def occurrences_of(baskets: Baskets, item: int) -> np.ndarray:
    return baskets.occurrences[baskets.starts[item] : baskets.starts[item + 1]]


@inline
def words_for(bits: int) -> int:
    return (bits + 63) // 64


@inline
def _scan_from(items: np.ndarray, occurrences: np.ndarray, index: int, rarer_too: bool) -> np.uint64:
    """Where to start reading an occurrence's basket. Unsigned, so that numba does not check for a negative index."""
    # Baskets lie far apart, and waiting for each in turn would take most of the time.
    prefetch(items, occurrences[min(index + 8, len(occurrences) - 1)])
    position = occurrences[index]
    while rarer_too and items[position - 1] != END:
        position -= 1
    return np.uint64(position)


@kernel
def frequent_companions(baskets: Baskets, root: int, min_count: int, rarer_too: bool, tally: Tally) -> int:
    """Put the items that share `min_count` baskets with `root` first in `tally.kept`, sorted, and say how many.

    They include the root itself, and rarer items only on request. A tally takes each root once, in rising order.
    """
    items, occurrences, counts = baskets.items, occurrences_of(baskets, root), tally.counts
    # Counts start from above those of every earlier root, so they never need clearing.
    zero, kept = baskets.starts[root], 0
    for basket in range(len(occurrences)):
        position = _scan_from(items, occurrences, basket, rarer_too)
        while items[position] != END:
            item = items[position]
            count = max(counts[np.uint32(item)], zero) + 1
            counts[np.uint32(item)] = count
            if count == zero + min_count:
                insert_sorted(tally.kept, 0, kept, item)
                kept += 1
            position += np.uint64(1)
    return kept


@inline
def insert_sorted(values: np.ndarray, start: int, stop: int, value: int) -> None:
    """Add to the sorted `values[start:stop]`, which grows by one."""
    while stop > start and values[stop - 1] > value:
        values[stop] = values[stop - 1]
        stop -= 1
    values[stop] = value


@kernel
def fill_bitsets(baskets: Baskets, root: int, rarer_too: bool, slots: np.ndarray, rows: int, bits: np.ndarray) -> None:
    """Mark which of the root's baskets hold each item, in row `slots[item]` of the flat int64 matrix `bits`.

    Row 0 takes the items that are not wanted, which is quicker than telling them apart.
    """
    items, occurrences = baskets.items, occurrences_of(baskets, root)
    words = words_for(len(occurrences))
    for word in range(rows * words):
        bits[word] = 0
    for basket in range(len(occurrences)):
        position = _scan_from(items, occurrences, basket, rarer_too)
        while items[position] != END:
            bits[np.uint64(slots[np.uint32(items[position])] * words + (basket >> 6))] |= 1 << (basket & 63)
            position += np.uint64(1)


@inline
def intersect(bits: np.ndarray, words: int, left: int, right: int, target: int) -> int:
    """Put the baskets common to two rows of `bits` in the row `target`, and count them."""
    a, b, both = np.uint64(left * words), np.uint64(right * words), np.uint64(target * words)
    count = 0
    for word in range(np.uint64(words)):
        common = bits[a + word] & bits[b + word]
        bits[both + word] = common
        count += count_bits(common)
    return count
