"""The work that one thread is doing for a query: its thread count, memory limit, cancellation and progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_int
from dataclasses import dataclass, field
from typing import NamedTuple

from duckmine.runtime.errors import Cancelled, UserError
from duckmine.runtime.helpers import Helpers
from duckmine.runtime.lazy import np
from duckmine.runtime.progress import Progress

_interrupts = c_int()


class TemporaryFiles(NamedTuple):
    """As in DuckDB, an empty `directory` turns spilling off."""

    directory: str = ""
    are_encrypted: bool = False


@dataclass
class Job:
    function: str = "duckmine"
    threads: int = 1
    memory_limit: int = 2**63
    temporary_files: TemporaryFiles = field(default_factory=TemporaryFiles)
    interrupts_at_start: int = field(default_factory=lambda: _interrupts.value)
    progress: Progress | None = None
    helpers: Helpers | None = None
    is_abandoned: Callable[[], bool] = bool  # by its query, for which no one waits any more

    def renewed(self, function: str) -> "Job":
        """Another job within the same limits."""
        return Job(function, self.threads, self.memory_limit, self.temporary_files)

    def is_cancelled(self) -> bool:
        return self.was_interrupted() or self.is_abandoned()

    def was_interrupted(self) -> bool:
        return self.interrupts_at_start != _interrupts.value


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    """The running job; outside a query, a single-threaded one with no limit."""
    return _current.get() or Job()


@contextmanager
def running(job: Job) -> Iterator[None]:
    """Make `job`, which is used once, this thread's. A helper thread's copy of a job shares its progress line."""
    shared, progress = job.progress, job.progress or Progress(job.function)
    token, job.progress = _current.set(job), progress
    try:
        with np.errstate(over="raise"):  # an overflow that no kernel expects would spoil the answer
            yield
    except KeyboardInterrupt:
        raise Cancelled from None  # DuckDB would report it as a fault in the UDF
    finally:
        _current.reset(token)
        if job.helpers:
            job.helpers.close()
        if not shared:
            progress.close()


def interrupt() -> None:
    """Cancel every running job at its next checkpoint."""
    _interrupts.value += 1


def share_interrupt_count(count: c_int) -> None:
    """Keep the count where a signal handler in C can raise it."""
    global _interrupts
    count.value = _interrupts.value
    _interrupts = count


def checkpoint(done: int = 0, total: int = 0) -> None:
    """Stop here if the job was cancelled. Long work calls this several times a second, with its progress."""
    job = current_job()
    if job.is_cancelled():
        raise Cancelled
    if job.progress:
        job.progress.report(done, total)


def require_memory(size: float, purpose: str, remedy: str, limit: int = 0) -> None:
    """Refuse work that needs `size` bytes when that is more than `limit`, by default DuckDB's `memory_limit`."""
    limit = limit or current_job().memory_limit
    if size > limit:
        raise UserError(
            f"{purpose} would need {size / 1e6:,.0f} MB, over the memory_limit of {limit / 1e6:,.0f} MB; "
            f"{remedy}, or raise memory_limit"
        )
