"""Keeps DuckDB's threads from fighting over the GIL, where each holds it for most of a quick call."""

import ctypes
import threading
import time
from weakref import WeakSet

_TRIAL_SECONDS = 0.003
_SETTLED_SECONDS = 0.1
_PATIENCE_SECONDS = 0.001
_MOST_KEPT = 1024

_this_thread = threading.local()
_kept = WeakSet[object]()


class Turns:
    """Lets the threads of one query call together, or one alone, whichever gets through more calls.

    Waking a thread that waits for the GIL can cost more than it gains. That depends on the source, the step and the
    machine, so both ways are tried again and again. No lock is needed: a race spoils only a trial.
    """

    def __init__(self) -> None:
        self._alone, self._thread, self._last_call, self._calls = False, 0, 0.0, 0
        self._rates: list[float] = []
        self._begin(time.perf_counter(), _TRIAL_SECONDS)

    def wait(self) -> None:
        thread = threading.get_ident()
        while self._alone and thread != self._thread and time.perf_counter() < self._last_call + _PATIENCE_SECONDS:
            time.sleep(_PATIENCE_SECONDS / 2)
        self._thread, self._last_call, self._calls = thread, (now := time.perf_counter()), self._calls + 1
        if now > self._end:
            self._go_on(now, [*self._rates, self._calls / max(now - self._start, _TRIAL_SECONDS)])

    def _go_on(self, now: float, rates: list[float]) -> None:
        """From the trial together to the trial alone, from that to the better way, and from there to the start."""
        match rates:
            case [_]:
                self._alone, self._rates, seconds = True, rates, _TRIAL_SECONDS
            case [together, alone]:
                self._alone, self._rates, seconds = alone > together, rates, _SETTLED_SECONDS
            case _:
                self._alone, self._rates, seconds = False, [], _TRIAL_SECONDS
        self._begin(now, seconds)

    def _begin(self, now: float, seconds: float) -> None:
        self._start, self._end, self._calls = now, now + seconds, 0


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
