"""Makes a node's run from the rows' ranks, for nodes that try too few of the features to hand all runs down."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import count_bits, lanes_below, load, splat, store
from duckmine.kernels.trees.runs import MISSING

MOST_DIGIT_BITS = 11
_FEW = 64
_ROWS_IN_CACHE = 128


@borrowing_inline
def gather_ranks(ranks: np.ndarray, members: np.ndarray, features: np.ndarray, gathered: np.ndarray) -> None:
    """Copy the members' (n, d) `ranks` to a row for each of the `features`."""
    for first in range(0, len(members), _ROWS_IN_CACHE):
        rows = members[first : first + _ROWS_IN_CACHE]
        for place in range(len(features)):
            feature, copies = np.uint64(features[place]), gathered[place, first:]
            for index in range(len(rows)):
                copies[index] = ranks[rows[index], feature]


@borrowing_inline
def sort_run(ranks: np.ndarray, low: int, high: int, spare: np.ndarray, counts: np.ndarray, run: np.ndarray) -> int:
    """Fill the start of `run` with the entries whose `ranks` are from `low` to `high`, and count them.

    `spare` has a vector's room beyond the run's length.
    """
    within = np.uint64(0)
    for position in range(len(run)):
        spare[within] = ranks[position] << 32 | position
        within += np.uint64(np.uint64(ranks[position] - low) <= np.uint64(high - low))
    if within <= _FEW:
        _sort_by_counting(spare, run[:within])
    else:
        _sort_by_digits(spare[:within], counts, run[:within])
    return len(run[:within])


@borrowing_inline
def _sort_by_counting(entries: np.ndarray, run: np.ndarray) -> None:
    """An entry's place is the number of lower ones."""
    store(entries, len(run), splat(2**63 - 1))
    for index in range(len(run)):
        place = 0
        for first in range(0, len(run), 8):
            place += count_bits(lanes_below(load(entries, first), splat(entries[index])))
        run[np.uint64(place)] = entries[index]


@borrowing_inline
def _sort_by_digits(entries: np.ndarray, counts: np.ndarray, run: np.ndarray) -> None:
    """A radix sort on the bits that tell these ranks apart. They are all ones only in the rank `MISSING`."""
    lowest, highest = MISSING, 0
    for entry in entries:
        lowest, highest = min(lowest, entry >> 32), max(highest, (entry >> 32) + 1 & MISSING)
    bits, widest = 1, 1
    while highest - lowest >= 1 << bits:
        bits += 1
    while len(run) >> widest and widest < MOST_DIGIT_BITS:
        widest += 1
    passes = (bits + widest - 1) // widest
    width, source, target = (bits + passes - 1) // passes, entries, run
    mask = (1 << width) - 1
    for shift in range(0, bits, width):
        for digit in range(mask + 1):
            counts[digit] = 0
        for entry in source:
            counts[_digit(entry, lowest, shift, mask)] += 1
        first = 0
        for digit in range(mask + 1):
            counts[digit], first = first, first + counts[digit]
        for entry in source:
            place = counts[_digit(entry, lowest, shift, mask)]
            target[place], counts[_digit(entry, lowest, shift, mask)] = entry, place + 1
        source, target = target, source
    for index in range(0 if passes % 2 else len(run)):
        run[index] = entries[index]


@borrowing_inline
def _digit(entry: int, lowest: int, shift: int, mask: int) -> np.uint64:
    rank = entry >> 32
    return np.uint64((rank if rank == MISSING else rank - lowest) >> shift & mask)
