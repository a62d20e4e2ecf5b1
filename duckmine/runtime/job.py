"""The work that one thread is doing for a query: its thread count, memory limit, cancellation and progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from ctypes import c_int
from dataclasses import dataclass, field, replace
from functools import partial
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
    """A thread that works beside others has a copy, with its own share of the `threads`.

    So many `sharers` then divide the memory. `claim`, if there is one, waits until they leave that many bytes free.
    """

    function: str = "duckmine"
    threads: int = 1
    memory_limit: int = 2**63
    temporary_files: TemporaryFiles = field(default_factory=TemporaryFiles)
    interrupts_at_start: int = field(default_factory=lambda: _interrupts.value)
    progress: Progress | None = None
    helpers: Helpers | None = None
    is_abandoned: Callable[[], bool] = bool  # by its query, for which no one waits any more
    sharers: int = 1
    claim: Callable[[float], None] | None = None

    def renewed(self, function: str) -> "Job":
        """Another job within the same limits."""
        return Job(function, self.threads, self.memory_limit, self.temporary_files)

    def shared_by(self, count: int) -> "Job":
        """The copy for one of so many threads."""
        return replace(self, threads=self.threads // count, sharers=self.sharers * count)

    def hire_helpers(self) -> Helpers:
        """They last as long as the job, so none is left behind and a forked child needs no repair."""
        self.helpers = self.helpers or Helpers(self.threads - 1)
        return self.helpers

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
    """Make `job`, which is used once, this thread's. A progress line that it brings along stays open."""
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


def as_part_of(job: Job, work: Callable[[], None]) -> Callable[[], None]:
    """Gives `work` for any thread to run once, with that copy of the running job and this thread's numpy settings."""
    context = copy_context()
    context.run(_current.set, job)
    return partial(context.run, work)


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
    wait_for_memory(size)


def wait_for_memory(size: float) -> None:
    """Where groups run side by side, waits until the others leave `size` bytes for this one."""
    if claim := current_job().claim:
        claim(size)
