"""Numbers strings in order of first appearance, through a hash table over their bytes."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import VECTOR_BYTES, lanes_below, load, lowest_bit
from duckmine.kernels.text.spans import PADDING, Spans, copy_string

_MASKS = np.frombuffer(b"".join(bytes([255] * size).ljust(8, b"\0") for size in range(9)), np.uint64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _HashTable(NamedTuple):
    slots: np.ndarray
    data: np.ndarray
    offsets: np.ndarray
    size: int


class Vocabulary:
    """Adding changes no string that is there, and a table is replaced whole, so threads may read while one adds."""

    def __init__(self, expected: int = 0) -> None:
        self._table = _empty_table(expected, 8 * expected)

    @classmethod
    def of(cls, strings: Spans) -> "Vocabulary":
        vocabulary = cls(len(strings))
        vocabulary.add(strings)
        return vocabulary

    def __len__(self) -> int:
        return self._table.size

    @property
    def nbytes(self) -> int:
        table = self._table
        return int(table.offsets[table.size]) + 8 * table.size

    @property
    def strings(self) -> Spans:
        table = self._table
        return Spans.from_offsets(table.data, table.offsets[: table.size + 1])

    def add(self, spans: Spans) -> np.ndarray:
        """The int32 number of each string. New strings get the next numbers."""
        numbers, done, table = _hashes(spans), 0, self._table
        while True:
            done, size = _add(spans.data, spans.starts, spans.stops, done, numbers, table)
            self._table = table._replace(size=size)
            if done == len(spans):
                return numbers
            known, needed = self.strings, table.offsets[size] + spans.stops[done] - spans.starts[done]
            table = _empty_table(max(2 * size, len(table.offsets) - 1), 2 * needed)
            _add(known.data, known.starts, known.stops, 0, _hashes(known), table)
            table = table._replace(size=size)

    def find(self, spans: Spans) -> np.ndarray:
        """The number of each string, or -1."""
        numbers = np.empty(len(spans), np.int32)
        _find(spans.data, spans.starts, spans.stops, _hashes(spans), numbers, self._table)
        return numbers


def _empty_table(strings: int, size: int) -> _HashTable:
    capacity = 1 << max(10, (strings - 1).bit_length())
    data = np.empty(max(size, 16 * capacity) + PADDING, np.uint8)
    return _HashTable(np.full(4 * capacity, -1, np.int32), data, np.zeros(capacity + 1, np.int64), 0)


def _hashes(spans: Spans) -> np.ndarray:
    eights = np.ndarray((len(spans.data) - 7,), np.uint64, spans.data, strides=(1,))  # from every byte on
    hashes = np.empty(len(spans), np.int32)
    _hash(eights, spans.starts, spans.stops, hashes)
    return hashes


@borrowing_inline
def _mix(state: np.uint64, bits: np.uint64) -> np.uint64:
    product = (state ^ bits) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@borrowing_kernel
def _hash(eights: np.ndarray, starts: np.ndarray, stops: np.ndarray, hashes: np.ndarray) -> None:
    """The first and last eight bytes cover nearly every word, so no branch depends on its length."""
    for index in range(np.uint64(len(starts))):
        start, stop = np.uint64(starts[index]), np.uint64(stops[index])
        width = min(stop - start, np.uint64(8))
        state = _mix(stop - start, eights[start] & _MASKS[width])
        while start + np.uint64(16) < stop:
            start += np.uint64(8)
            state = _mix(state, eights[start])
        hashes[index] = _mix(state, eights[stop - width] & _MASKS[width])


@borrowing_inline
def _holds(table: _HashTable, number: np.uint32, data: np.ndarray, start: int, length: int) -> bool:
    stored, same = table.offsets[number], 0
    if table.offsets[number + np.uint32(1)] - stored != length:
        return False
    while True:
        left, right = load(data, start + same), load(table.data, stored + same)
        agreeing = lowest_bit(lanes_below(left, right) | lanes_below(right, left))
        same += agreeing
        if same >= length or agreeing < VECTOR_BYTES:
            return same >= length


@borrowing_inline
def _probe(
    table: _HashTable, size: int, hashed: int, data: np.ndarray, start: int, length: int
) -> tuple[int, np.uint64]:
    """A string's number or -1, and its slot, by linear probing. A number of `size` or more counts as an empty slot."""
    last_slot = np.uint64(len(table.slots) - 1)
    slot = np.uint64(hashed) & last_slot
    while True:
        number = np.uint32(table.slots[slot])
        if number >= size:
            return -1, slot
        if _holds(table, number, data, start, length):
            return int(number), slot
        slot = (slot + np.uint64(1)) & last_slot


@borrowing_kernel
def _find(
    data: np.ndarray, starts: np.ndarray, stops: np.ndarray, hashes: np.ndarray, numbers: np.ndarray, table: _HashTable
) -> None:
    """First read every string's home slot, which is nearly always right: on their own, those cache misses overlap."""
    for index in range(np.uint64(len(starts))):
        numbers[index] = table.slots[np.uint64(hashes[index]) & np.uint64(len(table.slots) - 1)]
    for index in range(np.uint64(len(starts))):
        start, length, guess = starts[index], stops[index] - starts[index], np.uint32(numbers[index])
        if not (guess < table.size and _holds(table, guess, data, start, length)):
            numbers[index] = _probe(table, table.size, hashes[index], data, start, length)[0]


@borrowing_kernel
def _add(
    data: np.ndarray, starts: np.ndarray, stops: np.ndarray, first: int, numbers: np.ndarray, table: _HashTable
) -> tuple[int, int]:
    """Replaces the hashes in `numbers` by the words' numbers, from `first` on and while there is room.

    Returns how far it came, and the size.
    """
    size = table.size
    for index in range(first, len(starts)):
        start, length = starts[index], stops[index] - starts[index]
        number, slot = _probe(table, size, numbers[index], data, start, length)
        if number < 0:
            end = table.offsets[size]
            if size + 1 == len(table.offsets) or end + length + PADDING > len(table.data):
                return index, size
            copy_string(data, start, length, table.data, end)
            table.slots[slot] = number = size
            size += 1
            table.offsets[size] = end + length
        numbers[index] = number
    return len(starts), size
