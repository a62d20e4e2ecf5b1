"""Runs GIL-free kernels on as many threads as DuckDB's `threads` setting and the memory allow."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from operator import length_hint
from typing import Any, Generic, TypeVar

from duckmine.runtime.helpers import dismiss
from duckmine.runtime.job import as_part_of, checkpoint, current_job

Item = TypeVar("Item")
Result = TypeVar("Result")

_VALUES_WORTH_A_THREAD = 2**17


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]`, cancellable between items. Calls within `work` share any spare threads."""
    return map_at_once(current_job().threads, work, items)


def parallel_blocks(kernel: Callable[..., Result], total: int, block: int, *arguments: Any) -> list[Result]:
    """`kernel(start, stop, *arguments)` for each block of `range(total)`, with the results in block order.

    Blocks do not depend on the thread count, so neither does a sum over their results.
    """
    return parallel_map(lambda start: kernel(start, min(start + block, total), *arguments), range(0, total, block))


def threads_that_fit(bytes_each: float, most_bytes: float = math.inf) -> int:
    """How many of the job's threads can each hold that much, within its share of the memory and `most_bytes`.

    One always runs, so that whether a call is refused never depends on its threads.
    """
    job = current_job()
    room = min(job.memory_limit, most_bytes) / job.sharers
    return max(1, min(job.threads, int(room // max(bytes_each, 1))))


def threads_worth(values: int) -> int:
    """How many threads pay for numpy's work on so many values in all. On short arrays they only fight over the GIL."""
    return 1 + values // _VALUES_WORTH_A_THREAD


def map_at_once(most: int, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`parallel_map` with at most so many items under way, as `threads_that_fit` or `threads_worth` gives."""
    width = min(most, current_job().threads, len(items))
    if width > 1:
        return _Turns(work, items, width).results()
    results = []
    for index, item in enumerate(items):
        checkpoint(index, len(items))
        results.append(work(item))
    return results


class _Turns(Generic[Item, Result]):
    """Threads take the items in turn. Each calls two more while items wait, so work that is soon done wakes few."""

    def __init__(self, work: Callable[[Item], Result], items: Sequence[Item], width: int) -> None:
        job = current_job()
        self._work = work
        self._items = items
        self._helpers = job.hire_helpers()
        self._share = job.shared_by(width)
        self._waiting = iter(range(len(items)))
        self._vacancies = iter(range(width - 1))
        self._results: list[Any] = [None] * len(items)
        self._failures: dict[int, BaseException] = {}
        self._helping: list[Future] = []

    def results(self) -> list[Result]:
        try:
            as_part_of(self._share, self._take_turns)()
        finally:
            dismiss(self._helping)
        raise_first(self._failures)
        return self._results

    def _take_turns(self) -> None:
        for _ in range(2):
            if length_hint(self._waiting) > 1 and next(self._vacancies, None) is not None:
                self._helping.append(self._helpers.submit(as_part_of(self._share, self._take_turns)))
        while not self._failures and (index := next(self._waiting, None)) is not None:
            try:
                checkpoint(index, len(self._items))
                self._results[index] = self._work(self._items[index])
            except BaseException as error:
                self._failures[index] = error


def raise_first(failures: dict[int, BaseException]) -> None:
    """Raises the error of the first item that has one. All are dropped, as their tracebacks refer to the dict."""
    if failures:
        try:
            raise failures[min(failures)]
        finally:
            failures.clear()
