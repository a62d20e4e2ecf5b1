"""Keeps DuckDB's threads from fighting over the GIL, where each holds it for most of a quick call."""

import ctypes
import threading
import time

# DuckDB's share of a quick call, and Python's. Waking a thread that waits for the GIL costs about as much as the first,
# and happens several times in the second.
_QUICK_RETURN = 150e-6
_QUICK_WORK = 400e-6
_NAP = 500e-6

_this_thread = threading.local()


class Turns:
    """Wraps the calls of one query. It needs no lock: a race costs one turn.

    A thread that works so briefly and comes back so soon keeps Python busy by itself. The others then sleep, until it
    slows down or ends.
    """

    def __init__(self) -> None:
        self._thread, self._entered, self._left, self._busy_until = 0, 0.0, 0.0, 0.0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        while (now := time.perf_counter()) < self._busy_until and thread != self._thread:
            time.sleep(_NAP)
        if thread == self._thread and now - self._left < _QUICK_RETURN and self._left - self._entered < _QUICK_WORK:
            self._busy_until = now + 2 * _NAP
        self._thread, self._entered = thread, now

    def __exit__(self, *_: object) -> None:
        self._left = time.perf_counter()


def keep_thread_state() -> None:
    """Python otherwise forgets a foreign thread after each call, with its locals, and maps a new stack for the next."""
    if not hasattr(_this_thread, "kept"):
        _this_thread.kept = ctypes.pythonapi.PyGILState_Ensure()
