"""Ctrl-C in a Python process. Python raises it on the main thread only, but a fit may be on any of DuckDB's."""

import atexit
import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

from duckmine.runtime.job import interrupt


@dataclass(frozen=True)
class _Chained:
    previous: Callable[[int, FrameType | None], Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        interrupt()
        self.previous(number, frame)


def chain_interrupt_handler() -> None:
    """Make SIGINT cancel running jobs before it does what it did. Only the main thread may set a handler.

    Hosts call this whenever they plan a query, since Jupyter, for one, sets its own handler for each cell.
    """
    if threading.current_thread() is threading.main_thread():
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and not isinstance(handler, _Chained):
            signal.signal(signal.SIGINT, _Chained(handler))
            _watch_console()


@cache
def _watch_console() -> None:
    """On Windows, Python runs no handler while its main thread waits for a lock. The console's has its own thread."""
    if sys.platform == "win32":

        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
        def on_event(event: int) -> bool:
            if event == signal.CTRL_C_EVENT and isinstance(signal.getsignal(signal.SIGINT), _Chained):
                interrupt()
            return False  # so that the earlier handlers get the event too

        ctypes.windll.kernel32.SetConsoleCtrlHandler(on_event, True)
        atexit.register(ctypes.windll.kernel32.SetConsoleCtrlHandler, on_event, False)
