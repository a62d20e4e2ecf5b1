"""A batch of a stream that may take long is answered on a thread of its own, while SQL waits for it.

DuckDB sees `con.interrupt()` and `max_execution_time` between two polls, and drops the query. The work then pauses at
its next checkpoint, and ends if no further poll comes.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from duckmine.engine import udf
from duckmine.engine.fits import exiting, start_for_a_query
from duckmine.plan.sql import template
from duckmine.runtime.database import Database
from duckmine.runtime.errors import Cancelled
from duckmine.runtime.forking import in_forked_child
from duckmine.runtime.job import Job, running
from duckmine.runtime.lazy import pa

POLL_SECONDS = 0.02
_OVERDUE_SECONDS = 0.2
_PAUSES = 50  # each as long as a poll

_waiting: dict[tuple[Database, int], SlowBatch] = {}
in_forked_child(_waiting.clear)


class SlowBatch:
    def __init__(self, database: Database, job: Job, work: Callable[[], pa.Array]) -> None:
        self.ticket = udf.new_secret()
        self.function = job.function
        self._key = database, self.ticket
        self._job = replace(job, is_abandoned=self._is_abandoned)
        self._outcome: pa.Array | Exception = Cancelled()
        self._ended = threading.Event()
        self._taken = threading.Event()
        self._last_poll = time.monotonic()
        self._was_given_up = False
        _waiting[self._key] = self
        start_for_a_query(threading.Thread(target=self._run, args=[work], name="duckmine batch", daemon=True))

    def is_running(self) -> bool:
        """Waits a moment for its end."""
        self._last_poll = time.monotonic()
        if self._ended.wait(POLL_SECONDS) or self._job.was_interrupted():
            return False
        if self._job.progress:
            self._job.progress.refresh()
        return True

    def result(self) -> pa.Array:
        while self.is_running():
            pass
        self._taken.set()
        _waiting.pop(self._key, None)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _is_abandoned(self) -> bool:
        """A poll may only be late, so the work pauses before it gives up."""
        for _ in range(_PAUSES):
            if self._was_given_up or exiting.is_set():
                break
            if time.monotonic() - self._last_poll < _OVERDUE_SECONDS:
                return False
            time.sleep(POLL_SECONDS)
        self._was_given_up = True
        return True

    def _run(self, work: Callable[[], pa.Array]) -> None:
        try:
            with running(self._job):
                self._outcome = work()
        except Exception as problem:
            self._outcome = problem
        self._ended.set()
        while not (self._taken.wait(POLL_SECONDS) or self._is_abandoned()):
            pass
        _waiting.pop(self._key, None)


def slow_batch(database: Database, ticket: int) -> SlowBatch | None:
    """Gives the batch of that ticket, or None once its query seemed to be over."""
    return _waiting.get((database, ticket))


def _is_running(database: Database, tickets: pa.Array) -> pa.Array:
    batches = (slow_batch(database, ticket) for ticket in tickets.to_pylist())
    return pa.array([batch is not None and batch.is_running() for batch in batches])


_IS_RUNNING = udf.define("is_running", _is_running, "BOOLEAN")


def waiting_for(ticket: str) -> str:
    """SQL that ends when the batch with that ticket does, and that DuckDB can interrupt."""
    return template("wait_for_batch", is_running=_IS_RUNNING, ticket=ticket)
