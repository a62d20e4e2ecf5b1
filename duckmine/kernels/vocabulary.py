"""Numbers strings in order of first appearance, through a hash table over their bytes."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from duckmine.kernels.jit import inline, kernel

PADDING = 16
"""Strings are read eight bytes at a time, so their buffer goes on this far past the last one."""

_MASKS = np.frombuffer(b"".join(bytes([255] * size).ljust(8, b"\0") for size in range(9)), np.uint64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Spans(NamedTuple):
    """String i is `data[starts[i] : stops[i]]`. `data` is uint8 with `PADDING`, and the others are int64."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class Vocabulary:
    """String i is `data[offsets[i] : offsets[i + 1]]`, as in Arrow. Adding never changes an earlier string."""

    def __init__(self, expected: int = 0) -> None:
        self.size = 0
        self.data = np.zeros(PADDING, np.uint8)
        self.offsets = np.zeros(1, np.int64)
        self._make_room(expected, 8 * expected)

    @property
    def spans(self) -> Spans:
        return Spans(self.data, self.offsets[: self.size], self.offsets[1 : self.size + 1])

    def add(self, spans: Spans) -> np.ndarray:
        """The int32 number of each string. New strings get the next numbers."""
        numbers, done = np.empty(len(spans.starts), np.int32), 0
        while True:
            done, self.size = _number(*spans, done, numbers, self._slots, self.data, self.offsets, self.size, True)
            if done == len(numbers):
                return numbers
            self._make_room(2 * self.size, 2 * (self.offsets[self.size] + spans.stops[done] - spans.starts[done]))

    def find(self, spans: Spans) -> np.ndarray:
        """The number of each string, or -1. Several threads may do this at once."""
        numbers = np.empty(len(spans.starts), np.int32)
        _number(*spans, 0, numbers, self._slots, self.data, self.offsets, self.size, False)
        return numbers

    def _make_room(self, strings: int, size: int) -> None:
        known, capacity = self.spans, 1 << max(10, (strings - 1).bit_length())
        self._slots = np.full(2 * capacity, -1, np.int32)
        self.data = np.empty(max(size, 8 * capacity) + PADDING, np.uint8)
        self.offsets = np.zeros(capacity + 1, np.int64)
        self.size = 0
        self.add(known)


@inline
def _unaligned(data: np.ndarray) -> np.ndarray:
    """A view whose i-th number is made of the eight bytes from `data[i]` on."""
    return as_strided(data[:8].view(np.uint64), (len(data) - 7,), (1,))


@inline
def _chunk(chunks: np.ndarray, start: int, length: int, at: int) -> np.uint64:
    """Eight bytes of a string from position `at`, with zeros past its end."""
    return chunks[np.uint64(start + at)] & _MASKS[np.uint64(min(max(length - at, 0), 8))]


@inline
def _mix(state: np.uint64, chunk: np.uint64) -> np.uint64:
    product = (state ^ chunk) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@inline
def _hash(chunks: np.ndarray, start: int, length: int) -> np.uint64:
    """Nearly every word fits the first two chunks, so no branch depends on its length."""
    state = _mix(_mix(np.uint64(length), _chunk(chunks, start, length, 0)), _chunk(chunks, start, length, 8))
    for at in range(16, length, 8):
        state = _mix(state, _chunk(chunks, start, length, at))
    return state


@inline
def _equal(left: np.ndarray, left_start: int, right: np.ndarray, right_start: int, length: int) -> bool:
    difference = _chunk(left, left_start, length, 0) ^ _chunk(right, right_start, length, 0)
    difference |= _chunk(left, left_start, length, 8) ^ _chunk(right, right_start, length, 8)
    for at in range(16, length, 8):
        difference |= _chunk(left, left_start, length, at) ^ _chunk(right, right_start, length, at)
    return difference == 0


@kernel
def _number(
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    first: int,
    numbers: np.ndarray,
    slots: np.ndarray,
    store: np.ndarray,
    offsets: np.ndarray,
    size: int,
    adding: bool,
) -> tuple[int, int]:
    """Fill `numbers` from `first` on by linear probing, until a new string finds no room.

    Returns how far it came, and the vocabulary's size.
    """
    given, stored, last_slot = _unaligned(data), _unaligned(store), np.uint64(len(slots) - 1)
    for index in range(first, len(starts)):
        start = starts[index]
        length = stops[index] - start
        slot = _hash(given, start, length) & last_slot
        while slots[slot] >= 0:
            known = np.uint64(slots[slot])
            known_start = offsets[known]
            known_length = offsets[known + np.uint64(1)] - known_start
            if known_length == length and _equal(given, start, stored, known_start, length):
                break
            slot = (slot + np.uint64(1)) & last_slot
        if adding and slots[slot] < 0:
            end = offsets[size]
            if size + 1 == len(offsets) or end + length + PADDING > len(store):
                return index, size
            for at in range(0, length, 8):
                stored[end + at] = given[start + at]
            slots[slot] = size
            size += 1
            offsets[size] = end + length
        numbers[index] = slots[slot]
    return len(starts), size
