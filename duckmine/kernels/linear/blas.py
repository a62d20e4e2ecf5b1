"""Keeps BLAS from starting threads beside ours. Its threads spin while they wait, which on busy cores is ruinous."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial

import numpy  # noqa: F401  # its BLAS must be loaded before the controller looks
from threadpoolctl import ThreadpoolController

from duckmine.runtime.forking import process_lock
from duckmine.runtime.helpers import Helpers

_controller = cache(ThreadpoolController)
_lock = process_lock()
_limit = ExitStack()
_users = 0


@contextmanager
def _limited() -> Iterator[None]:
    """threadpoolctl lets only the thread that set a limit lift it, so a thread of its own does both."""
    with closing(Helpers(1)) as holder:
        limit = holder.submit(partial(_controller().limit, limits=1, user_api="blas")).result()
        try:
            yield
        finally:
            holder.submit(limit.restore_original_limits).result()


@contextmanager
def serial_blas() -> Iterator[None]:
    """The setting belongs to the process, so the last of overlapping fits restores it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_limited())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
