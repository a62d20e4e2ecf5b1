"""Finds the words in UTF-8 text, and counts each document's terms."""

import sys
import unicodedata
from functools import cache

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.text.vocabulary import Spans

_OTHER, _LETTER, _MARK, _APOSTROPHE = range(4)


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
    edges = np.empty(len(data) + len(offsets), np.int64)
    first_word = np.zeros(len(offsets), np.int64)
    _find_edges(data, offsets, _character_kinds(), edges, first_word)
    return Spans(data, edges[: 2 * first_word[-1]].reshape(-1, 2)), first_word


@borrowing_inline
def _decode(data: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The code point at a position, and the position of the next."""
    lead = np.int64(data[at])
    if lead < 0x80:
        return np.uint64(lead), at + np.uint64(1)
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & (0x7F >> width)
    for following in range(1, width):
        code = code << 6 | data[at + np.uint64(following)] & 0x3F
    return np.uint64(code), at + np.uint64(width)


@borrowing_kernel
def _find_edges(
    data: np.ndarray, offsets: np.ndarray, kinds: np.ndarray, edges: np.ndarray, first_word: np.ndarray
) -> None:
    """Write where words start and stop, in turn. Every position is written and few are kept, to spare a branch."""
    count = np.uint64(0)
    for document in range(len(offsets) - 1):
        at, stop, inside = np.uint64(offsets[document]), np.uint64(offsets[document + 1]), False
        while at < stop:
            code, following = _decode(data, at)
            kind = kinds[code]
            belongs = kind == _LETTER
            if kind > _LETTER and inside:
                belongs = kind == _MARK or (following < stop and kinds[_decode(data, following)[0]] == _LETTER)
            edges[count] = at
            count += np.uint64(belongs != inside)
            at, inside = following, belongs
        edges[count] = stop
        count += np.uint64(inside)
        first_word[document + 1] = count // np.uint64(2)


def count_terms(offsets: np.ndarray, codes: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, indices and offsets of a CSR matrix of counts, each row in order of first appearance.

    Document i is `codes[offsets[i] : offsets[i + 1]]`. Code -1 is left out.
    """
    counts, indices = np.zeros(len(codes)), np.empty(len(codes), np.int32)
    row_offsets = np.zeros(len(offsets), np.int32)
    _count(offsets, codes, np.full(columns, -1, np.int32), counts, indices, row_offsets)
    return counts[: row_offsets[-1]], indices[: row_offsets[-1]], row_offsets


@borrowing_kernel
def _count(
    offsets: np.ndarray,
    codes: np.ndarray,
    latest_entry: np.ndarray,
    counts: np.ndarray,
    indices: np.ndarray,
    row_offsets: np.ndarray,
) -> None:
    """Branch-free on whether a term is new in its row. Unsigned indices spare the check for negative ones."""
    size = 0
    for row in range(len(offsets) - 1):
        row_start = size
        for code in codes[offsets[row] : offsets[row + 1]]:
            if code >= 0:
                column = np.uint32(code)
                is_new = latest_entry[column] < row_start
                entry = np.uint32(size if is_new else latest_entry[column])
                latest_entry[column] = entry
                indices[entry] = column
                counts[entry] += 1
                size += is_new
        row_offsets[row + 1] = size
