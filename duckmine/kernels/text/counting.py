"""Work on documents of int32 codes. Document i is `codes[offsets[i] : offsets[i + 1]]`, and offsets are int64.

Unsigned indices spare the check for negative ones.
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel


def recode(offsets: np.ndarray, codes: np.ndarray, new_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and codes after each code has become `new_codes[code]`, where -1 drops it."""
    new_offsets, result = np.zeros_like(offsets), np.empty_like(codes)
    _recode(offsets, codes, new_codes, new_offsets, result)
    return new_offsets, result[: new_offsets[-1]]


@borrowing_kernel
def _recode(
    offsets: np.ndarray, codes: np.ndarray, new_codes: np.ndarray, new_offsets: np.ndarray, result: np.ndarray
) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        for code in codes[offsets[row] : offsets[row + 1]]:
            new_code = result[np.uint64(size)] = new_codes[np.uint32(code)]
            size += new_code >= 0
        new_offsets[row + 1] = size


def used_codes(codes: np.ndarray, columns: int) -> np.ndarray:
    """The codes below `columns` that occur, in ascending order."""
    used = np.zeros(columns, bool)
    _mark(codes, used)
    return np.flatnonzero(used).astype(np.int32)


@borrowing_kernel
def _mark(codes: np.ndarray, used: np.ndarray) -> None:
    for code in codes:
        used[np.uint32(code)] = True


def count_terms(offsets: np.ndarray, codes: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, indices and offsets of a CSR matrix of counts, each row in order of first appearance."""
    counts, indices = np.zeros(len(codes)), np.empty_like(codes)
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
    size = 0
    for row in range(len(offsets) - 1):
        row_start = size
        for code in codes[offsets[row] : offsets[row + 1]]:
            column = np.uint32(code)
            is_new = latest_entry[column] < row_start
            entry = np.uint32(size if is_new else latest_entry[column])
            latest_entry[column] = entry
            indices[entry] = column
            counts[entry] += 1
            size += is_new
        row_offsets[row + 1] = size


def tally(offsets: np.ndarray, codes: np.ndarray, columns: int, groups: np.ndarray) -> np.ndarray:
    """Four int32 rows: group, code, its count in the group and the number of documents that hold it there.

    `groups` has each document's. Within a group, codes come in order of first appearance.
    """
    entries = np.zeros((min(len(codes), columns * len(np.unique(groups))), 4), np.int32)
    latest = np.full((columns, 2), -1, np.int32)
    size = _tally(offsets, codes, groups, np.argsort(groups, kind="stable"), latest, entries)
    return entries[:size].T.copy()


@borrowing_kernel
def _tally(
    offsets: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
) -> int:
    """`latest` has each code's last entry and document."""
    size, group_start, group = 0, 0, -1
    for row in order:
        if groups[row] != group:
            group_start, group = size, groups[row]
        for code in codes[offsets[row] : offsets[row + 1]]:
            column = np.uint32(code)
            is_new = latest[column, 0] < group_start
            entry = np.uint32(size if is_new else latest[column, 0])
            entries[entry, 0], entries[entry, 1] = group, code
            entries[entry, 2] += 1
            entries[entry, 3] += latest[column, 1] != row
            latest[column, 0], latest[column, 1] = entry, row
            size += is_new
    return size


@borrowing_kernel
def to_tfidf(row_offsets: np.ndarray, indices: np.ndarray, counts: np.ndarray, idf: np.ndarray) -> None:
    """Weigh a CSR matrix of counts in place, and scale its rows to length 1."""
    for row in range(len(row_offsets) - 1):
        start, stop, squares = np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1]), 0.0
        for entry in range(start, stop):
            counts[entry] *= idf[np.uint64(indices[entry])]
            squares += counts[entry] * counts[entry]
        length = np.sqrt(squares)
        for entry in range(start, stop):
            counts[entry] /= length
