"""Tidying that runs a moment after the last use, since a UDF is never told that its query has ended."""

import threading
from collections.abc import Callable

from duckmine.runtime.forking import process_lock

IDLE_SECONDS = 2.0


class Sweeper:
    """Calls `sweep` every `IDLE_SECONDS` while it returns true. No thread is left once it returns false."""

    def __init__(self, sweep: Callable[[], bool]) -> None:
        self._sweep = sweep
        self._lock = process_lock()
        self._timer: threading.Timer | None = None

    def wake(self) -> None:
        with self._lock:
            if self._timer is None or not self._timer.is_alive():
                self._timer = threading.Timer(IDLE_SECONDS, self._run)
                self._timer.daemon = True
                self._timer.start()

    def _run(self) -> None:
        with self._lock:
            self._timer = None
        if self._sweep():
            self.wake()
