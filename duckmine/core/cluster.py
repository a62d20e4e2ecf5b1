"""Parts that lie on the workers of a Dask cluster. Dask places the tasks, and redoes those of a worker that dies."""

from __future__ import annotations

import functools
import os
import pickle
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from operator import getitem
from typing import Any

from duckmine.core.call import Call
from duckmine.core.cluster_tasks import Failure, Held, run_task
from duckmine.core.parts import Step
from duckmine.core.rows import split
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import np

ADDRESS_VARIABLE = "DUCKMINE_CLUSTER"
"""Names the scheduler for connections that were given none, such as the shell's."""

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.1

# SQL holds only the number of its registration, so no query can name a cluster of its own.
_clusters: dict[int, Any] = {}


def attach(registration: int, cluster: Any) -> None:
    """`cluster` is a `distributed.Client`, or a scheduler's address."""
    if not isinstance(cluster, str) and not hasattr(cluster, "scheduler_info"):
        raise TypeError(f"cluster must be a distributed.Client or a scheduler's address, not {type(cluster).__name__}")
    _clusters[registration] = cluster


def detach(registration: int) -> None:
    _clusters.pop(registration, None)


def cluster_of(call: Call) -> Any:
    return _clusters.get(call.settings["registration"]) or os.environ.get(ADDRESS_VARIABLE)


@functools.cache
def _connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise UserError("a cluster needs Dask; install duckmine[cluster]") from None
    except (OSError, ValueError):
        raise UserError(f"no Dask scheduler answers at {address!r}; check the address") from None


class Session:
    """One call's use of the cluster. Each of the `slots` runs one task at a time, as `job`."""

    def __init__(self, call: Call) -> None:
        cluster = cluster_of(call)
        self._client = _connect(cluster) if isinstance(cluster, str) else cluster
        if self._client is None or self._client.status != "running":
            raise UserError("the cluster's client is closed; connect with a new one")
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise UserError("the cluster has no workers; start some first")
        own = call.job()
        # Half of a worker's memory is left to the parts that it holds.
        memory = min(worker["memory_limit"] // (2 * worker["nthreads"]) or own.memory_limit for worker in workers)
        self.job = replace(own, threads=1, memory_limit=memory)
        self.slots = sum(worker["nthreads"] for worker in workers)
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()

    def close(self) -> None:
        """Stop the tasks that are left, and free their results."""
        if self._client.status == "running":
            self._client.cancel(list(self._futures))

    def submit(self, values: list[Any], step: Step, arguments: tuple, keep: bool) -> list[Any]:
        """A future for `step(value, *arguments)` of each value: a `Held`, its future, or a list of futures."""
        # Pickled here, since Dask would look for tasks inside the arguments' tuples and lists.
        message = pickle.dumps((self.job, step, arguments), protocol=5)
        task = functools.partial(run_task, message=message, keep=keep)
        futures = self._client.map(task, values, key=_task_name(step), pure=False)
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


def _task_name(step: Step) -> str:
    """Dask estimates a task's time from others of its name."""
    return "duckmine_" + getattr(step, "__name__", "step").strip("_")


@dataclass
class PartsOnCluster:
    session: Session
    futures: list[Any]

    @classmethod
    def of(cls, session: Session, values: list[Any]) -> PartsOnCluster:
        """Small values, which go along with each task."""
        return cls(session, [Held(value) for value in values])

    def map(self, step: Step, *arguments: Any) -> list[Any]:
        results = self.session.gather(self.session.submit(self.futures, step, arguments, keep=False))
        return [pickle.loads(result) for result in results]

    def derive(self, step: Step, *arguments: Any) -> PartsOnCluster:
        return replace(self, futures=self.session.submit(self.futures, step, arguments, keep=True))

    def only(self, wanted: list[bool]) -> PartsOnCluster:
        return replace(self, futures=list(compress(self.futures, wanted)))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self.futures), 4):
            yield from (held.value for held in self.session.gather(self.futures[start : start + 4]))

    def deal(self, pile_of: Callable[..., np.ndarray], *arguments: Any) -> dict[int, PartsOnCluster]:
        """As `rows.deal`, for parts that are tables. No rows move until a pile is `joined`."""
        dealt = self.derive(_split, pile_of, arguments)
        held = dealt.map(set)
        return {n: dealt.only([n in own for own in held]).derive(getitem, n) for n in sorted(set().union(*held))}

    def joined(self, piles: list[PartsOnCluster]) -> PartsOnCluster:
        """A part for each pile, which is the list of the pile's values."""
        return replace(self, futures=[pile.futures for pile in piles])


def _split(table: Any, pile_of: Callable[..., np.ndarray], arguments: tuple) -> dict[int, Any]:
    return dict(split(table, pile_of(table, *arguments)))
