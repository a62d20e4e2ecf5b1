"""Steps that answer each batch of rows as it passes, such as scoring with a model.

DuckDB copies a constant argument for every row, so a step's context (the call and its side tables) goes by
key. If Python does not know the key it answers NULL, and SQL calls again with the context on one row. SQL keeps
the context for that as a list of one BLOB: for every batch it would copy a bare BLOB, or a list of numbers.

A key is a secret below 0, or else the digest of a call that needs no further context. So no query can take the key of
another's context, or leave its own under that key.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping
from functools import partial

from duckmine.encode.arrow import lists, plain, require_result_types, to_struct
from duckmine.engine import udf
from duckmine.engine.prepared import Prepared, Transform, recall, remember
from duckmine.engine.side_tables import Tables, unpacked
from duckmine.engine.slow_batches import POLL_SECONDS, SlowBatch, slow_batch, waiting_for
from duckmine.plan.call import Call
from duckmine.plan.sql import struct, struct_type
from duckmine.runtime.database import Database
from duckmine.runtime.errors import Cancelled, UserError, sentence
from duckmine.runtime.job import running
from duckmine.runtime.lazy import np, pa, pc

Prepare = Callable[[Call, Tables], Transform]


LATER = "later"
"""The field of an answer that has the ticket of a slow batch, in place of its results."""


def digest_of(call: str) -> int:
    return int.from_bytes(hashlib.md5(call.encode(), usedforsecurity=False).digest()[:8], "little") >> 1


def digest_sql(call: str) -> str:
    return f"(md5_number_upper({call}) >> 1)::BIGINT"


def _first_of_key(_: Database, keys: pa.Array) -> pa.Array:
    first = np.zeros(len(keys), bool)
    first[np.unique(keys.to_numpy(), return_index=True)[1]] = True
    return pa.array(first)


def packed_context(context: pa.Array) -> pa.Array:
    batch, sink = pa.record_batch([context], ["context"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    packed = sink.getvalue()
    blob = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, packed.size])), packed])
    return lists(np.arange(2), blob)


def _read_blob(blob: pa.Scalar) -> pa.Array:
    batch = pa.ipc.open_stream(blob.as_py()).read_next_batch()
    batch.validate(full=True)
    return batch.column(0)


FIRST_OF_KEY = udf.define("first_of_key", _first_of_key, "BOOLEAN")


def _by_key(answer: Callable[..., pa.Array], database: Database, keys: pa.Array, *columns: pa.Array) -> pa.Array:
    """`answer` for the rows of each key in turn. The options of a scalar function may differ from row to row."""
    key_of_row = keys.to_numpy()
    if (key_of_row == key_of_row[0]).all():
        return answer(database, int(key_of_row[0]), *columns)
    order = np.argsort(key_of_row, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(key_of_row[order])) + 1)
    columns = tuple(map(plain, columns))
    answers = [answer(database, int(key_of_row[part[0]]), *(each.take(part) for each in columns)) for part in parts]
    return pa.concat_arrays(answers).take(np.argsort(order))


class StreamStep:
    """`prepare(call, tables)` gives a function from a batch to columns of the SQL types in `returns`.

    `prepare` may run more than once in a query, and its function on several threads at once. A column that the
    function leaves out is NULL.
    """

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str]) -> None:
        require_result_types(name, returns)
        self.prepare, self.returns = prepare, {"error": "VARCHAR", LATER: "BIGINT", **returns}
        self.udf = udf.define(name, self._answer, struct_type(self.returns))
        self._fetch = udf.define(name + "_when_done", partial(_by_key, self._take), struct_type(self.returns))

    def tries(self, key: str, columns: dict[str, str], call: str, context: str = "NULL") -> tuple[str, str]:
        """SQL for one row's struct of results and `error`, and SQL for the same where that is NULL.

        All arguments are SQL; `call` gives its JSON.
        """
        start = f"{self.udf}({key}, {struct(columns)}"
        full = struct({"call": call, "context": context})
        return f"{start})", f"{start}, CASE WHEN {FIRST_OF_KEY}({key}) THEN {full} END)"

    def when_done(self, ticket: str) -> str:
        """SQL for one row's struct, where its answer had that ticket in `LATER`."""
        return f"{self._fetch}({ticket}, CASE WHEN {FIRST_OF_KEY}({ticket}) THEN {waiting_for(ticket)} END)"

    def _answer(self, database: Database, keys: pa.Array, *columns: pa.Array) -> pa.Array:
        return _by_key(self._answer_one_key, database, keys, *columns)

    def _answer_one_key(
        self, database: Database, key: int, rows: pa.Array, contexts: pa.Array | None = None
    ) -> pa.Array:
        prepared = recall((database, self.udf, key))
        if prepared is None:
            if contexts is None:
                return pa.nulls(len(rows), to_struct({}, self.returns, 0).type)
            text, context = contexts.slice(pc.index(contexts.is_valid(), True).as_py(), 1).flatten()
            prepared = self._prepare(database, key, text, _read_blob(context[0]) if context[0].is_valid else context)
        if prepared.error:
            return self._failure(prepared.error, len(rows))
        try:
            answers = self._transform_in_time(database, prepared, rows)
        except (Exception, KeyboardInterrupt) as problem:
            cause = problem if isinstance(problem, Exception) else Cancelled()
            return self._failure(sentence(prepared.call.function, cause), len(rows))
        remember((database, self.udf, key), prepared)
        return answers

    def _transform_in_time(self, database: Database, prepared: Prepared, rows: pa.Array) -> pa.Array:
        """The batch's answers, or the ticket for them if they take longer than a poll."""
        for argument in prepared.call.declaration.arguments:
            argument.kind.require_permission(prepared.call[argument.name], database)
        job = prepared.job.renewed(prepared.call.function)
        if prepared.seconds_a_byte * rows.get_total_buffer_size() < POLL_SECONDS:
            with running(job):
                return self._transform(prepared, rows)
        batch = SlowBatch(database, job, partial(self._transform, prepared, rows))
        if batch.is_running():
            return to_struct({LATER: pa.repeat(batch.ticket, len(rows))}, self.returns, len(rows))
        return batch.result()

    def _transform(self, prepared: Prepared, rows: pa.Array) -> pa.Array:
        assert prepared.transform is not None
        started = time.perf_counter()
        answers = to_struct(prepared.transform(prepared.read(rows)), self.returns, len(rows))
        prepared.seconds_a_byte = (time.perf_counter() - started) / max(rows.get_total_buffer_size(), 1)
        return answers

    def _take(self, database: Database, ticket: int, rows: pa.Array) -> pa.Array:
        batch = slow_batch(database, ticket)
        if batch is None:
            return self._failure(sentence("duckmine", Cancelled()), len(rows))
        try:
            return batch.result()
        except Exception as problem:
            return self._failure(sentence(batch.function, problem), len(rows))

    def _failure(self, error: str, rows: int) -> pa.Array:
        return to_struct({"error": [error] * rows}, self.returns, rows)

    def _prepare(self, database: Database, key: int, text: pa.Array, context: pa.Array) -> Prepared:
        """A failure is not kept: a call with the same key may yet succeed, as after Ctrl-C."""
        call = Call.from_json(text[0].as_py())
        job = database.job(call.function)
        started = time.monotonic()
        try:
            if key >= 0 and (key != digest_of(text[0].as_py()) or context[0].is_valid):
                raise UserError("the key is another call's")
            with running(job.renewed(call.function)):
                prepared = Prepared(call, job, self.prepare(call, unpacked(context)))
        except Exception as problem:
            return Prepared(call, job, error=sentence(call.function, problem))
        prepared.seconds = time.monotonic() - started
        remember((database, self.udf, key), prepared)
        return prepared
