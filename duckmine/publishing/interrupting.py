"""Passes Ctrl-C on to a running query.

DuckDB's Python client notices Ctrl-C, but does not tell its worker threads, and then waits for their tasks, which may
be the whole query. While Arrow reads a batch, it does not notice at all. Python's own handlers wait for the main
thread, so another thread watches for the signal.
"""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from duckdb import DuckDBPyConnection

from duckmine.runtime.job import interrupt

_REPEAT_SECONDS = 0.05


@contextmanager
def interruptible(con: DuckDBPyConnection) -> Iterator[None]:
    """Ctrl-C stops whatever `con` runs, and leaves the block as KeyboardInterrupt. For the main thread only."""
    pressed, left = threading.Event(), threading.Event()
    signals, wakeup = socket.socketpair()

    def watch() -> None:
        while number := signals.recv(1):
            if number[0] == signal.SIGINT:
                pressed.set()
                interrupt()
                con.interrupt()
                while not left.wait(_REPEAT_SECONDS):  # a query that starts forgets earlier interrupts
                    con.interrupt()

    wakeup.setblocking(False)
    previous = signal.set_wakeup_fd(wakeup.fileno())
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        left.set()
        wakeup.close()
        watcher.join()
        signals.close()
        if pressed.is_set():
            raise KeyboardInterrupt
