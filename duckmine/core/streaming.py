"""Steps that answer each batch of rows as it passes, such as scoring with a model.

DuckDB copies a constant argument for every row, so a step's context (the call, and perhaps a model) goes by
key. If Python does not know the key it answers NULL, and SQL calls again with the context on one row. What
is kept between batches is thus only a cache, and is emptied once idle.
"""

from __future__ import annotations

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from duckmine.core import udf
from duckmine.core.arrow import Columns, arrow_type, plain, to_batch
from duckmine.core.call import Call
from duckmine.core.cluster_files import RemoteRows, from_piece
from duckmine.core.collecting import WholeStep
from duckmine.core.groups import GROUP
from duckmine.core.rows import ROW, Rows
from duckmine.core.shapes import beside_answers, grouped_rows
from duckmine.core.sql import aliased, literal, quote, struct, struct_type, template
from duckmine.runtime.errors import sentence
from duckmine.runtime.forking import in_forked_child, process_lock
from duckmine.runtime.idle import IDLE_SECONDS, Sweeper
from duckmine.runtime.job import checkpoint, running
from duckmine.runtime.lazy import np, pa, pc

Transform = Callable[["pa.RecordBatch"], Columns]
Prepare = Callable[[Call, Any], Transform]

RESULT = "__duckmine_result"
_SOURCE = "__duckmine_source"
_MOST_CACHED = 16


@dataclass
class _Prepared:
    call: Call
    transform: Transform | None = None
    last_used: float = 0.0


_cache: OrderedDict[tuple[str, int], _Prepared] = OrderedDict()
_lock = process_lock()
in_forked_child(_cache.clear)


def _sweep() -> bool:
    with _lock:
        for key in [key for key, entry in _cache.items() if time.monotonic() - entry.last_used > IDLE_SECONDS]:
            del _cache[key]
        return bool(_cache)


_sweeper = Sweeper(_sweep)


def _remember(key: tuple[str, int], prepared: _Prepared) -> None:
    with _lock:
        prepared.last_used = time.monotonic()
        _cache[key] = prepared
        _cache.move_to_end(key)
        while len(_cache) > _MOST_CACHED:
            _cache.popitem(last=False)
    _sweeper.wake()


def _first_of_key(keys: pa.Array) -> pa.Array:
    first = np.zeros(len(keys), bool)
    first[np.unique(keys.to_numpy(), return_index=True)[1]] = True
    return pa.array(first)


FIRST_OF_KEY = udf.define("first_of_key", _first_of_key, "BOOLEAN")
NEW_KEY = udf.define("new_key", lambda _: pa.array([udf.new_token()], pa.int64()), "BIGINT")


class StreamStep:
    """`prepare(call, context)` gives a function from a batch to columns of the SQL types in `returns`.

    `prepare` may run more than once in a query, and its function on several threads at once.
    """

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str]) -> None:
        self.prepare, self.returns = prepare, {"error": "VARCHAR", **returns}
        self.udf = udf.define(name, self._answer, struct_type(self.returns))

    def expression(self, key: str, columns: dict[str, str], call: str, context: str = "NULL") -> str:
        """SQL for one row's struct of results and `error`. All arguments are SQL; `call` gives its JSON."""
        start = f"{self.udf}({key}, {struct(columns)}"
        full = struct({"call": call, "context": context})
        return f"coalesce({start}), {start}, CASE WHEN {FIRST_OF_KEY}({key}) THEN {full} END))"

    def sql(self, call: Call, relation: str, columns: dict[str, str], context: str | None = None) -> str:
        """A query for the rows of `relation`, in order, with one more column: the struct `RESULT`.

        `context` is a query for a single value, which reaches `prepare` as an Arrow array of length one.
        """
        text = call.to_json()
        if context is None:
            key = str(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) + 2**62)
            answer = self.expression(key, columns, literal(text))
            return template("stream_step", relation=relation, answer=answer, unwanted="")
        answer = self.expression("__duckmine_key", columns, literal(text), "__duckmine_context")
        relation = f"({template('with_context', relation=relation, key=NEW_KEY + '(0)', context=context)})"
        unwanted = "EXCLUDE (__duckmine_key, __duckmine_context)"
        return template("stream_step", relation=relation, answer=answer, unwanted=unwanted)

    def _answer(self, keys: pa.Array, rows: pa.Array, contexts: pa.Array | None = None) -> pa.Array:
        rows, key_of_row = plain(rows), keys.to_numpy()
        if (key_of_row == key_of_row[0]).all():
            return self._answer_one_key(int(key_of_row[0]), rows, contexts)
        # The options of a scalar function may differ from row to row.
        order = np.argsort(key_of_row, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(key_of_row[order])) + 1)
        contexts = contexts and plain(contexts)
        answers = [
            self._answer_one_key(int(key_of_row[part[0]]), rows.take(part), contexts and contexts.take(part))
            for part in parts
        ]
        return pa.concat_arrays(answers).take(np.argsort(order))

    def _answer_one_key(self, key: int, rows: pa.Array, contexts: pa.Array | None) -> pa.Array:
        types = [(name, arrow_type(sql_type)) for name, sql_type in self.returns.items()]
        prepared, context = _cache.get((self.udf, key)), None
        if prepared is None:
            if contexts is None:
                return pa.nulls(len(rows), pa.struct(types))
            text, context = contexts.slice(pc.index(contexts.is_valid(), True).as_py(), 1).flatten()
            prepared = _Prepared(Call.from_json(text[0].as_py()))
        try:
            with running(prepared.call.job()):
                prepared.transform = prepared.transform or self.prepare(prepared.call, plain(context))
                columns = {
                    "error": pa.nulls(len(rows)),
                    **prepared.transform(pa.RecordBatch.from_struct_array(rows)),
                }
                _remember((self.udf, key), prepared)
                return to_batch(columns, self.returns).to_struct_array()
        except Exception as problem:
            return pa.array([{"error": sentence(prepared.call.function, problem)}] * len(rows), pa.struct(types))


class TableStreamStep(StreamStep):
    """On a cluster, the workers run it on their files, and its answers are put beside the caller's own scan."""

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str]) -> None:
        super().__init__(name, prepare, returns)
        self._results = dict(returns)
        self._on_cluster = WholeStep(name + "_on_cluster", self._gather, {ROW: "BIGINT", GROUP: "INTEGER", **returns})
        _table_steps[self.udf] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _table_step, (self.udf,)

    def sql(self, call: Call, relation: str, columns: dict[str, str], context: str | None = None) -> str:
        """To go to a cluster, `relation` must be the source, the CTE `__duckmine_source` of it, or that by group."""
        grouped = bool(call.by) and relation == grouped_rows(call, _SOURCE)[1]
        if not call.aligns_on_cluster or not (grouped or relation in (call.source.sql, _SOURCE)):
            return super().sql(call, relation, columns, context)
        query = from_piece({ROW: ROW, GROUP: GROUP if grouped else "0", **columns}) + f" ORDER BY {ROW} ASC" * grouped
        answers = self._on_cluster.sql_on_cluster(call, query, grouped, context or "NULL")
        added = {GROUP: f"answers.{GROUP}"} if grouped else {}
        added[RESULT] = struct({name: f"answers.{quote(name)}" for name in self._results})
        return beside_answers(call, _SOURCE if grouped else relation, answers, aliased(added))

    def _gather(self, call: Call, rows: Rows) -> Iterator[Columns]:
        assert isinstance(rows, RemoteRows)
        return chain.from_iterable(rows.parts.derive(self._answer_piece, call, rows.context))

    def _answer_piece(self, table: pa.Table, call: Call, context: pa.Array) -> list[pa.RecordBatch]:
        transform, answers = self.prepare(call, context), []
        for batch in table.to_batches():
            checkpoint()
            columns = {ROW: batch[ROW], GROUP: batch[GROUP], **transform(batch.drop_columns([ROW, GROUP]))}
            answers.append(to_batch(columns, self._on_cluster.returns))
        return answers


_table_steps: dict[str, TableStreamStep] = {}


def _table_step(name: str) -> TableStreamStep:
    return _table_steps[name]


def stream_step(returns: Mapping[str, str]) -> Callable[[Prepare], StreamStep]:
    """Declare a step for a `sql_function` to build on."""
    return lambda prepare: TableStreamStep(prepare.__name__.lstrip("_") + "_step", prepare, returns)
