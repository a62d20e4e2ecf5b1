"""The batches that SQL has sent to Python, in memory or in a temporary file, until they become a step's rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from duckmine.encode.arrow import is_plain, plain
from duckmine.engine.disk_parts import DiskParts
from duckmine.engine.rows import WORKING_COPIES, Rows, fit_in
from duckmine.engine.side_tables import Tables
from duckmine.engine.spilling import Spilled
from duckmine.runtime.job import current_job
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.parts import MemoryParts
from duckmine.runtime.threads import threads_that_fit

_LARGEST_PART = 16 * 2**20
_PARTS_IN_MEMORY = 64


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


def _slices(batches: list[Batch]) -> list[pa.StructArray]:
    """Batches in memory, with those that follow each other in one array as one slice of it."""
    slices: list[list[Any]] = []
    for batch in batches:
        if not slices or slices[-1][0] is not batch.content or slices[-1][2] != batch.start:
            slices.append([batch.content, batch.start, 0])
        slices[-1][2] = batch.start + batch.count
    return [content[start:stop] for content, start, stop in slices]


def _table_of(batches: list[Batch]) -> pa.Table:
    contents: list[Any] = [batch.content for batch in batches]
    if any(isinstance(content, Spilled) for content in contents) or not is_plain(contents[0].type):
        return pa.Table.from_batches(batch.read() for batch in batches)
    return pa.table(pa.chunked_array(_slices(batches)).flatten(), names=contents[0].type.names)


def rows_of(batches: list[Batch], tables: Tables) -> Rows:
    """One part if they fit in memory. Otherwise small parts, which are the same on any number of threads."""
    job = current_job()
    count = sum(batch.count for batch in batches)
    size = sum(batch.size for batch in batches)
    if fit_in(job.memory_limit, size):
        return Rows(MemoryParts([_table_of(batches)] if batches else []), count, tables, size)
    part_size = min(_LARGEST_PART, job.memory_limit // _PARTS_IN_MEMORY)
    part_of_batch = np.cumsum([batch.size for batch in batches]) // max(part_size, 1)
    starts = [0, *(np.flatnonzero(np.diff(part_of_batch)) + 1).tolist(), len(batches)]
    readers: list[Any] = [partial(_table_of, batches[start:stop]) for start, stop in pairwise(starts)]
    largest = max(part_size, *(batch.size for batch in batches))
    parts = DiskParts(readers, threads_that_fit(WORKING_COPIES * largest, job.memory_limit / 2))
    return Rows(parts, count, tables, size)
