"""Steps that need all of their input before they answer, such as fitting a model.

SQL opens a collection, streams every batch into it, and then calls the step, which returns its whole result
as one list. Unlike `list()`, this holds a single copy of the input and can spill it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from duckmine.core import udf
from duckmine.core.arrow import Columns, arrow_type, lists, plain, to_batch
from duckmine.core.call import Call
from duckmine.core.rows import Rows
from duckmine.core.sql import literal, struct, struct_type, template
from duckmine.runtime.errors import sentence
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import running
from duckmine.runtime.lazy import np, pa

_ABANDONED_SECONDS = 3600


@dataclass
class _Collection:
    call: Call
    connection: tuple[int, int]
    query: int
    rows: Rows
    last_used: float = field(default_factory=time.monotonic)


# A query that fails or is interrupted leaves its collection here. The connection's next query drops it.
# Until then it waits on disk, because a slow source cannot be told from a query that has ended.
_collections: dict[int, _Collection] = {}


def _drop(token: int) -> None:
    if collection := _collections.pop(token, None):
        collection.rows.close()


def _sweep() -> bool:
    busy = False
    for token, collection in list(_collections.items()):
        idle = time.monotonic() - collection.last_used
        if idle > _ABANDONED_SECONDS:
            _drop(token)
        elif idle <= IDLE_SECONDS:
            busy = True
        elif collection.rows.count:
            collection.rows.spill()
    return busy


_sweeper = Sweeper(_sweep)


def _open(calls: pa.Array, connections: pa.Array, queries: pa.Array) -> pa.Array:
    call, query = Call.from_json(calls[0].as_py()), queries[0].as_py()
    connection = call.settings["registration"], connections[0].as_py()
    for token, other in list(_collections.items()):
        if other.connection == connection and other.query != query:
            _drop(token)
    token = udf.new_token()
    _collections[token] = _Collection(call, connection, query, Rows(call.job().memory_limit))
    return pa.array([token], pa.int64())


def _collect(tokens: pa.Array, rows: pa.StructArray) -> pa.Array:
    collection = _collections[tokens[0].as_py()]
    collection.last_used = time.monotonic()
    collection.rows.add(pa.RecordBatch.from_struct_array(plain(rows)))
    _sweeper.wake()
    return tokens


OPEN = udf.define("open", _open, "BIGINT")
COLLECT = udf.define("collect", _collect, "BIGINT")


class WholeStep:
    """`body(call, rows)` gives columns of the SQL types in `returns`. With no rows, it is not called."""

    def __init__(self, name: str, body: Callable[[Call, Rows], Columns], returns: Mapping[str, str]) -> None:
        self.body, self.returns = body, dict(returns)
        self.udf = udf.define(name, self._finish, f"STRUCT(error VARCHAR, result {struct_type(self.returns)}[])")

    def sql(self, call: Call, relation: str, columns: dict[str, str]) -> str:
        """A query for the step's result, in the body's order, over `columns` selected from `relation`."""
        return template(
            "whole_step",
            step=self.udf,
            open=OPEN,
            collect=COLLECT,
            call=literal(call.to_json()),
            columns=struct(columns),
            relation=relation,
        )

    def _finish(self, tokens: pa.Array) -> pa.Array:
        error = None
        result = pa.array([], pa.struct([(name, arrow_type(kind)) for name, kind in self.returns.items()]))
        if collection := _collections.pop(tokens[0].as_py(), None):
            try:
                with running(collection.call.job()):
                    if collection.rows.count:
                        result = to_batch(self.body(collection.call, collection.rows), self.returns).to_struct_array()
            except Exception as problem:
                error = sentence(collection.call.function, problem)
            finally:
                collection.rows.close()
        elif tokens[0].is_valid:
            error = "duckmine: the source sent no rows for an hour, so the earlier ones were dropped."
        answer = [pa.array([error], pa.string()), lists(np.array([0, len(result)]), result)]
        return pa.StructArray.from_arrays(answer, ["error", "result"])


def whole_step(returns: Mapping[str, str]) -> Callable[[Callable[[Call, Rows], Columns]], WholeStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda body: WholeStep(body.__name__.lstrip("_") + "_step", body, returns)
