"""A temporary file for what does not fit in memory."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from duckmine.runtime.lazy import pa


class SpillFile:
    """It has no name, so no one else can write to it, and nothing is left on disk however the process ends.

    It closes when the last thing in it is dropped.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, value: Any) -> Spilled:
        """Arrays go to the file as they are, with no copy. An Arrow slice takes its parent's buffers along."""
        arrays: list[Any] = []
        pieces = [pickle.dumps(value, protocol=5, buffer_callback=arrays.append), *arrays]
        with self._lock:
            return Spilled(self, self._file.seek(0, 2), [self._file.write(piece) for piece in pieces])

    def read(self, spilled: Spilled) -> Any:
        pieces = [memoryview(pa.allocate_buffer(size)) for size in spilled.sizes]
        with self._lock:
            self._file.seek(spilled.start)
            for piece in pieces:
                self._file.readinto(piece)
        return pickle.loads(pieces[0], buffers=pieces[1:])


@dataclass(slots=True)
class Spilled:
    file: SpillFile
    start: int
    sizes: list[int]

    def read(self) -> Any:
        return self.file.read(self)
