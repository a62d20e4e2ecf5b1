"""Parts that lie on the workers of a Dask cluster. Dask places the tasks, and redoes those of a worker that dies."""

from __future__ import annotations

import functools
import os
import pickle
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

from duckmine.engine.remote.tasks import Failure, run_task
from duckmine.plan.call import Call
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import Job, checkpoint, current_job
from duckmine.runtime.parts import Parts, Room, Work, unchanged

ADDRESS_VARIABLE = "DUCKMINE_CLUSTER"
"""Names the scheduler for connections that were given none, such as the shell's."""

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.1

# SQL holds only its registration's secret number, so no query can name a cluster of its own, or another's.
_clusters: dict[int, Any] = {}


def attach(registration: int, cluster: Any) -> None:
    """`cluster` is a `distributed.Client`, or a scheduler's address."""
    if not isinstance(cluster, str) and not hasattr(cluster, "scheduler_info"):
        raise TypeError(f"cluster must be a distributed.Client or a scheduler's address, not {type(cluster).__name__}")
    _clusters[registration] = cluster


def detach(registration: int) -> None:
    _clusters.pop(registration, None)


def dask_of(call: Call) -> Any:
    return _clusters.get(call.settings["registration"]) or os.environ.get(ADDRESS_VARIABLE)


@functools.cache
def _connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise UserError("a cluster needs Dask; run pip install 'dask[distributed]'") from None
    except (OSError, ValueError):
        raise UserError(f"no Dask scheduler answers at {address!r}; check the address") from None


class Session:
    """One call's use of the cluster. Each of the `slots` runs one task at a time, as `job`."""

    def __init__(self, call: Call) -> None:
        cluster = dask_of(call)
        self._client = _connect(cluster) if isinstance(cluster, str) else cluster
        if self._client is None or self._client.status != "running":
            raise UserError("the cluster's client is closed; connect with a new one")
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise UserError("the cluster has no workers; start some first")
        own = current_job()
        # Half of a worker's memory is left to the parts that it holds.
        memory = min(worker["memory_limit"] // (2 * worker["nthreads"]) or own.memory_limit for worker in workers)
        self.job = Job(own.function, threads=1, memory_limit=memory)
        self.slots = sum(worker["nthreads"] for worker in workers)
        self._module = call.declaration.module
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()

    def close(self) -> None:
        """Stop the tasks that are left, and free their results."""
        if self._client.status == "running":
            self._client.cancel(list(self._futures))

    def on_each_worker(self, work: Work, *arguments: Any) -> list[Any]:
        """Runs work that takes no time on every worker. A worker that dies meanwhile is passed over."""
        return list(self._client.run(work, *arguments, on_error="ignore").values())

    def submit(self, values: list[Any], work: Work, arguments: tuple, keep: bool) -> list[Any]:
        """A future for `work(value, *arguments)` of each value: a `Held`, its future, or a list of futures."""
        # Pickled here, since Dask would look for tasks inside the arguments' tuples and lists.
        message = pickle.dumps((self.job, work, arguments), protocol=5)
        task = functools.partial(run_task, module=self._module, message=message, keep=keep)
        futures = self._client.map(task, values, key=_task_name(work), pure=False)
        self._futures.update(futures)
        return futures

    def gather(self, futures: list[Any]) -> list[Any]:
        """The results, or the first error. Ctrl-C ends the wait."""
        from asyncio import run_coroutine_threadsafe
        from concurrent.futures import CancelledError, wait

        from distributed import KilledWorker

        results = run_coroutine_threadsafe(
            self._client.gather(futures, asynchronous=True), self._client.loop.asyncio_loop
        )
        try:
            checkpoint()
            while not wait([results], _POLL_SECONDS).done:
                checkpoint(sum(future.done() for future in futures), len(futures))
            return results.result()
        except Failure as failure:
            raise failure.original() from None
        except KilledWorker:
            raise UserError("several workers died on one task; give the workers more memory") from None
        except (CancelledError, OSError):
            raise UserError("the connection to the cluster was lost; check its scheduler") from None


def _task_name(work: Work) -> str:
    """Dask estimates a task's time from others of its name."""
    return "duckmine_" + getattr(work, "__name__", "work").strip("_")


@dataclass
class DaskParts(Parts):
    session: Session
    futures: list[Any]

    @property
    def room(self) -> Room:
        return Room(self.session.job.memory_limit, self.session.slots)

    def map(self, work: Work, *arguments: Any) -> list[Any]:
        results = self.session.gather(self.session.submit(self.futures, work, arguments, keep=False))
        return [pickle.loads(result) for result in results]

    def derive(self, work: Work, *arguments: Any) -> DaskParts:
        return replace(self, futures=self.session.submit(self.futures, work, arguments, keep=True))

    def each(self, work: Work, *arguments: Any) -> Iterator[Any]:
        """The work starts at once, and its results come a few at a time."""
        futures = self.futures if work is unchanged else self.derive(work, *arguments).futures
        gathered = (self.session.gather(futures[start : start + 4]) for start in range(0, len(futures), 4))
        return (held.value for held in chain.from_iterable(gathered))

    def only(self, wanted: list[bool]) -> DaskParts:
        return replace(self, futures=list(compress(self.futures, wanted)))

    def joined(self, piles: list[DaskParts]) -> DaskParts:
        """No rows move until then."""
        return replace(self, futures=[pile.futures for pile in piles])
