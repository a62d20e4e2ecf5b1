"""What a query has in Python between the calls of its UDFs: batches, fits and pages, each under a ticket.

SQL streams every batch here for a ticket, and then submits the tickets. Unlike `list()`, this holds a single copy of
the input and can spill it.
"""

from __future__ import annotations

import array
import time
from typing import NamedTuple

from duckmine.engine import udf
from duckmine.engine.batches import Batch
from duckmine.engine.fits import Fit
from duckmine.engine.paging import Pages
from duckmine.engine.rows import fit_in
from duckmine.engine.spilling import SpillFile, no_spilling
from duckmine.plan.call import Call
from duckmine.plan.sql import struct
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UserError
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import Job
from duckmine.runtime.lazy import np, pa


class Key(NamedTuple):
    """`registration` is the secret number of a connection's macros, and `query` DuckDB's number of its query."""

    database: Database
    registration: int
    query: int

    @classmethod
    def of(cls, database: Database, registrations: pa.Array, queries: pa.Array) -> Key:
        return cls(database, registrations[0].as_py(), queries[0].as_py())


_ABANDONED_SECONDS = 3600
_JOINED_BYTES = 2**21  # small enough to be copied from the cache


class QueryState:
    """`batches` are those that no fit has claimed yet, and `held` those of them that are in memory."""

    def __init__(self, job: Job) -> None:
        self.job = job  # for its limits
        self.batches: dict[int, Batch] = {}
        self.held: dict[int, Batch] = {}
        self.size = 0
        self.fits: dict[int, Fit] = {}
        self.pages: dict[int, Pages] = {}
        self.failure: UserError | None = None
        self.last_used = time.monotonic()
        self._unjoined: dict[int, pa.StructArray] = {}
        self._unjoined_type: pa.DataType | None = None
        self._file: SpillFile | None = None
        self._stays_in_memory = False

    def add(self, content: pa.StructArray) -> int:
        ticket = udf.new_token()
        batch = self.batches[ticket] = self.held[ticket] = Batch(content, len(content), content.get_total_buffer_size())
        self.size += batch.size
        self.last_used = time.monotonic()
        if fit_in(self.job.memory_limit, self.size):
            self._note_unjoined(ticket, content)
        else:
            self._spill()
        return ticket

    def _note_unjoined(self, ticket: int, content: pa.StructArray) -> None:
        if content.type != self._unjoined_type:
            self._unjoined, self._unjoined_type = {}, content.type
        if self.held[ticket].size < _JOINED_BYTES:
            self._unjoined[ticket] = content

    def take_unjoined(self) -> dict[int, pa.StructArray]:
        """Gives the latest batches of one type, once they are enough to be copied into one array.

        Thousands of small arrays are slow to allocate, to read and to free.
        """
        unjoined = self._unjoined
        if not unjoined or len(unjoined) * self.held[next(reversed(unjoined))].size < _JOINED_BYTES:
            return {}
        self._unjoined = {}
        return unjoined

    def share(self, unjoined: dict[int, pa.StructArray], joined: pa.StructArray) -> None:
        """Puts the copy in their place, but for those that were claimed or spilled while it was made."""
        start = 0
        for ticket, content in unjoined.items():
            if batch := self.held.get(ticket):
                batch.content, batch.start = joined, start
            start += len(content)

    def _spill(self) -> None:
        """If that fails, the rows are dropped, and the fit that claims them gets the error."""
        try:
            self._write_held()
        except UserError as error:
            self.failure = self.failure or UserError(str(error))  # a copy, whose traceback holds no file
        if self.failure:
            self.batches, self.held, self._file = {}, {}, None

    def _write_held(self) -> None:
        self._unjoined = {}
        if not self.job.temporary_files.directory:
            raise no_spilling()
        while self.held and not self.failure:
            self._file = self._file or SpillFile(self.job.temporary_files)
            ticket, batch = next(reversed(self.held.items()))
            batch.content = self._file.write(pa.concat_batches([batch.read()]))  # a copy, less its neighbours
            del self.held[ticket]

    @property
    def takes_memory(self) -> bool:
        """Whether it holds any that putting it away would free."""
        in_memory = self.held or any(pages.in_memory for pages in self.pages.values())
        return bool(in_memory and self.job.temporary_files.directory and not self._stays_in_memory)

    def put_away(self) -> None:
        """Once idle. What cannot go to disk stays where it is, since it fits in memory."""
        try:
            self._write_held()
            for pages in self.pages.values():
                pages.spill(SpillFile(self.job.temporary_files))
        except UserError:
            self._stays_in_memory = True

    def claim(self, ticket: int) -> Batch:
        self._unjoined = {}
        self.held.pop(ticket, None)
        self.size -= self.batches[ticket].size
        if len(self.batches) == 1:
            self._file = None  # it goes with the fit's rows
        return self.batches.pop(ticket)


# A query that ends during a fit takes its state along. One that fails while its rows arrive, or meets a LIMIT, leaves
# batches or pages, which the connection's next query drops. Until then they wait on disk, as it may only be slow.
_states: dict[Key, QueryState] = {}
_lock = process_lock()
in_forked_child(_states.clear)


def _sweep() -> bool:
    with _lock:
        for key, state in list(_states.items()):
            idle = time.monotonic() - state.last_used
            if idle > _ABANDONED_SECONDS:
                forget_query(key)
            elif idle > IDLE_SECONDS and state.takes_memory:
                state.put_away()
        return any(state.takes_memory for state in list(_states.values()))


_sweeper = Sweeper(_sweep)


def forget_query(key: Key) -> None:
    _states.pop(key, None)


def forget_connection(registration: int) -> None:
    """Forgets a closed connection without taking a lock, as the garbage collector may call this."""
    for key in list(_states):
        if key.registration == registration:
            forget_query(key)


def job_of(key: Key, function: str = "duckmine") -> Job:
    """The database is asked for its limits once in a query, and outside the lock."""
    state = _states.get(key)
    return state.job.renewed(function) if state else key.database.job(function)


def _state_of(key: Key, job: Job) -> QueryState:
    if key not in _states:
        for earlier in [other for other in list(_states) if other._replace(query=key.query) == key]:
            forget_query(earlier)
        _states[key] = QueryState(job)
    return _states[key]


def _live_state(key: Key) -> QueryState:
    if not (state := _states.get(key)):
        raise UserError("the result was not read for an hour; store it in a table first")
    state.last_used = time.monotonic()
    return state


def _forget_if_empty(key: Key, state: QueryState) -> None:
    if not (state.batches or state.fits or state.pages or state.failure):
        forget_query(key)


def _collect(database: Database, registrations: pa.Array, queries: pa.Array, rows: pa.StructArray) -> pa.Array:
    """Keep the batch, and answer with its ticket on the first row and 0 on the rest.

    Few calls here let go of the GIL: handing it between DuckDB's threads costs more than the work.
    """
    key = Key.of(database, registrations, queries)
    job = job_of(key)
    with _lock:
        state = _state_of(key, job)
        ticket = state.add(rows)
        unjoined = state.take_unjoined()
    if unjoined:
        joined = pa.concat_arrays(list(unjoined.values()))  # the other threads go on meanwhile
        with _lock:
            state.share(unjoined, joined)
    _sweeper.wake()
    tickets = array.array("q", [ticket]) + array.array("q", [0]) * (len(rows) - 1)
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(tickets)])


def keep_fit(key: Key, ticket: int, fit: Fit, job: Job) -> None:
    with _lock:
        _state_of(key, job).fits[ticket] = fit


def fit_of(key: Key, ticket: int) -> Fit:
    return _live_state(key).fits[ticket]


def forget_fit(key: Key, ticket: int) -> None:
    with _lock:
        state = _live_state(key)
        del state.fits[ticket]
        _forget_if_empty(key, state)


def peek(key: Key, tickets: list[int]) -> list[Batch]:
    """Gives the batches of those tickets that are still kept, and leaves them unclaimed."""
    with _lock:
        batches = _states[key].batches if key in _states else {}
        return [batches[ticket] for ticket in tickets if ticket in batches]


def claim(key: Key, tickets: list[int]) -> list[Batch]:
    with _lock:
        state = _live_state(key)
        if state.failure:
            raise state.failure
        if any(ticket not in state.batches for ticket in tickets):
            raise UserError("the source sent no rows for an hour; store it in a table first")
        return [state.claim(ticket) for ticket in tickets]


def keep_pages(key: Key, ticket: int, pages: Pages) -> None:
    if len(pages):
        with _lock:
            _live_state(key).pages[ticket] = pages
        _sweeper.wake()


def take_pages(key: Key, ticket: int, first: int, count: int) -> tuple[np.ndarray, pa.Array]:
    """See `Pages.take`."""
    with _lock:
        state = _live_state(key)
        taken = state.pages[ticket].take(first, count)
        if state.pages[ticket].finished:
            del state.pages[ticket]
            _forget_if_empty(key, state)
    _sweeper.wake()
    return taken


COLLECT = udf.define("collect", _collect, "BIGINT")
TICKET = "__duckmine_ticket"


def query_key(call: Call) -> str:
    """SQL for the two arguments that `Key.of` reads."""
    return f"{int(call.settings['registration'])}::BIGINT, current_query_id()"


def collect(call: Call, columns: dict[str, str]) -> str:
    """A select-list item that sends `columns` to Python as the rows pass."""
    return f"{COLLECT}({query_key(call)}, {struct(columns)}) AS {TICKET}"
