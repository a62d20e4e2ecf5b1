"""Strings as places in a buffer of UTF-8 bytes."""

from dataclasses import dataclass

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import VECTOR_BYTES, load, store

PADDING = VECTOR_BYTES
"""Strings are read and written a vector at a time, so their buffer goes on this far past the last one."""

_SPACE = ord(" ")


@dataclass(frozen=True)
class Spans:
    """String i is `data[starts[i] : stops[i]]`. `data` is uint8 with `PADDING`, and the others are int64."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def from_offsets(cls, data: np.ndarray, offsets: np.ndarray) -> "Spans":
        return cls(data, offsets[:-1], offsets[1:])

    @classmethod
    def from_pairs(cls, left: np.ndarray, right: np.ndarray) -> "Spans":
        """The bytes of each pair of 32-bit numbers, so that a vocabulary can find it."""
        pairs = np.empty((len(left) + PADDING // 8, 2), np.int32)
        pairs[: len(left), 0], pairs[: len(left), 1] = left, right
        return cls.from_offsets(pairs.view(np.uint8).ravel(), np.arange(0, 8 * len(left) + 1, 8))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Spans":
        return Spans(self.data, self.starts[chosen], self.stops[chosen])

    def pack(self, codes: np.ndarray | None = None, spaces: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The strings that the int32 `codes` name, or all, end to end and each with 0 or 1 space: bytes and offsets."""
        codes = np.arange(len(self), dtype=np.int32) if codes is None else codes
        offsets = np.empty(len(codes) + 1, np.int64)
        _sum_lengths(self.starts, self.stops, codes, spaces, offsets)
        data = np.empty(offsets[-1] + PADDING, np.uint8)
        _pack(self.data, self.starts, codes, spaces, data, offsets)
        return data, offsets


@borrowing_inline
def copy_string(source: np.ndarray, start: int, length: int, target: np.ndarray, place: int) -> None:
    """Copies a string, and may overwrite up to `PADDING` bytes behind the copy."""
    done = 0
    while True:
        store(target, place + done, load(source, start + done))
        done += VECTOR_BYTES
        if done >= length:
            return


@borrowing_kernel
def _sum_lengths(starts: np.ndarray, stops: np.ndarray, codes: np.ndarray, spaces: int, offsets: np.ndarray) -> None:
    total = offsets[0] = 0
    for index in range(np.uint64(len(codes))):
        code = np.uint32(codes[index])
        total += stops[code] - starts[code] + spaces
        offsets[index + np.uint64(1)] = total


@borrowing_kernel
def _pack(
    source: np.ndarray, starts: np.ndarray, codes: np.ndarray, spaces: int, data: np.ndarray, offsets: np.ndarray
) -> None:
    for index in range(np.uint64(len(codes))):
        place, end = offsets[index], offsets[index + np.uint64(1)] - spaces
        copy_string(source, starts[np.uint32(codes[index])], end - place, data, place)
        data[np.uint64(end)] = _SPACE
