"""Threads that help one job. They are daemons: at exit, Python waits for other threads before it cancels a fit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class Helpers:
    """Has up to `count` threads, and starts one only for work that finds none idle."""

    def __init__(self, count: int) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future] | None] = SimpleQueue()
        self._count = count
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Any]) -> Future:
        """The work may be cancelled until a thread has taken it."""
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._count):
                thread = threading.Thread(target=self._serve, name="duckmine", daemon=True)
                thread.start()
                self._threads.append(thread)
        future: Future = Future()
        self._queue.put((work, future))
        return future

    def _serve(self) -> None:
        for work, future in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            del work, future  # they may hold the job's arrays
            with self._lock:
                self._unfinished -= 1

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()


def dismiss(helping: list[Future]) -> None:
    """Waits for the helpers that have begun, and cancels the others. Helpers may add to the list until they end."""
    while helping:
        future = helping.pop()
        if not future.cancel():
            future.result()
