"""A whole step's body runs as a fit, on a thread of its own, while SQL polls it.

Between two polls DuckDB can see an interrupt or a time limit. It then drops the query, and with it the last poll's
answer. A fit that finds no such answer alive knows that its query is over.
"""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace

from duckmine.runtime.errors import Cancelled, sentence
from duckmine.runtime.forking import in_forked_child
from duckmine.runtime.job import Job, interrupt, running
from duckmine.runtime.lazy import np

# DuckDB looks at the clock about once in twenty polls.
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.1
RUNNING = -1

_threads = weakref.WeakSet[threading.Thread]()
in_forked_child(_threads.clear)
exiting = threading.Event()


def start_for_a_query(thread: threading.Thread) -> None:
    """Python's exit cancels the thread's job, and waits for it."""
    _threads.add(thread)
    thread.start()


class Fit:
    """`work` gives a count of pages, and starts at the first poll. `discard` is called if no poll takes that count."""

    def __init__(self, job: Job, work: Callable[[], int], discard: Callable[[], None]) -> None:
        self._job = replace(job, is_abandoned=self._is_abandoned)
        self._work, self._discard = work, discard
        self._thread = threading.Thread(target=self._run, name="duckmine fit", daemon=True)
        self._ended, self._taken = threading.Event(), threading.Event()
        self._pages, self._error = RUNNING, ""
        self._answers: list[weakref.ref] = []
        self._last_poll = time.monotonic()

    def poll(self, rows: int) -> tuple[np.ndarray, str]:
        """Gives the count of pages, or `RUNNING`, for each of `rows`, in an array for DuckDB to hold.

        Any error comes beside it.
        """
        answer = np.empty(rows, np.int64)
        self._answers = [*self._answers[-1:], weakref.ref(answer)]
        error = ""
        try:
            if exiting.is_set():
                raise Cancelled
            if self._thread.ident is None:
                start_for_a_query(self._thread)
            if self._ended.wait(_POLL_SECONDS):
                self._taken.set()
                error = self._error
            elif self._job.is_cancelled():  # it may be compiling, and so far from a checkpoint
                raise Cancelled
            elif self._job.progress:
                self._job.progress.refresh()
        except (Cancelled, KeyboardInterrupt):
            error = sentence(self._job.function, Cancelled())
        answer[:] = self._pages if self._taken.is_set() else RUNNING
        self._last_poll = time.monotonic()
        return answer, error

    def _is_abandoned(self) -> bool:
        is_overdue = time.monotonic() - self._last_poll > _GRACE_SECONDS
        return is_overdue and all(answer() is None for answer in self._answers)

    def _run(self) -> None:
        try:
            with running(self._job):
                self._pages = self._work()
        except Exception as problem:
            self._error = sentence(self._job.function, problem)
        self._ended.set()
        while not self._taken.wait(_POLL_SECONDS):
            if self._is_abandoned():
                self._discard()
                return


@atexit.register
def _end_fits() -> None:
    """A daemon thread that is still in DuckDB or in a kernel when Python ends would abort the process."""
    exiting.set()
    if threads := [thread for thread in list(_threads) if thread.is_alive()]:
        interrupt()
        for thread in threads:
            thread.join()
        time.sleep(_GRACE_SECONDS)  # for their queries to unwind
