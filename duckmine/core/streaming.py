"""Steps that answer each batch of rows as it passes, such as scoring with a model.

DuckDB copies a constant argument for every row, so a step's context (the call, and perhaps a model) goes by
key. If Python does not know the key it answers NULL, and SQL calls again with the context on one row. SQL keeps
the context for that as a list of one BLOB: for every batch it would copy a bare BLOB, or a list of numbers.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from duckmine.core import udf
from duckmine.core.arrow import Columns, lists, plain, to_struct
from duckmine.core.call import Call
from duckmine.core.cluster_files import PROOF, RemoteRows, from_piece, proof
from duckmine.core.collecting import WholeStep
from duckmine.core.groups import GROUP
from duckmine.core.prepared import Prepared, Transform, recall, remember
from duckmine.core.rows import ROW, Rows
from duckmine.core.shapes import beside_answers, grouped_rows
from duckmine.core.sql import aliased, literal, quote, struct, struct_type, template
from duckmine.runtime.errors import sentence
from duckmine.runtime.job import checkpoint, running
from duckmine.runtime.lazy import np, pa, pc

Prepare = Callable[[Call, Any], Transform]

RESULT = "__duckmine_result"
FACTS = "__duckmine_facts"
REQUESTS = "requests"
_SOURCE, _CONTEXT = "__duckmine_source", "__duckmine_context"


def _first_of_key(keys: pa.Array) -> pa.Array:
    first = np.zeros(len(keys), bool)
    first[np.unique(keys.to_numpy(), return_index=True)[1]] = True
    return pa.array(first)


def _packed(context: pa.Array) -> pa.Array:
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
            prepared.turns.wait()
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
        call = Call.from_json(text[0].as_py())
        try:
            with running(call.job()):
                prepared = Prepared(call, self.prepare(call, plain(context)))
        except Exception as problem:
            return Prepared(call, error=sentence(call.function, problem))
        remember(self.udf, key, prepared)
        return prepared


class TableStreamStep(StreamStep):
    """On a cluster, the workers run it on their files, and its answers are put beside the caller's own scan.

    `facts` are the SQL types of what SQL is told once: the one row of `transform.facts`.
    """

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str], facts: Mapping[str, str]) -> None:
        super().__init__(name, prepare, returns)
        self._results, self._has_facts, self._facts = dict(returns), bool(facts), {"key": "BIGINT", **facts}
        opened = struct_type({FACTS: struct_type(self._facts), _CONTEXT: "BLOB[]"})
        self._opener = udf.define(name + "_opening", self._open, opened)
        self._on_cluster = WholeStep(name + "_on_cluster", self._gather, {ROW: "BIGINT", GROUP: "INTEGER", **returns})
        _table_steps[self.udf] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _table_step, (self.udf,)

    def sql(
        self,
        call: Call,
        relation: str,
        columns: dict[str, str],
        context: str | None = None,
        needed: str = "true",
        on_request: Mapping[str, list[str]] | None = None,
    ) -> str:
        """A query for the rows of `relation`, in order, with the struct `RESULT`, and `FACTS` if the step has any.

        `context` is a query for a single value, which reaches `prepare` as an Arrow array of length one. A row that
        is not `needed` may get NULLs. To go to a cluster, `relation` must be the source, the CTE `__duckmine_source`
        of it, or that by group. The lists `on_request` are NULL unless the fact `REQUESTS` is true.
        """
        grouped = bool(call.by) and relation == grouped_rows(call, _SOURCE)[1]
        if call.aligns_on_cluster and (grouped or relation in (call.source.sql, _SOURCE)):
            answered = self._sql_on_cluster(call, relation, columns, context or "NULL", grouped)
            if not self._has_facts:
                return answered
            return f"SELECT * EXCLUDE ({_CONTEXT}) FROM {self._opened(call, f'({answered})', context)}"
        text, unwanted = call.to_json(), ""
        for name, members in (on_request or {}).items():
            columns = columns | {name: f"CASE WHEN {FACTS}.{REQUESTS} THEN [{', '.join(members)}] END"}
        if context is None:
            key = str(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) + 2**62)
            first, second = self.tries(key, columns, literal(text))
        else:
            first, second = self.tries(f"{FACTS}.key", columns, literal(text), f"{_CONTEXT}[1]")
            relation = self._opened(call, relation, context)
            unwanted = f", {_CONTEXT}" if self._has_facts else f", {_CONTEXT}, {FACTS}"
        pieces = {"first_try": first, "second_try": second, "type": struct_type(self.returns)}
        return template("stream_step", relation=relation, needed=needed, unwanted=unwanted, **pieces)

    def _opened(self, call: Call, relation: str, context: str | None) -> str:
        opened = f"SELECT opened.* FROM (SELECT {self._opener}({literal(call.to_json())}, ({context})) AS opened)"
        return f"({template('with_context', relation=relation, context=opened)})"

    def _open(self, text: pa.Array, context: pa.Array) -> pa.Array:
        """An error waits for the first batch, as an empty source has an empty result."""
        key = udf.new_token()
        prepared = self._prepare(key, text, context)
        remember(self.udf, key, prepared)  # a failure too, as no other query has this key
        facts = to_struct({"key": [key], **getattr(prepared.transform, "facts", {})}, self._facts, 1)
        return pa.StructArray.from_arrays([facts, _packed(context)], [FACTS, _CONTEXT])

    def _answer(self, keys: pa.Array, rows: pa.Array, contexts: pa.Array | None = None) -> pa.Array:
        return self._answer_one_key(keys[0].as_py(), rows, contexts)

    def _sql_on_cluster(self, call: Call, relation: str, columns: dict[str, str], context: str, grouped: bool) -> str:
        query = (
            from_piece(
                {
                    ROW: ROW,
                    PROOF: proof(call, columns.values(), on_worker=True),
                    GROUP: GROUP if grouped else "0",
                    **columns,
                }
            )
            + f" ORDER BY {ROW} ASC" * grouped
        )
        answers = self._on_cluster.sql_on_cluster(call, query, grouped, context)
        added = {GROUP: f"answers.{GROUP}"} if grouped else {}
        added[RESULT] = struct({name: f"answers.{quote(name)}" for name in self._results})
        return beside_answers(call, _SOURCE if grouped else relation, answers, aliased(added), columns.values())

    def _gather(self, call: Call, rows: Rows) -> Iterator[Columns]:
        assert isinstance(rows, RemoteRows)
        return chain.from_iterable(rows.parts.derive(self._answer_piece, call, rows.context))

    def _answer_piece(self, table: pa.Table, call: Call, context: pa.Array) -> list[pa.RecordBatch]:
        transform, answers = self.prepare(call, context), []
        for batch in table.to_batches():
            checkpoint()
            columns = {ROW: batch[PROOF], GROUP: batch[GROUP], **transform(batch.drop_columns([ROW, PROOF, GROUP]))}
            answers.append(pa.RecordBatch.from_struct_array(to_struct(columns, self._on_cluster.returns, len(batch))))
        return answers


_table_steps: dict[str, TableStreamStep] = {}


def _table_step(name: str) -> TableStreamStep:
    return _table_steps[name]


def stream_step(returns: Mapping[str, str], **facts: str) -> Callable[[Prepare], TableStreamStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda prepare: TableStreamStep(prepare.__name__.lstrip("_") + "_step", prepare, returns, facts)
