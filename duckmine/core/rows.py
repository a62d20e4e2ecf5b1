"""The rows that a query has sent to Python, in memory or in a temporary file."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from duckmine.core.arrow import plain
from duckmine.runtime.job import checkpoint, current_job, require_memory
from duckmine.runtime.lazy import pa

ROW = "__duckmine_row"

# A fit holds the rows, their encoding as arrays, and working space of about twice that.
WORKING_COPIES = 4


class SpillFile:
    """It has no name, so nothing is left on disk however the process ends. It closes with its last batch."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, batch: pa.RecordBatch) -> SpilledBatch:
        with self._lock:
            return SpilledBatch(self, self._file.seek(0, 2), self._file.write(batch.serialize()), batch.schema)

    def read(self, spilled: SpilledBatch) -> pa.RecordBatch:
        buffer = pa.allocate_buffer(spilled.size)
        with self._lock:
            self._file.seek(spilled.start)
            self._file.readinto(memoryview(buffer))
        return pa.ipc.read_record_batch(buffer, spilled.schema)


@dataclass(slots=True)
class SpilledBatch:
    file: SpillFile
    start: int
    size: int
    schema: pa.Schema


@dataclass(slots=True)
class Batch:
    content: pa.StructArray | SpilledBatch
    count: int
    size: int

    def read(self) -> pa.RecordBatch:
        content = self.content
        if isinstance(content, SpilledBatch):
            return content.file.read(content)
        return pa.RecordBatch.from_struct_array(plain(content))


class Rows:
    """A step's input: batches in no particular order."""

    def __init__(self, batches: list[Batch]) -> None:
        self._batches = batches
        self.context: pa.Array = None
        self.count = sum(batch.count for batch in batches)
        self.size = sum(batch.size for batch in batches)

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
        require_memory(self.size * WORKING_COPIES, f"holding all {self.count:,} rows", "use fewer rows or features")
        return pa.Table.from_batches(self.batches())

    def close(self) -> None:
        """Give the memory back early."""
        self._batches = []
