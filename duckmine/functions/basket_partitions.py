"""The lines that SQL has sent, as partitions of whole baskets: one in memory, or several on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from duckmine.core.rows import Batch, Rows, SpillFile
from duckmine.runtime.job import current_job
from duckmine.runtime.lazy import np, pa

if TYPE_CHECKING:
    from duckmine.kernels.baskets import Baskets
    from duckmine.kernels.partitioned_itemsets import Partitions

# A line takes up to 24 bytes while it is indexed, and a partition can get up to twice its share.
_BYTES_PER_LINE = 64
# Positions in a partition are int32.
_MOST_LINES = 2**28


def lines_within(memory: int) -> int:
    """How many lines to plan for a partition."""
    return min(memory // _BYTES_PER_LINE, _MOST_LINES)


def partitions_of(rows: Rows, groups: np.ndarray, lines: np.ndarray) -> Partitions:
    """`groups` and `lines` give each item's group and number of lines. Closes `rows`."""
    from duckmine.kernels.partitioned_itemsets import Partitions, deal_lines, plan_partitions

    if rows.fits and rows.count <= _MOST_LINES:
        baskets = _read(rows, groups)
        rows.close()
        return Partitions(lambda step, *arguments: [step(baskets, *arguments)], np.ones(len(groups), np.int64))
    capacity = lines_within(current_job().memory_limit)
    first, spread = plan_partitions(groups, lines, capacity)
    file = SpillFile()
    stored: list[list[Batch]] = [[] for _ in range((first + spread).max())]
    for chunk in _chunks(rows, capacity // 8):
        for batches, part in zip(stored, deal_lines(chunk, first, spread, len(stored)), strict=True):
            if len(part):
                batches.append(Batch(file.write(pa.record_batch({"line": part})), len(part), part.nbytes))
    rows.close()

    def in_turn(step: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [step(_read(Rows(batches), groups), *arguments) for batches in stored if batches]

    return Partitions(in_turn, spread)


def _read(rows: Rows, groups: np.ndarray) -> Baskets:
    from duckmine.kernels.baskets import index_baskets

    return index_baskets((batch.column(0).to_numpy() for batch in rows.batches()), rows.count, groups)


def _chunks(rows: Rows, size: int) -> Iterator[np.ndarray]:
    """The lines in arrays of about `size`, since DuckDB's batches are too small to divide one by one."""
    waiting, count = [], 0
    for batch in rows.batches():
        waiting.append(batch.column(0).to_numpy())
        count += len(batch)
        if count >= size:
            yield np.concatenate(waiting)
            waiting, count = [], 0
    if waiting:
        yield np.concatenate(waiting)
