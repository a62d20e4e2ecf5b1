"""What a query has sent to Python, or has yet to fetch from it, between the calls of its UDFs.

SQL streams every batch here for a ticket, and then calls a step with the tickets. Unlike `list()`, this holds a
single copy of the input and can spill it.
"""

from __future__ import annotations

import array
import time

from duckmine.core import udf
from duckmine.core.call import Call
from duckmine.core.paging import Pages
from duckmine.core.rows import WORKING_COPIES, Batch, Rows, share_one_array
from duckmine.core.spilling import SpillFile, no_spilling
from duckmine.core.sql import struct
from duckmine.runtime.errors import UserError
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import Job
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.turns import Turns

_ABANDONED_SECONDS = 3600
_MOST_LIMITS = 2**24
_RUN_BYTES = 2**21  # small enough to be copied from the cache


class _Collection:
    """The batches that one query has sent and no step has claimed yet, and its unfetched answers, by ticket."""

    def __init__(self, memory_limit: int = 0, directory: str = "") -> None:
        self.memory_limit, self.directory = memory_limit, directory
        self.failure: UserError | None = None
        self.batches: dict[int, Batch] = {}
        self.held: dict[int, Batch] = {}
        self.run: list[Batch] = []
        self.run_type: pa.DataType | None = None
        self.answers: dict[int, Pages] = {}
        self.size = 0
        self.stays_in_memory = False
        self.file: SpillFile | None = None
        self.last_used = time.monotonic()
        self.turns = Turns()

    def add(self, content: pa.StructArray) -> int:
        ticket, batch = udf.new_token(), Batch(content, len(content), content.get_total_buffer_size())
        self.batches[ticket] = self.held[ticket] = batch
        self.size += batch.size
        self.last_used = time.monotonic()
        if self.size * WORKING_COPIES > self.memory_limit:
            self.spill()
        else:
            self._add_to_run(batch, content.type)
        return ticket

    def _add_to_run(self, batch: Batch, row_type: pa.DataType) -> None:
        if row_type != self.run_type:
            self.run, self.run_type = [], row_type
        if batch.size < _RUN_BYTES:
            self.run.append(batch)
        if len(self.run) * batch.size >= _RUN_BYTES:
            share_one_array(self.run)
            self.run = []

    def spill(self) -> None:
        """If that fails, the rows are dropped, and the step that claims them gets the error."""
        try:
            self._write_held()
        except UserError as error:
            self.failure = self.failure or UserError(str(error))  # a copy, whose traceback holds no file
        if self.failure:
            self.batches, self.held, self.file = {}, {}, None

    def _write_held(self) -> None:
        self.run = []
        if not self.directory:
            raise no_spilling()
        while self.held and not self.failure:
            self.file = self.file or SpillFile(self.directory)
            ticket, batch = next(reversed(self.held.items()))
            batch.content = self.file.write(pa.concat_batches([batch.read()]))  # a copy, less its neighbours
            del self.held[ticket]

    @property
    def takes_memory(self) -> bool:
        """Whether it holds any that putting it away would free."""
        in_memory = self.held or any(pages.in_memory for pages in self.answers.values())
        return bool(in_memory and self.directory and not self.stays_in_memory)

    def put_away(self) -> None:
        """Once idle. What cannot go to disk stays where it is, since it fits in memory."""
        try:
            self._write_held()
            for pages in self.answers.values():
                pages.spill(SpillFile(self.directory))
        except UserError:
            self.stays_in_memory = True

    def claim(self, ticket: int) -> Batch:
        self.run = []
        self.held.pop(ticket, None)
        self.size -= self.batches[ticket].size
        return self.batches.pop(ticket)


# By (connection, query). A query that fails, is interrupted or meets a LIMIT leaves its batches or answers here, and
# the connection's next query drops them. Until then they wait on disk, as a slow query looks like one that ended.
_collections: dict[tuple[int, int], _Collection] = {}
_lock = process_lock()
in_forked_child(_collections.clear)
# Memory limits and spill directories. SQL sends a position in this list, since DuckDB copies a constant for every row.
_limits: list[tuple[int, str]] = []


def _sweep() -> bool:
    with _lock:
        for key, collection in list(_collections.items()):
            idle = time.monotonic() - collection.last_used
            if idle > _ABANDONED_SECONDS:
                _collections.pop(key, None)
            elif idle > IDLE_SECONDS and collection.takes_memory:
                collection.put_away()
        return any(collection.takes_memory for collection in list(_collections.values()))


_sweeper = Sweeper(_sweep)


def forget(registration: int) -> None:
    """Drop what a connection that is gone left here. It takes no lock, as the garbage collector may call it."""
    for key in list(_collections):
        if key[0] >> 32 == registration:
            _collections.pop(key, None)


def _collect(connections: pa.Array, queries: pa.Array, rows: pa.StructArray) -> pa.Array:
    """Keep the batch, and answer with its ticket on the first row and 0 on the rest.

    Few calls here let go of the GIL: handing it between DuckDB's threads costs more than the work.
    """
    query, limits = divmod(queries[0].as_py(), _MOST_LIMITS)
    key = connections[0].as_py(), query
    if known := _collections.get(key):
        known.turns.wait()
    with _lock:
        if key not in _collections:
            for earlier in [other for other in list(_collections) if other[0] == key[0]]:
                del _collections[earlier]
            _collections[key] = _Collection(*_limits[limits])
        ticket = _collections[key].add(rows)
    _sweeper.wake()
    tickets = array.array("q", [ticket]) + array.array("q", [0]) * (len(rows) - 1)
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(tickets)])


def claim(key: tuple[int, int], tickets: list[int]) -> Rows:
    with _lock:
        collection = _collections.get(key) or _Collection()
        if collection.failure:
            del _collections[key]
            raise collection.failure
        if any(ticket not in collection.batches for ticket in tickets):
            raise UserError("the source sent no rows for an hour; store it in a table first")
        rows = Rows([collection.claim(ticket) for ticket in tickets])
        _drop_if_empty(key, collection)
        return rows


def _drop_if_empty(key: tuple[int, int], collection: _Collection) -> None:
    if not collection.batches and not collection.answers:
        _collections.pop(key, None)


def keep_answers(key: tuple[int, int], pages: Pages, job: Job) -> int:
    ticket = udf.new_token()
    with _lock:
        collection = _collections.setdefault(key, _Collection(job.memory_limit, job.temp_directory))
        collection.last_used, collection.answers[ticket] = time.monotonic(), pages
    _sweeper.wake()
    return ticket


def take_answers(key: tuple[int, int], ticket: int, first: int, count: int) -> tuple[np.ndarray, pa.Array]:
    """See `Pages.take`."""
    with _lock:
        if not (collection := _collections.get(key)):
            raise UserError("the result was not read for an hour; store it in a table first")
        collection.last_used, pages = time.monotonic(), collection.answers[ticket]
        taken = pages.take(first, count)
        if pages.finished:
            del collection.answers[ticket]
            _drop_if_empty(key, collection)
    _sweeper.wake()
    return taken


COLLECT = udf.define("collect", _collect, "BIGINT")
TICKET = "__duckmine_ticket"


def query_key(call: Call) -> str:
    return f"{call.settings['registration'] << 32} + current_connection_id()::BIGINT, current_query_id()"


def collect(call: Call, columns: dict[str, str]) -> str:
    """A select-list item that sends `columns` to Python as the rows pass."""
    job = call.job()
    if (limits := (job.memory_limit, job.temp_directory)) not in _limits:
        _limits.append(limits)
    key = f"{query_key(call)} * {_MOST_LIMITS} + {_limits.index(limits)}"
    return f"{COLLECT}({key}, {struct(columns)}) AS {TICKET}"
