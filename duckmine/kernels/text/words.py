"""Finds the words in UTF-8 text."""

import sys
import unicodedata
from functools import cache
from typing import Any

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.text.spans import Spans
from duckmine.kernels.vectors import lanes_at_most, load, lowest_bit, splat

_OTHER, _LETTER, _MARK, _APOSTROPHE = range(4)
# The bytes of one step. A 64-bit mask then has room for the byte before them, and for the rest of their last character.
_BLOCK = 60


@cache
def _character_kinds() -> np.ndarray:
    """The kind of every code point. Digits count as letters."""
    characters = np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1")
    kinds = np.strings.isalnum(characters).astype(np.uint8)
    with_marks = (*range(0x300, 0x20000), *range(0xE0100, 0xE01F0))
    kinds[[code for code in with_marks if unicodedata.category(chr(code))[0] == "M"]] = _MARK
    kinds[[ord("'"), ord("’")]] = _APOSTROPHE
    return kinds


def find_words(data: np.ndarray, offsets: np.ndarray) -> tuple[Spans, np.ndarray]:
    """The words of the documents `data[offsets[i] : offsets[i + 1]]`, and the index of each one's first word.

    A word starts with a letter or digit, and goes on through those, marks and inner apostrophes.
    """
    edges = np.empty((2, (len(data) + len(offsets)) // 2), np.int64)
    first_word = np.zeros(len(offsets), np.int64)
    _find_edges(data, offsets, _character_kinds(), edges, first_word)
    return Spans(data, *edges[:, : first_word[-1]]), first_word


@borrowing_inline
def _decode(data: np.ndarray, at: int) -> tuple[np.uint64, int]:
    """The code point at a position, and its number of bytes."""
    lead = np.int64(data[np.uint64(at)])
    if lead < 0x80:
        return np.uint64(lead), 1
    code = (lead & 0x1F) << 6 | data[np.uint64(at + 1)] & 0x3F
    if lead < 0xE0:
        return np.uint64(code), 2
    code = code << 6 | data[np.uint64(at + 2)] & 0x3F
    if lead < 0xF0:
        return np.uint64(code), 3
    return np.uint64((code & 0x7FFF) << 6 | data[np.uint64(at + 3)] & 0x3F), 4


@borrowing_inline
def _between(block: Any, low: int, high: int) -> int:
    return lanes_at_most(splat(np.uint8(low)), block) & lanes_at_most(block, splat(np.uint8(high)))


@borrowing_inline
def _word_bytes(data: np.ndarray, start: int, stop: int, kinds: np.ndarray, carried: int) -> int:
    """Bit i + 1 says whether byte i of a block is in a word. `carried` has the bits that earlier characters decide.

    ASCII letters and digits are found all at once. Apostrophes and wider characters are looked up in turn.
    """
    block, own = load(data, start), (1 << min(stop - start, _BLOCK)) - 1
    letters = _between(block, 0x30, 0x39) | _between(block, 0x41, 0x5A) | _between(block, 0x61, 0x7A)
    inside = carried | (letters & own) << 1
    others = (_between(block, 0x27, 0x27) | _between(block, 0xC0, 0xFF)) & own
    while others:
        place = lowest_bit(others)
        others &= others - 1
        code, width = _decode(data, start + place)
        kind, following = kinds[code], start + place + width
        belongs = kind == _LETTER
        if kind > _LETTER and inside >> place & 1:
            belongs = kind == _MARK or (following < stop and kinds[_decode(data, following)[0]] == _LETTER)
        if belongs:
            inside |= ((2 << width) - 2) << place
    return inside


@borrowing_kernel
def _find_edges(
    data: np.ndarray, offsets: np.ndarray, kinds: np.ndarray, edges: np.ndarray, first_word: np.ndarray
) -> None:
    """Write where words start to the first row of `edges`, and where they stop to the second."""
    count = 0
    for document in range(len(offsets) - 1):
        start, stop, carried = offsets[document], offsets[document + 1], 0
        while start <= stop:
            inside = _word_bytes(data, start, stop, kinds, carried)
            changes = (inside ^ inside >> 1) & (1 << _BLOCK) - 1
            while changes:
                edges[count & 1, np.uint64(count >> 1)] = start + lowest_bit(changes)
                changes &= changes - 1
                count += 1
            start, carried = start + _BLOCK, inside >> _BLOCK & 0xF
        first_word[document + 1] = count // 2
