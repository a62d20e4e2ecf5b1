"""Numbers strings in order of first appearance, through a hash table over their bytes."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel

PADDING = 16
"""Strings are read eight bytes at a time, so their buffer goes on this far past the last one."""

_MASKS = np.frombuffer(b"".join(bytes([255] * size).ljust(8, b"\0") for size in range(9)), np.uint64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Spans(NamedTuple):
    """String i is `data[bounds[i, 0] : bounds[i, 1]]`. `data` is uint8 with `PADDING`, and `bounds` is int64."""

    data: np.ndarray
    bounds: np.ndarray

    @classmethod
    def from_offsets(cls, data: np.ndarray, offsets: np.ndarray) -> "Spans":
        return cls(data, np.column_stack([offsets[:-1], offsets[1:]]))

    def take(self, indices: np.ndarray) -> "Spans":
        return Spans(self.data, self.bounds.take(indices, axis=0))


class _Table(NamedTuple):
    slots: np.ndarray
    chunks: np.ndarray
    offsets: np.ndarray
    size: int


class Vocabulary:
    """String i is `data[offsets[i] : offsets[i + 1]]`, as in Arrow.

    Adding changes nothing that is already there, so threads may search a shallow copy while one adds to the original.
    """

    def __init__(self, expected: int = 0) -> None:
        self.size = 0
        self.data = np.zeros(PADDING, np.uint8)
        self.offsets = np.zeros(1, np.int64)
        self._make_room(expected, 8 * expected)

    def add(self, spans: Spans) -> np.ndarray:
        """The int32 number of each string. New strings get the next numbers."""
        numbers, done = np.empty(len(spans.bounds), np.int32), 0
        while True:
            done, self.size = _add(_chunks(spans.data), spans.bounds, done, numbers, self._table())
            if done == len(numbers):
                return numbers
            self._make_room(2 * self.size, 2 * (self.offsets[self.size] + np.ptp(spans.bounds[done])))

    def find(self, spans: Spans) -> np.ndarray:
        """The number of each string, or -1."""
        numbers = np.empty(len(spans.bounds), np.int32)
        _find(_chunks(spans.data), spans.bounds, numbers, self._table())
        return numbers

    def _table(self) -> _Table:
        return _Table(self._slots, _chunks(self.data), self.offsets, self.size)

    def _make_room(self, strings: int, size: int) -> None:
        known = Spans.from_offsets(self.data, self.offsets[: self.size + 1])
        capacity = 1 << max(10, (strings - 1).bit_length())
        self._slots = np.full(2 * capacity, -1, np.int32)
        self.data = np.empty(max(size, 8 * capacity) + PADDING, np.uint8)
        self.offsets = np.zeros(capacity + 1, np.int64)
        self.size = 0
        self.add(known)


def _chunks(data: np.ndarray) -> np.ndarray:
    """A view whose i-th number is made of the eight bytes from `data[i]` on."""
    return np.ndarray((len(data) - 7,), np.uint64, data, strides=(1,))


@borrowing_inline
def _chunk(chunks: np.ndarray, start: int, length: int, at: int) -> np.uint64:
    """Eight bytes of a string from position `at`, with zeros past its end."""
    return chunks[np.uint64(start + at)] & _MASKS[np.uint64(min(max(length - at, 0), 8))]


@borrowing_inline
def _mix(state: np.uint64, chunk: np.uint64) -> np.uint64:
    product = (state ^ chunk) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@borrowing_inline
def _hash(chunks: np.ndarray, start: int, length: int) -> np.uint64:
    """Nearly every word fits the first two chunks, so no branch depends on its length."""
    state = _mix(_mix(np.uint64(length), _chunk(chunks, start, length, 0)), _chunk(chunks, start, length, 8))
    for at in range(16, length, 8):
        state = _mix(state, _chunk(chunks, start, length, at))
    return state


@borrowing_inline
def _equal(left: np.ndarray, left_start: int, right: np.ndarray, right_start: int, length: int) -> bool:
    difference = _chunk(left, left_start, length, 0) ^ _chunk(right, right_start, length, 0)
    difference |= _chunk(left, left_start, length, 8) ^ _chunk(right, right_start, length, 8)
    for at in range(16, length, 8):
        difference |= _chunk(left, left_start, length, at) ^ _chunk(right, right_start, length, at)
    return difference == 0


@borrowing_inline
def _holds(table: _Table, number: np.uint64, chunks: np.ndarray, start: int, length: int) -> bool:
    stored = table.offsets[number]
    return table.offsets[number + np.uint64(1)] - stored == length and _equal(
        chunks, start, table.chunks, stored, length
    )


@borrowing_inline
def _probe(table: _Table, size: int, chunks: np.ndarray, start: int, length: int) -> tuple[int, np.uint64]:
    """A string's number or -1, and its slot, by linear probing. A number of `size` or more counts as an empty slot."""
    last_slot = np.uint64(len(table.slots) - 1)
    slot = _hash(chunks, start, length) & last_slot
    while 0 <= table.slots[slot] < size:
        if _holds(table, np.uint64(table.slots[slot]), chunks, start, length):
            return table.slots[slot], slot
        slot = (slot + np.uint64(1)) & last_slot
    return -1, slot


@borrowing_kernel
def _find(chunks: np.ndarray, bounds: np.ndarray, numbers: np.ndarray, table: _Table) -> None:
    """First read every string's home slot, which is nearly always right: on their own, those cache misses overlap."""
    last_slot = np.uint64(len(table.slots) - 1)
    for index in range(np.uint64(len(bounds))):
        start, stop = bounds[index, 0], bounds[index, 1]
        numbers[index] = table.slots[_hash(chunks, start, stop - start) & last_slot]
    for index in range(np.uint64(len(bounds))):
        start, stop, guess = bounds[index, 0], bounds[index, 1], numbers[index]
        if not (0 <= guess < table.size and _holds(table, np.uint64(guess), chunks, start, stop - start)):
            numbers[index] = _probe(table, table.size, chunks, start, stop - start)[0]


@borrowing_kernel
def _add(chunks: np.ndarray, bounds: np.ndarray, first: int, numbers: np.ndarray, table: _Table) -> tuple[int, int]:
    """Fill `numbers` from `first` on, until a new string finds no room. Returns how far it came, and the new size."""
    size = table.size
    for index in range(first, len(bounds)):
        start, length = bounds[index, 0], bounds[index, 1] - bounds[index, 0]
        numbers[index], slot = _probe(table, size, chunks, start, length)
        if numbers[index] < 0:
            end = table.offsets[size]
            if size + 1 == len(table.offsets) or end + length + PADDING > len(table.chunks) + 7:
                return index, size
            for at in range(0, length, 8):
                table.chunks[end + at] = chunks[start + at]
            table.slots[slot] = numbers[index] = size
            size += 1
            table.offsets[size] = end + length
    return len(bounds), size
