"""What runs on a worker around each piece of work: its job, its errors, and the value that it leaves there."""

from __future__ import annotations

import importlib
import pickle
from typing import Any

from duckmine.runtime.errors import Cancelled, UserError
from duckmine.runtime.job import Job, running
from duckmine.runtime.lazy import np
from duckmine.runtime.progress import Progress


class Held:
    """A part on a worker, with the size by which Dask decides what to move and what to spill.

    The work may leave a cache in the value while Dask copies it. So it is copied as it was made, from `_pieces`,
    which share the value's arrays.
    """

    def __init__(self, value: Any) -> None:
        arrays: list[pickle.PickleBuffer] = []
        self.value = value
        pickled = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        self._pieces = pickled, *(np.asarray(array.raw()) for array in arrays)

    def __sizeof__(self) -> int:
        return sum(map(len, self._pieces))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._pieces


def _restore(pickled: bytes, *arrays: Any) -> Held:
    """Arrays arrive at any offset in a message, and copies of them are aligned."""
    return Held(pickle.loads(pickled, buffers=map(np.array, arrays)))


class Failure(Exception):
    """Carries the class and message of a `UserError`, whose subclasses do not all survive pickling."""

    def original(self) -> UserError:
        kind, message = self.args
        return kind.__new__(kind, message)


class _Watch(Progress):
    """Ends a task at its next checkpoint once the client has cancelled it, which Dask cannot do to a thread."""

    def __init__(self, function: str) -> None:
        from distributed import get_worker

        super().__init__(function)
        worker = get_worker()
        self._task = worker.state.tasks[worker.get_current_task()]

    def report(self, done: int, total: int) -> None:
        if self._task.state == "cancelled":
            raise Cancelled


def run_task(part: Held | list[Held], module: str, message: bytes, keep: bool) -> Held | bytes:
    """`module` declares the function. `message` holds the job, the work and its arguments.

    A result that is not to be kept goes back pickled.
    """
    importlib.import_module(module)
    job, work, arguments = pickle.loads(message)
    value = part.value if isinstance(part, Held) else [each.value for each in part]
    try:
        with running(Job(job.function, job.threads, job.memory_limit, progress=_Watch(job.function))):
            result = work(value, *arguments)
    except UserError as error:
        raise Failure(type(error), str(error)) from None
    return Held(result) if keep else pickle.dumps(result, protocol=5)
