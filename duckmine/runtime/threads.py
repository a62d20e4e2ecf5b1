"""Runs GIL-free kernels on as many threads as DuckDB's `threads` setting allows."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import replace
from typing import Any, TypeVar

from duckmine.runtime.helpers import Helpers
from duckmine.runtime.job import checkpoint, current_job, running

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]`, cancellable between items. Nested calls run on one thread.

    The helper threads last as long as the job, so none is left behind and a forked child needs no repair.
    """
    if len(items) == 1:
        checkpoint()
        return [work(items[0])]
    job = current_job()
    results: list[Any] = [None] * len(items)
    indices = itertools.count()
    failures: dict[int, BaseException] = {}

    def take_turns() -> None:
        with running(replace(job, threads=1, helpers=None)):
            while not failures and (index := next(indices)) < len(items):
                try:
                    checkpoint(index, len(items))
                    results[index] = work(items[index])
                except BaseException as error:
                    failures[index] = error

    helpers = job.helpers = job.helpers or Helpers(job.threads - 1)
    helping = [helpers.submit(take_turns) for _ in range(min(job.threads, len(items)) - 1)]
    take_turns()
    wait(helping)
    if failures:
        raise failures.pop(min(failures))
    return results


def parallel_blocks(kernel: Callable[..., Result], total: int, block: int, *arguments: Any) -> list[Result]:
    """`kernel(start, stop, *arguments)` for each block of `range(total)`, with the results in block order.

    Blocks do not depend on the thread count, so neither does a sum over their results.
    """
    return parallel_map(lambda start: kernel(start, min(start + block, total), *arguments), range(0, total, block))
