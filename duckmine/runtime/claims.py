"""Keeps the memory that groups ask for, while they run side by side, within the limit."""

import threading
import time

from duckmine.runtime.job import Job, checkpoint

_POLL_SECONDS = 0.1
_STALLED_SECONDS = 1.0
_LEAST_BUSY_SHARE = 0.1


class Claims:
    """Holds the most that each group under way has asked for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._held: dict[int, float] = {}
        self._waiting: set[int] = set()
        self._changed = threading.Condition()
        self._watched_from = time.perf_counter(), time.process_time()

    def claim(self, group: int, size: float) -> None:
        """Waits until that much fits beside the other groups' memory, or until none of them can go on."""
        if size <= self._held.get(group, 0):
            return
        with self._changed:
            while not self._has_room(group, size) and not (group in self._waiting and self._are_stalled()):
                self._waiting.add(group)
                self._changed.wait(_POLL_SECONDS)
                checkpoint()
            self._waiting.discard(group)
            self._held[group] = max(size, self._held.get(group, 0))
            total = sum(self._held.values())
        if self._job.claim:  # these groups are all part of one group further out
            self._job.claim(total)

    def release(self, group: int) -> None:
        if group in self._held:
            with self._changed:
                del self._held[group]
                self._changed.notify_all()

    def _has_room(self, group: int, size: float) -> bool:
        others = self._held.keys() - {group}
        return size + sum(self._held[other] for other in others) <= self._job.memory_limit or others <= self._waiting

    def _are_stalled(self) -> bool:
        """The others may wait for a lock of the waiting group's, such as a cached_property's before Python 3.12."""
        start, busy_before = self._watched_from
        now, busy = time.perf_counter(), time.process_time()
        if now - start < _STALLED_SECONDS:
            return False
        self._watched_from = now, busy
        return busy - busy_before < _LEAST_BUSY_SHARE * (now - start)
