"""Finds the pairs of records that are worth comparing, in time that grows about as the records do.

Each record keeps the partners with which it shares most small blocks: Papadakis and others, "Meta-Blocking: Taking
Entity Resolution to the Next Level" (2014).
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, kernel
from duckmine.kernels.records.blocking import LARGEST_BLOCK, RECORDS_AT_ONCE, Memberships, block_memberships
from duckmine.kernels.records.values import DistinctRecords, FieldValues
from duckmine.runtime.threads import parallel_blocks

_ALL_PAIRS = 50_000
_LEAST_SHARE_OF_BEST_SCORE = 10
_SLOTS = 8192  # over twice what the blocks of one record can hold


def partners_for_each(count: int) -> int:
    """A small table can afford more."""
    return int(np.clip(600_000 // count, 16, 40))


def candidate_pairs(values: FieldValues, records: DistinctRecords) -> np.ndarray:
    """An (n, 2) int32 array in rising order.

    With a reference, each pair has a record of the source and one of that. Without, a record that has copies is also
    paired with itself.
    """
    count = len(records.cells)
    seekers = records.first_known or count
    if seekers * (count - records.first_known) <= _ALL_PAIRS:
        first, second = np.indices((seekers, count - records.first_known), np.int32).reshape(2, -1)
        second += records.first_known
        return np.column_stack([first, second])[first < second + ((first == second) & (records.copies[first] > 1))]
    memberships = block_memberships(values, records)
    found = parallel_blocks(
        _best_partners,
        seekers,
        RECORDS_AT_ONCE,
        memberships,
        partners_for_each(seekers) * (2 if records.first_known else 1),
    )
    del memberships
    if not records.first_known:
        # Records are in the order of their values, so neighbours are worth a look even if they share no token.
        found.append(np.arange(count - 1) << 32 | np.arange(1, count))
        found.append(np.flatnonzero(records.copies > 1) * (2**32 + 1))
    keys = np.concatenate(found)
    del found
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
    pairs = np.empty((len(keys), 2), np.int32)
    pairs[:, 0] = keys >> 32
    pairs[:, 1] = keys & 0xFFFFFFFF
    return pairs


@kernel
def _best_partners(start: int, stop: int, blocks: Memberships, most: int) -> np.ndarray:
    """Pairs as keys, with the lower record in the high bits. A block gives its members a score of 1 over its size."""
    pairs = np.empty((stop - start) * most, np.int64)
    partners = np.full(_SLOTS, -1, np.int64)
    scores = np.zeros(_SLOTS, np.int64)
    used = np.empty(_SLOTS, np.int64)
    end = 0
    for record in range(start, stop):
        count = 0
        for block in range(blocks.offsets[record], blocks.offsets[record + 1]):
            score = 2**20 // blocks.sizes[block]
            size = blocks.sizes[block] if blocks.sizes[block] <= LARGEST_BLOCK else 1
            for other in blocks.records[blocks.starts[block] : blocks.starts[block] + size]:
                slot = other * 40_503 % _SLOTS
                while partners[slot] != other and partners[slot] >= 0:
                    slot = (slot + 1) % _SLOTS
                used[count] = slot
                count += partners[slot] < 0
                partners[slot] = other
                scores[slot] += score
        best = 0
        for slot in used[:count]:
            best = max(best, scores[slot] * (partners[slot] != record))
        ranked = 0
        for slot in used[:count]:
            if partners[slot] != record and scores[slot] * _LEAST_SHARE_OF_BEST_SCORE >= best:
                used[ranked] = -scores[slot] << 32 | partners[slot]
                ranked += 1
            partners[slot] = -1
            scores[slot] = 0
        _move_least_first(used[:ranked], most)
        for entry in used[: min(ranked, most)]:
            other = entry & 0xFFFFFFFF
            pairs[end] = min(record, other) << 32 | max(record, other)
            end += 1
    return pairs[:end].copy()


@borrowing_inline
def _move_least_first(numbers: np.ndarray, count: int) -> None:
    """Hoare's selection, on distinct numbers."""
    low = 0
    high = len(numbers)
    while low < count < high:
        pivot = numbers[(low + high) // 2]
        numbers[(low + high) // 2] = numbers[high - 1]
        below = low
        for place in range(low, high - 1):
            number = numbers[place]
            numbers[place] = numbers[below]
            numbers[below] = number
            below += number < pivot
        numbers[high - 1] = numbers[below]
        numbers[below] = pivot
        if below < count:
            low = below + 1
        else:
            high = below
