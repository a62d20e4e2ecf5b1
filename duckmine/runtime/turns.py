"""Keeps DuckDB's threads from fighting over the GIL, where each holds it for most of a quick call."""

import ctypes
import threading
import time

# Waking a thread that waits for the GIL costs about as much as such a call.
_QUICK_SECONDS = 150e-6
_NAP_SECONDS = 500e-6

_this_thread = threading.local()


class Turns:
    """A thread that comes back so soon keeps Python busy by itself. The others sleep until it slows down or ends."""

    def __init__(self) -> None:
        self._thread, self._last_call, self._busy_until = 0, 0.0, 0.0

    def wait(self) -> None:
        """Needs no lock: a race costs one turn."""
        thread = threading.get_ident()
        while (now := time.perf_counter()) < self._busy_until and thread != self._thread:
            time.sleep(_NAP_SECONDS)
        if thread == self._thread and now - self._last_call < _QUICK_SECONDS:
            self._busy_until = now + _NAP_SECONDS
        self._thread, self._last_call = thread, now


def keep_thread_state() -> None:
    """Python otherwise forgets a foreign thread after each call, with its locals, and maps a new stack for the next."""
    if not hasattr(_this_thread, "kept"):
        _this_thread.kept = ctypes.pythonapi.PyGILState_Ensure()
