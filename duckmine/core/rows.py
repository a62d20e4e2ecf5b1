"""The rows that a query has sent to Python so far, in memory or in a temporary file."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterator
from typing import IO

from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import pa

ROW = "__duckmine_row"

# A fit holds the rows, their encoding as arrays, and working space of about twice that.
_WORKING_COPIES = 4


class Rows:
    """Batches in no particular order. They move to disk when a fit on them would pass `memory_limit`."""

    def __init__(self, memory_limit: int) -> None:
        self.count = 0
        self.size = 0
        self._memory_limit = memory_limit
        self._held: list[pa.RecordBatch] = []
        self._file: IO[bytes] | None = None
        self._spilled: list[int] = []
        self._schema: pa.Schema | None = None
        self._lock = threading.Lock()

    @property
    def fits(self) -> bool:
        return self.size * _WORKING_COPIES <= self._memory_limit

    def add(self, batch: pa.RecordBatch) -> None:
        with self._lock:
            self._held.append(batch)
            self.count += len(batch)
            self.size += batch.get_total_buffer_size()
        if not self.fits:
            self.spill()

    def spill(self) -> None:
        with self._lock:
            # The file has no name, so nothing is left on disk however the process ends.
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for batch in self._held:
                self._schema = batch.schema
                self._spilled.append(self._file.write(batch.serialize()))
            self._held = []

    def batches(self) -> Iterator[pa.RecordBatch]:
        """One pass over the rows, holding one batch at a time."""
        if self._file:
            self._file.seek(0)
            for size in self._spilled:
                checkpoint()
                yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema)
        yield from self._held

    def table(self) -> pa.Table:
        """All rows at once, or a refusal if they do not fit."""
        require_memory(self.size * _WORKING_COPIES, f"holding all {self.count:,} rows", "use fewer rows or features")
        batches = list(self.batches())
        if ROW in batches[0].schema.names:
            # Batches are usually runs of consecutive rows, and answers already in order need no reordering.
            batches.sort(key=lambda batch: batch[ROW][0].as_py())
        return pa.Table.from_batches(batches)

    def close(self) -> None:
        self._held = []
        if self._file:
            self._file.close()
