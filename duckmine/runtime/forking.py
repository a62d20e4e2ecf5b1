"""A forked child has one thread, so a lock that another thread held at that moment would never be released."""

import os
import threading
from collections.abc import Callable
from typing import Any


def hold_while_forking(lock: Any) -> None:
    """Make a fork wait for the lock, so that the child finds it free and what it guards whole."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def process_lock() -> threading.Lock:
    """A lock for state that lasts as long as the process. Its holder must not wait for another such lock."""
    hold_while_forking(lock := threading.Lock())
    return lock


def in_forked_child(forget: Callable[[], object]) -> None:
    """Has a forked child `forget` state that belongs to the parent's queries."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)
