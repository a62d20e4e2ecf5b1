"""The lines that SQL has sent, as partitions of whole baskets: one in memory, or several on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from duckmine.core.rows import Rows
from duckmine.core.spilling import Spilled, SpillFile
from duckmine.runtime.job import checkpoint, current_job
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.mining.baskets import Baskets
    from duckmine.kernels.mining.partitioned_itemsets import Partitions

# A line takes up to 32 bytes while it is indexed, and a partition can get up to twice its share.
_BYTES_PER_LINE = 64
# Positions in a partition are int32.
_MOST_LINES = 2**28


def lines_within(memory: int) -> int:
    """How many lines to plan for a partition."""
    return min(memory // _BYTES_PER_LINE, _MOST_LINES)


def partitions_of(rows: Rows, groups: np.ndarray, lines: np.ndarray) -> Partitions:
    """`groups` and `lines` give each item's group and number of lines. Closes `rows`."""
    from duckmine.kernels.mining.baskets import index_baskets
    from duckmine.kernels.mining.partitioned_itemsets import Partitions, deal_lines, plan_partitions

    if rows.fits and lines.sum() <= _MOST_LINES:
        baskets = index_baskets(_piles(rows), groups)
        rows.close()
        return Partitions(lambda step, *arguments: [step(baskets, *arguments)], np.ones(len(groups), np.int64))
    capacity = lines_within(current_job().memory_limit)
    first, spread = plan_partitions(groups, lines, capacity)
    file = SpillFile()
    stored: list[list[Spilled]] = [[] for _ in range((first + spread).max())]
    for chunk in _chunks(rows, capacity // 8):
        for parts, part in zip(stored, deal_lines(chunk, first, spread, len(stored)), strict=True):
            if len(part):
                parts.append(file.write(part))
    rows.close()

    def in_turn(step: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [step(_read(parts, groups), *arguments) for parts in stored if parts]

    return Partitions(in_turn, spread)


def _read(parts: list[Spilled], groups: np.ndarray) -> Baskets:
    from duckmine.kernels.mining.baskets import index_baskets

    checkpoint()
    return index_baskets([np.concatenate([part.read() for part in parts])], groups)


def _piles(rows: Rows) -> list[np.ndarray]:
    """SQL sends either one line to a list, or lists of whole baskets: see basket_line_lists.sql."""
    if sum(map(len, _lines(rows))) == rows.count:
        return [np.concatenate(list(_lines(rows)))]
    return [pile.values.to_numpy() for batch in rows.batches() for pile in batch["lines"]]


def _lines(rows: Rows) -> Iterator[np.ndarray]:
    return (batch["lines"].flatten().to_numpy() for batch in rows.batches())


def _chunks(rows: Rows, size: int) -> Iterator[np.ndarray]:
    """The lines in arrays of about `size`, since DuckDB's batches are too small to divide one by one."""
    waiting, count = [], 0
    for lines in _lines(rows):
        waiting.append(lines)
        count += len(lines)
        if count >= size:
            yield np.concatenate(waiting)
            waiting, count = [], 0
    if waiting:
        yield np.concatenate(waiting)
