"""Keeps Python's state for DuckDB's threads between their calls."""

import ctypes
import threading
from weakref import WeakSet

_MOST_KEPT = 1024

_this_thread = threading.local()
_kept = WeakSet[object]()


class _KeptState:
    def __init__(self) -> None:
        ctypes.pythonapi.PyGILState_Ensure()
        _kept.add(self)


def keep_thread_state(needed: bool) -> None:
    """Python otherwise forgets a foreign thread after each call, with its locals, and maps a new stack for the next.

    Such a thread's state outlives it, so only so many are kept for speed alone.
    """
    if not hasattr(_this_thread, "kept") and (needed or len(_kept) < _MOST_KEPT):
        _this_thread.kept = _KeptState()
