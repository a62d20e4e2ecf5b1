"""Keeps BLAS from starting threads beside ours. Its threads spin while they wait, which on busy cores is ruinous."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Any

from duckmine.runtime.forking import process_lock
from duckmine.runtime.helpers import Helpers

_lock = process_lock()
_limit = ExitStack()
_users = 0


@cache
def _controller(has_scipy: bool) -> Any:
    """A controller knows only the libraries that were loaded before it, and SciPy brings a BLAS of its own."""
    import numpy  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _limited() -> Iterator[None]:
    """threadpoolctl lets only the thread that set a limit lift it, so a thread of its own does both."""
    controller = _controller("scipy.linalg" in sys.modules)
    with closing(Helpers(1)) as holder:
        limit = holder.submit(partial(controller.limit, limits=1, user_api="blas")).result()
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
