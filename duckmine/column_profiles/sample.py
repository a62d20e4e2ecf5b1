"""The rows on which strengths are measured: all of a small table, and otherwise those with the lowest hashes."""

from __future__ import annotations

from typing import NamedTuple

from duckmine.column_profiles.sending import ROW_HASH, ProfiledRows
from duckmine.runtime.lazy import np, pa, pc
from duckmine.runtime.parts import Parts

_MOST_ROWS = 2**18
_MOST_LETTERS = 64
_BYTES_OF_A_VALUE = 64  # with its copies while samples are merged


class _DistinctRows(NamedTuple):
    """Rows in order of their hashes, and the copies of each. A table of a few flags has few, however long it is."""

    table: pa.Table
    copies: np.ndarray


def sample_of(parts: Parts, example: ProfiledRows) -> pa.Table:
    """It has every column's keys and the start of its texts, in an order that depends on the rows' values alone."""
    names = [ROW_HASH, *(column.keys for column in example.profiled)]
    names += [column.texts for column in example.profiled if column.has_texts]
    most = min(_MOST_ROWS, parts.room.memory // (_BYTES_OF_A_VALUE * len(names)) + 1)
    drawn = parts.each(_draw, names, most)
    table, copies = next(drawn)
    for more in drawn:
        table, copies = _lowest(pa.concat_tables([table, more.table]), np.append(copies, more.copies), most)
    if copies.sum() > most:
        rounding = table[ROW_HASH].to_numpy() % 1024 / 1024
        copies = (copies * (most / copies.sum()) + rounding).astype(np.int64)
    return table.take(np.repeat(np.arange(len(table)), copies))


def _draw(sent: ProfiledRows, names: list[str], most: int) -> _DistinctRows:
    table, copies = _lowest(sent.table.select(names), np.ones(len(sent), np.int64), most)
    return _DistinctRows(pa.table(list(map(_shortened, table.columns)), names), copies)


def _shortened(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column if pa.types.is_primitive(column.type) else pc.utf8_slice_codeunits(column, 0, _MOST_LETTERS)


def _lowest(table: pa.Table, copies: np.ndarray, most: int) -> _DistinctRows:
    hashes = table[ROW_HASH].to_numpy()
    order = np.argsort(hashes)
    ordered = hashes[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    return _DistinctRows(table.take(order[starts[:most]]), np.add.reduceat(copies[order], starts)[:most])
