"""Takes the groups of a call onto several threads, as far as that pays and as far as they fit in memory.

A group's work is partly Python, and threads that fight over the GIL are slower than one thread. How much of it is
Python depends on the function, its arguments and the data, so it is measured. The groups begin one at a time, and more
go side by side for as long as their threads stay busy.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from duckmine.runtime.blas import serial_blas
from duckmine.runtime.claims import Claims
from duckmine.runtime.helpers import dismiss
from duckmine.runtime.job import as_part_of, checkpoint, current_job
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import Item, Result, raise_first

_TRIAL_SECONDS = 0.02
_REST_IN_TRIALS = 30  # after one that failed, so that trying again costs little
_BUSY_SHARE = 0.8
_SLACK = 0.05  # so that 1.99 busy threads count as two
_GROWTH = 4
_QUICK_SECONDS = 0.005  # a group that is done so soon gains nothing from threads of its own


def parallel_groups(work: Callable[[Item], Result], groups: Sequence[Item], sizes: Any) -> list[Result]:
    """`[work(group) for group in groups]`, for groups that have those numbers of rows.

    The largest go first, each with its share of the threads. What they ask of `require_memory` fits in memory together.
    The error is that of the first group in `groups` that has one.
    """
    if len(groups) <= 1:
        checkpoint()
        return [work(group) for group in groups]
    return _Crew(work, groups, np.asarray(sizes)).results()


class _Pace:
    """Decides the `width`, which is how many groups are under way at once, by the share of time that threads work."""

    def __init__(self, threads: int) -> None:
        self.width = 1
        self._threads = threads
        self._widens_from = 0.0
        self._begin_trial(time.perf_counter())

    def _begin_trial(self, now: float) -> None:
        self._trial_start = now
        self._seconds = 0.0
        self._busy_seconds = 0.0

    def note(self, start: float, end: float, busy_seconds: float) -> None:
        """Hears of a group whose thread had a core for `busy_seconds` of its time, and otherwise waited."""
        if start < self._trial_start:
            return
        self._seconds += end - start
        self._busy_seconds += busy_seconds
        if end - self._trial_start < _TRIAL_SECONDS:
            return
        busy_share = self._busy_seconds / self._seconds
        if self.width > 1 and busy_share < _BUSY_SHARE:
            self.width = max(1, math.floor(self.width * busy_share + _SLACK))
            self._widens_from = end + _REST_IN_TRIALS * (end - self._trial_start)
        elif end >= self._widens_from:
            self.width = min(_GROWTH * self.width, self._threads)
        self._begin_trial(end)


class _Crew(Generic[Item, Result]):
    """The caller's thread works until no group is left. Helpers join it and leave as the pace changes."""

    def __init__(self, work: Callable[[Item], Result], groups: Sequence[Item], sizes: np.ndarray) -> None:
        self._work = work
        self._groups = groups
        self._job = current_job()
        self._helpers = self._job.hire_helpers()
        order = np.argsort(-sizes, kind="stable")[::-1]
        self._waiting: list[int] = order.tolist()  # the next group is the last
        self._shares_of_rows: list[float] = (sizes[order] / np.maximum(sizes[order].cumsum(), 1)).tolist()
        self._results: list[Any] = [None] * len(groups)
        self._failures: dict[int, BaseException] = {}
        self._pace = _Pace(self._job.threads)
        self._claims = Claims(self._job)
        self._were_quick = False
        self._at_work = 1
        self._helping: list[Future] = []
        self._lock = threading.Lock()

    def results(self) -> list[Result]:
        as_part_of(replace(self._job), self._lead)()
        raise_first(self._failures)
        return self._results

    def _lead(self) -> None:
        self._take_a_group()  # it may load a library with a BLAS of its own, which the limit below must know
        with serial_blas():
            try:
                while self._waiting:
                    self._call_helpers()
                    self._take_a_group()
            finally:
                with self._lock:
                    self._waiting.clear()
                dismiss(self._helping)

    def _call_helpers(self) -> None:
        with self._lock:
            for _ in range(min(self._pace.width - self._at_work, len(self._waiting) - 1)):
                self._at_work += 1
                self._helping.append(self._helpers.submit(as_part_of(replace(self._job), self._help)))

    def _help(self) -> None:
        while not self._leaves():
            self._call_helpers()
            self._take_a_group()

    def _leaves(self) -> bool:
        with self._lock:
            leaves = not self._waiting or self._at_work > self._pace.width
            self._at_work -= leaves
            return leaves

    def _take_a_group(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            group = self._waiting.pop()
            left = len(self._waiting)
            is_needless = any(failed < group for failed in self._failures)
        checkpoint(len(self._groups) - left, len(self._groups))
        if is_needless:
            return
        own = current_job()  # this thread's copy
        own.threads = self._threads_for(self._shares_of_rows[left])
        own.sharers = self._job.sharers * self._pace.width
        own.claim = partial(self._claims.claim, group)
        start, busy_before = time.perf_counter(), time.thread_time()
        try:
            self._results[group] = self._work(self._groups[group])
        except Exception as error:
            with self._lock:
                self._failures[group] = error
        finally:
            self._claims.release(group)
        busy_seconds, end = time.thread_time() - busy_before, time.perf_counter()
        with self._lock:
            self._were_quick = busy_seconds < _QUICK_SECONDS
            self._pace.note(start, end, busy_seconds)

    def _threads_for(self, share_of_rows: float) -> int:
        """A group gets an even share of the threads, or its share of the rows that are left if that is more."""
        if self._were_quick:
            return 1
        return max(1, self._job.threads // self._pace.width, round(self._job.threads * share_of_rows))
