"""The rows that a query has sent to Python, in memory or in a temporary file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from duckmine.core.arrow import is_plain, plain
from duckmine.core.spilling import Spilled, SpillFile
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.lazy import np, pa

ROW = "__duckmine_row"

# A fit holds the rows, their encoding as arrays, and working space of about twice that.
WORKING_COPIES = 4
_LARGEST_CHUNK = 16 * 2**20
_WORTH_RELEASING = 128 * 2**20


@dataclass(slots=True)
class Batch:
    """In memory, neighbouring batches may share one array, in which this one begins at `start`."""

    content: pa.StructArray | Spilled
    count: int
    size: int
    start: int = 0

    def read(self) -> pa.RecordBatch:
        if isinstance(self.content, Spilled):
            return self.content.read()
        return pa.RecordBatch.from_struct_array(plain(self.content.slice(self.start, self.count)))


def share_one_array(batches: list[Batch]) -> None:
    """Copy batches of one type together. Thousands of small arrays are slow to allocate, to read and to free."""
    joined, start = pa.concat_arrays([batch.content for batch in batches]), 0
    for batch in batches:
        batch.content, batch.start = joined, start
        start += batch.count


def _runs(batches: list[Batch]) -> list[pa.StructArray]:
    """Batches in memory, with those that follow each other in one array as one slice of it."""
    runs: list[list[Any]] = []
    for batch in batches:
        if not runs or runs[-1][0] is not batch.content or runs[-1][2] != batch.start:
            runs.append([batch.content, batch.start, 0])
        runs[-1][2] = batch.start + batch.count
    return [content[start:stop] for content, start, stop in runs]


class Rows:
    """A step's input: batches in no particular order."""

    def __init__(self, batches: list[Batch]) -> None:
        self._batches = batches
        self.context: pa.Array = None
        self.count = sum(batch.count for batch in batches)
        self.size = sum(batch.size for batch in batches)

    @staticmethod
    def of_tables(tables: list[pa.Table]) -> Rows:
        batches = [batch for table in tables for batch in table.to_batches()]
        return Rows([Batch(batch.to_struct_array(), len(batch), batch.nbytes) for batch in batches])

    @property
    def fits(self) -> bool:
        """Whether a fit on all rows at once stays within `memory_limit`."""
        return self.size * WORKING_COPIES <= current_job().memory_limit

    def batches(self) -> Iterator[pa.RecordBatch]:
        """One pass over the rows. Those on disk are read one batch at a time."""
        for batch in self._batches:
            checkpoint()
            yield batch.read()

    def table(self) -> pa.Table:
        """All rows at once, or a refusal if they do not fit."""
        require_memory(self.size * WORKING_COPIES, f"holding {self.count:,} rows at once", "use fewer rows or features")
        held: list[Any] = [batch.content for batch in self._batches]
        if any(isinstance(content, Spilled) for content in held) or not is_plain(held[0].type):
            return pa.Table.from_batches(self.batches())
        return pa.table(pa.chunked_array(_runs(self._batches)).flatten(), names=held[0].type.names)

    def chunks(self) -> list[Rows]:
        """The rows in runs, so small that every thread can work on one within `memory_limit`."""
        job = current_job()
        size = min(_LARGEST_CHUNK, job.memory_limit // (4 * WORKING_COPIES * job.threads))
        runs = np.cumsum([batch.size for batch in self._batches]) // max(size, 1)
        starts = [0, *(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(runs)]
        return [Rows(self._batches[start:stop]) for start, stop in pairwise(starts)]

    def close(self) -> None:
        """Give the memory back early."""
        self._batches = []
        if self.size > _WORTH_RELEASING:  # Arrow would keep it, where numpy cannot use it
            pa.default_memory_pool().release_unused()


def deal(tables: Iterable[pa.Table], pile_of: Callable[[pa.Table], np.ndarray]) -> dict[int, Rows]:
    """Sort rows onto piles on disk, by the number that `pile_of` gives each. The piles come in ascending order."""
    file, piles = SpillFile(), defaultdict[int, list[Batch]](list)
    for table in tables:
        for number, own in split(table, pile_of(table)):
            piles[number] += [Batch(file.write(part), len(part), part.nbytes) for part in own.to_batches()]
    return {number: Rows(piles[number]) for number in sorted(piles)}


def split(table: pa.Table, numbers: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
    """Each number, with a copy of the rows that have it."""
    order, whole = np.argsort(numbers, kind="stable"), table.combine_chunks()
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(table) else ():
        yield int(numbers[rows[0]]), whole.take(rows)
