"""Numbers strings in order of first appearance, through a hash table over their bytes."""

from typing import Any, NamedTuple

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
            done, self.size = self._look_up(spans, done, numbers, adding=True)
            if done == len(numbers):
                return numbers
            self._make_room(2 * self.size, 2 * (self.offsets[self.size] + np.ptp(spans.bounds[done])))

    def find(self, spans: Spans) -> np.ndarray:
        """The number of each string, or -1."""
        numbers = np.empty(len(spans.bounds), np.int32)
        self._look_up(spans, 0, numbers, adding=False)
        return numbers

    def _look_up(self, spans: Spans, first: int, numbers: np.ndarray, adding: bool) -> tuple[int, int]:
        table = self._slots, _chunks(self.data), self.offsets, self.size
        return _number(_chunks(spans.data), spans.bounds, first, numbers, *table, adding)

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


@borrowing_kernel
def _number(
    given: np.ndarray,
    bounds: np.ndarray,
    first: int,
    numbers: np.ndarray,
    slots: np.ndarray,
    stored: np.ndarray,
    offsets: np.ndarray,
    size: int,
    adding: bool,
) -> tuple[Any, int]:
    """Fill `numbers` from `first` on by linear probing, until a new string finds no room.

    Returns how far it came, and the vocabulary's size.
    """
    last_slot = np.uint64(len(slots) - 1)
    for index in range(np.uint64(first), np.uint64(len(bounds))):
        start = bounds[index, 0]
        length = bounds[index, 1] - start
        slot = _hash(given, start, length) & last_slot
        numbers[index] = -1
        while 0 <= slots[slot] < size:  # to a copy, later strings are empty slots
            known = np.uint64(slots[slot])
            known_start = offsets[known]
            known_length = offsets[known + np.uint64(1)] - known_start
            if known_length == length and _equal(given, start, stored, known_start, length):
                numbers[index] = known
                break
            slot = (slot + np.uint64(1)) & last_slot
        if adding and numbers[index] < 0:
            end = offsets[size]
            if size + 1 == len(offsets) or end + length + PADDING > len(stored) + 7:
                return np.int64(index), size
            for at in range(0, length, 8):
                stored[end + at] = given[start + at]
            slots[slot] = numbers[index] = size
            size += 1
            offsets[size] = end + length
    return len(bounds), size
