"""The work that one thread is doing for a query: its thread count, memory limit and cancellation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from duckmine.runtime.errors import Cancelled, UserError

_interrupts = 0


@dataclass
class Job:
    function: str = "duckmine"
    threads: int = 1
    memory_limit: int = 2**63
    interrupts_at_start: int = field(default_factory=lambda: _interrupts)


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    """The running job; outside a query, a single-threaded one with no limit."""
    return _current.get() or Job()


@contextmanager
def running(job: Job) -> Iterator[None]:
    token = _current.set(job)
    try:
        yield
    finally:
        _current.reset(token)


def interrupt() -> None:
    """Cancel every running job at its next checkpoint."""
    global _interrupts
    _interrupts += 1


def checkpoint(done: int = 0, total: int = 0) -> None:
    """Stop here if the job was cancelled. Long work calls this several times a second, with its progress."""
    if current_job().interrupts_at_start != _interrupts:
        raise Cancelled


def require_memory(size: float, purpose: str, remedy: str) -> None:
    """Refuse work that needs `size` bytes when that is more than DuckDB's `memory_limit`."""
    limit = current_job().memory_limit
    if size > limit:
        raise UserError(
            f"{purpose} would need {size / 1e6:,.0f} MB, over the memory_limit of {limit / 1e6:,.0f} MB; "
            f"{remedy}, or raise memory_limit"
        )
