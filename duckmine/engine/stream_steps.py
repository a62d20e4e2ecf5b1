"""Steps that answer each batch of rows as it passes, such as scoring with a model.

DuckDB copies a constant argument for every row, so a step's context (the call, and perhaps a model) goes by
key. If Python does not know the key it answers NULL, and SQL calls again with the context on one row. SQL keeps
the context for that as a list of one BLOB: for every batch it would copy a bare BLOB, or a list of numbers.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from duckmine.encode.arrow import lists, plain, require_result_types, to_struct
from duckmine.engine import udf
from duckmine.engine.prepared import Prepared, Transform, recall, remember
from duckmine.plan.call import Call
from duckmine.plan.sql import struct, struct_type
from duckmine.runtime.errors import sentence
from duckmine.runtime.job import running
from duckmine.runtime.lazy import np, pa, pc

Prepare = Callable[[Call, Any], Transform]


def _first_of_key(keys: pa.Array) -> pa.Array:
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


def _unpacked(blob: pa.Scalar) -> pa.Array:
    batch = pa.ipc.open_stream(blob.as_py()).read_next_batch()
    batch.validate(full=True)
    return batch.column(0)


FIRST_OF_KEY = udf.define("first_of_key", _first_of_key, "BOOLEAN")


class StreamStep:
    """`prepare(call, context)` gives a function from a batch to columns of the SQL types in `returns`.

    `prepare` may run more than once in a query, and its function on several threads at once. A column that the
    function leaves out is NULL.
    """

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str]) -> None:
        require_result_types(name, returns)
        self.prepare, self.returns = prepare, {"error": "VARCHAR", **returns}
        self.udf = udf.define(name, self._answer, struct_type(self.returns))

    def tries(self, key: str, columns: dict[str, str], call: str, context: str = "NULL") -> tuple[str, str]:
        """SQL for one row's struct of results and `error`, and SQL for the same where that is NULL.

        All arguments are SQL; `call` gives its JSON.
        """
        start = f"{self.udf}({key}, {struct(columns)}"
        full = struct({"call": call, "context": context})
        return f"{start})", f"{start}, CASE WHEN {FIRST_OF_KEY}({key}) THEN {full} END)"

    def _answer(self, keys: pa.Array, rows: pa.Array, contexts: pa.Array | None = None) -> pa.Array:
        """The options of a scalar function, and so the key, may differ from row to row."""
        key_of_row = keys.to_numpy()
        if (key_of_row == key_of_row[0]).all():
            return self._answer_one_key(int(key_of_row[0]), rows, contexts)
        order = np.argsort(key_of_row, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(key_of_row[order])) + 1)
        rows, contexts = plain(rows), contexts and plain(contexts)
        answers = [
            self._answer_one_key(int(key_of_row[part[0]]), rows.take(part), contexts and contexts.take(part))
            for part in parts
        ]
        return pa.concat_arrays(answers).take(np.argsort(order))

    def _answer_one_key(self, key: int, rows: pa.Array, contexts: pa.Array | None) -> pa.Array:
        prepared = recall(self.udf, key)
        if prepared is None:
            if contexts is None:
                return pa.nulls(len(rows), to_struct({}, self.returns, 0).type)
            text, context = contexts.slice(pc.index(contexts.is_valid(), True).as_py(), 1).flatten()
            prepared = self._prepare(key, text, _unpacked(context[0]) if context[0].is_valid else context)
        error = prepared.error
        if prepared.transform:
            try:
                with running(prepared.call.job()):
                    answers = to_struct(prepared.transform(prepared.read(rows)), self.returns, len(rows))
                remember(self.udf, key, prepared)
                return answers
            except Exception as problem:
                error = sentence(prepared.call.function, problem)
        return to_struct({"error": [error] * len(rows)}, self.returns, len(rows))

    def _prepare(self, key: int, text: pa.Array, context: pa.Array) -> Prepared:
        """A failure is not kept: a call with the same key may yet succeed, as after Ctrl-C."""
        call, started = Call.from_json(text[0].as_py()), time.monotonic()
        try:
            with running(call.job()):
                prepared = Prepared(call, self.prepare(call, plain(context)))
        except Exception as problem:
            return Prepared(call, error=sentence(call.function, problem))
        prepared.seconds = time.monotonic() - started
        remember(self.udf, key, prepared)
        return prepared
