"""Finds the words in UTF-8 text."""

import sys
import unicodedata
from functools import cache
from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lanes_at_most, load, lowest_bit, splat
from duckmine.kernels.text.spans import Spans

_OTHER, _LETTER, _MARK, _APOSTROPHE = range(4)
_FIRST_UNSPACED_BYTE = 0xE0
# The bytes of one step. A 64-bit mask then has room for the byte before them, and for the rest of their last character.
_BLOCK = 60


@cache
def _character_kinds(apostrophes: str, invisible: str) -> np.ndarray:
    """The kind of every code point. Digits count as letters, and the `invisible` characters as marks."""
    characters = np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1")
    kinds = np.strings.isalnum(characters).astype(np.uint8)
    with_marks = (*range(0x300, 0x20000), *range(0xE0100, 0xE01F0))
    kinds[[code for code in with_marks if unicodedata.category(chr(code))[0] == "M"]] = _MARK
    kinds[list(map(ord, invisible))] = _MARK
    kinds[list(map(ord, apostrophes))] = _APOSTROPHE
    return kinds


@cache
def _marked(ranges: tuple[tuple[int, int], ...]) -> np.ndarray:
    marks = np.zeros(sys.maxunicode + 1, bool)
    for first, last in ranges:
        marks[first : last + 1] = True
    return marks


def find_words(
    data: np.ndarray, offsets: np.ndarray, apostrophes: str, invisible: str, unspaced: tuple[tuple[int, int], ...]
) -> tuple[Spans, np.ndarray]:
    """The words of the documents `data[offsets[i] : offsets[i + 1]]`, and the index of each one's first word.

    A word starts with a letter or digit, and goes on through those, marks and inner apostrophes. The letters in the
    ranges `unspaced` give overlapping pairs instead.
    """
    kinds = _character_kinds(apostrophes, invisible)
    edges = np.empty((2, (len(data) + len(offsets)) // 2), np.int64)
    first_word = np.zeros(len(offsets), np.int64)
    _find_edges(data, offsets, kinds, edges, first_word)
    words = edges[:, : first_word[-1]]
    if unspaced and data.max() >= _FIRST_UNSPACED_BYTE and _has_any(data[: offsets[-1]], _marked(unspaced)):
        edges = np.empty((2, len(data)), np.int64)
        _cut_into_pairs(data, words[0], words[1], kinds, _marked(unspaced), edges, first_word)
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
    others = (_between(block, 0x27, 0x27) | _between(block, 0x60, 0x60) | _between(block, 0xC0, 0xFF)) & own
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


@borrowing_kernel
def _has_any(data: np.ndarray, unspaced: np.ndarray) -> bool:
    for at in range(len(data)):  # noqa: SIM110  # numba compiles no generator
        if data[at] >= _FIRST_UNSPACED_BYTE and unspaced[_decode(data, at)[0]]:
            return True
    return False


@borrowing_inline
def _letter_end(data: np.ndarray, at: int, stop: int, kinds: np.ndarray) -> int:
    """Where the character at a position ends, with its marks."""
    at += _decode(data, at)[1]
    while at < stop and kinds[_decode(data, at)[0]] == _MARK:
        at += _decode(data, at)[1]
    return at


@borrowing_kernel
def _cut_into_pairs(
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    kinds: np.ndarray,
    unspaced: np.ndarray,
    edges: np.ndarray,
    first_word: np.ndarray,
) -> None:
    """Within a word, each run of unspaced letters gives its pairs, or its only letter. Other runs stay whole."""
    count = word = 0
    for document in range(1, len(first_word)):
        while word < first_word[document]:
            start, stop = starts[word], stops[word]
            while start < stop:
                is_unspaced = unspaced[_decode(data, start)[0]]
                end, first_of_run = _letter_end(data, start, stop, kinds), count
                while end < stop and unspaced[_decode(data, end)[0]] == is_unspaced:
                    second, end = end, _letter_end(data, end, stop, kinds)
                    if is_unspaced:
                        edges[0, count], edges[1, count] = start, end
                        start, count = second, count + 1
                if count == first_of_run:
                    edges[0, count], edges[1, count] = start, end
                    count += 1
                start = end
            word += 1
        first_word[document] = count


def find_trigrams(data: np.ndarray, offsets: np.ndarray) -> tuple[Spans, np.ndarray]:
    """Like `find_words`, for every run of three characters. A shorter document is one run."""
    edges = np.empty((2, len(data)), np.int64)
    first_run = np.zeros(len(offsets), np.int64)
    _find_runs_of_three(data, offsets, edges, first_run)
    return Spans(data, *edges[:, : first_run[-1]]), first_run


@borrowing_kernel
def _find_runs_of_three(data: np.ndarray, offsets: np.ndarray, edges: np.ndarray, first_run: np.ndarray) -> None:
    count = 0
    for document in range(len(offsets) - 1):
        start = end = offsets[document]
        stop, characters = offsets[document + 1], 0
        while end < stop:
            end += _decode(data, end)[1]
            characters += 1
            if characters >= 3 or end == stop:
                edges[0, count], edges[1, count] = start, end
                start += _decode(data, start)[1]
                count += 1
        first_run[document + 1] = count
