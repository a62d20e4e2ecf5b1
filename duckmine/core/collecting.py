"""Steps that need all of their input before they answer, such as fitting a model.

SQL streams every batch into a collection, and then calls the step, which returns its whole result
as one list. Unlike `list()`, this holds a single copy of the input and can spill it.
"""

from __future__ import annotations

import array
import threading
import time
from collections.abc import Callable, Mapping

from duckmine.core import udf
from duckmine.core.arrow import Columns, arrow_type, lists, plain, to_batch
from duckmine.core.call import Call
from duckmine.core.rows import WORKING_COPIES, Batch, Rows, SpillFile
from duckmine.core.sql import literal, struct, struct_type, template
from duckmine.runtime.errors import UserError, sentence
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import running
from duckmine.runtime.lazy import np, pa

_ABANDONED_SECONDS = 3600


class _Collection:
    """The batches that one query has sent and no step has claimed yet, by ticket."""

    def __init__(self) -> None:
        self.batches: dict[int, Batch] = {}
        self.held: dict[int, Batch] = {}
        self.size = 0
        self.file: SpillFile | None = None
        self.last_added = time.monotonic()

    def add(self, content: pa.StructArray, memory_limit: int) -> int:
        ticket, batch = udf.new_token(), Batch(content, len(content), content.get_total_buffer_size())
        self.batches[ticket] = self.held[ticket] = batch
        self.size += batch.size
        self.last_added = time.monotonic()
        if self.size * WORKING_COPIES > memory_limit:
            self.spill()
        return ticket

    def spill(self) -> None:
        while self.held:
            self.file = self.file or SpillFile()
            _, batch = self.held.popitem()
            batch.content = self.file.write(batch.read())

    def claim(self, ticket: int) -> Batch:
        self.held.pop(ticket, None)
        self.size -= self.batches[ticket].size
        return self.batches.pop(ticket)


# By (connection, query). A query that fails or is interrupted leaves its batches here, and the connection's next
# query drops them. Until then they wait on disk, because a slow source cannot be told from a query that has ended.
_collections: dict[tuple[int, int], _Collection] = {}
_lock = threading.Lock()


def _sweep() -> bool:
    with _lock:
        for key, collection in list(_collections.items()):
            idle = time.monotonic() - collection.last_added
            if idle > _ABANDONED_SECONDS:
                del _collections[key]
            elif idle > IDLE_SECONDS:
                collection.spill()
        return any(collection.held for collection in _collections.values())


_sweeper = Sweeper(_sweep)


def _collect(connections: pa.Array, queries: pa.Array, limits: pa.Array, rows: pa.StructArray) -> pa.Array:
    """Keep the batch, and answer with its ticket on the first row and 0 on the rest.

    No call here lets go of the GIL: handing it between DuckDB's threads costs more than the work.
    """
    key = connections[0].as_py(), queries[0].as_py()
    with _lock:
        if key not in _collections:
            for earlier in [other for other in _collections if other[0] == key[0]]:
                del _collections[earlier]
            _collections[key] = _Collection()
        ticket = _collections[key].add(rows, limits[0].as_py())
    _sweeper.wake()
    tickets = array.array("q", [ticket]) + array.array("q", [0]) * (len(rows) - 1)
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(tickets)])


def _claim(key: tuple[int, int], tickets: list[int]) -> Rows:
    with _lock:
        collection = _collections.get(key) or _Collection()
        if any(ticket not in collection.batches for ticket in tickets):
            raise UserError("the source sent no rows for an hour; store it in a table first")
        rows = Rows([collection.claim(ticket) for ticket in sorted(tickets)])
        if not collection.batches:
            _collections.pop(key, None)
        return rows


COLLECT = udf.define("collect", _collect, "BIGINT")
TICKET = "__duckmine_ticket"


def _key(call: Call) -> str:
    return f"{call.settings['registration'] << 32} + current_connection_id()::BIGINT, current_query_id()"


def collect(call: Call, columns: dict[str, str]) -> str:
    """A select-list item that sends `columns` to Python as the rows pass."""
    return f"{COLLECT}({_key(call)}, {call.job().memory_limit}::UBIGINT, {struct(columns)}) AS {TICKET}"


class WholeStep:
    """`body(call, rows)` gives columns of the SQL types in `returns`. With no rows, it is not called."""

    def __init__(self, name: str, body: Callable[[Call, Rows], Columns], returns: Mapping[str, str]) -> None:
        self.body, self.returns = body, dict(returns)
        self.udf = udf.define(name, self._finish, f"STRUCT(error VARCHAR, result {struct_type(self.returns)}[])")

    def sql(self, call: Call, relation: str, columns: dict[str, str], context: str = "NULL") -> str:
        """A query for the step's result, in the body's order, over `columns` selected from `relation`.

        `context` is a query for a single value, which the body finds in `rows.context`.
        """
        return self.answers(call, f"(SELECT {collect(call, columns)} FROM {relation})", context)

    def answers(self, call: Call, collected: str, context: str = "NULL") -> str:
        """The same, for a relation that selects `collect(...)`."""
        pieces = {"step": self.udf, "call": literal(call.to_json()), "key": _key(call), "context": context}
        return template("whole_step", collected=collected, **pieces)

    def _finish(
        self, calls: pa.Array, connections: pa.Array, queries: pa.Array, tickets: pa.Array, context: pa.Array
    ) -> pa.Array:
        call, error = Call.from_json(calls[0].as_py()), None
        result = pa.array([], pa.struct([(name, arrow_type(kind)) for name, kind in self.returns.items()]))
        try:
            rows = _claim((connections[0].as_py(), queries[0].as_py()), tickets[0].as_py() or [])
            rows.context = plain(context)
            if rows.count:
                with running(call.job()):
                    result = to_batch(self.body(call, rows), self.returns).to_struct_array()
        except Exception as problem:
            error = sentence(call.function, problem)
        answer = [pa.array([error], pa.string()), lists(np.array([0, len(result)]), result)]
        return pa.StructArray.from_arrays(answer, ["error", "result"])


def whole_step(returns: Mapping[str, str]) -> Callable[[Callable[[Call, Rows], Columns]], WholeStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda body: WholeStep(body.__name__.lstrip("_") + "_step", body, returns)
