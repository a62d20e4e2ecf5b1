"""Threads that help one job. They are daemons: at exit, Python waits for other threads before it cancels a fit."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class Helpers:
    def __init__(self, count: int) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future] | None] = SimpleQueue()
        self._count = count
        self._threads: list[threading.Thread] = []

    def submit(self, work: Callable[[], Any]) -> Future:
        if len(self._threads) < self._count:
            self._threads.append(threading.Thread(target=self._serve, name="duckmine", daemon=True))
            self._threads[-1].start()
        future: Future = Future()
        self._queue.put((work, future))
        return future

    def _serve(self) -> None:
        for work, future in iter(self._queue.get, None):
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            del work, future  # they may hold the job's arrays

    def close(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
