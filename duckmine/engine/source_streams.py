"""A stream step over a call's source. If workers have the rows, they run it, and its answers join the caller's scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from duckmine.encode.arrow import Columns, to_struct
from duckmine.engine import udf
from duckmine.engine.prepared import remember
from duckmine.engine.remote.files import from_piece
from duckmine.engine.remote.proofs import beside_answers, proof
from duckmine.engine.rows import Rows
from duckmine.engine.side_tables import Tables
from duckmine.engine.stream_steps import LATER, Prepare, StreamStep, digest_of, packed_context
from duckmine.engine.whole_steps import WholeStep
from duckmine.plan.call import Call
from duckmine.plan.side_tables import SideTables, packed
from duckmine.plan.source import GROUP, PIECE, ROW, Scan
from duckmine.plan.sql import aliased, literal, quote, struct, struct_type, template
from duckmine.runtime.database import Database
from duckmine.runtime.job import checkpoint
from duckmine.runtime.lazy import pa

RESULT = "__duckmine_result"
FACTS = "__duckmine_facts"
_CONTEXT = "__duckmine_context"
_LISTS = "__duckmine_lists"

_steps: dict[str, SourceStream] = {}


class OptionalLists(NamedTuple):
    """SQL for the `members` of further columns, which are lists. They are sent only if that `fact` is true."""

    fact: str
    members: Mapping[str, list[str]]


class SourceStream(StreamStep):
    """`facts` are the SQL types of what SQL is told once: the one row of `transform.facts`."""

    def __init__(self, name: str, prepare: Prepare, returns: Mapping[str, str], facts: Mapping[str, str]) -> None:
        super().__init__(name, prepare, returns)
        self.results = dict(returns)
        self._has_facts = bool(facts)
        self._facts = {"key": "BIGINT", **facts}
        opened = struct_type({FACTS: struct_type(self._facts), _CONTEXT: "BLOB[]"})
        self._opener = udf.define(name + "_opening", self._open, opened)
        self._on_workers = WholeStep(name + "_on_workers", self._gather, {ROW: "BIGINT", GROUP: "INTEGER", **returns})
        _steps[self.udf] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _step_named, (self.udf,)

    def sql(
        self,
        call: Call,
        scan: Scan,
        columns: dict[str, str],
        tables: SideTables | None = None,
        needed: str = "true",
        optional: OptionalLists | None = None,
    ) -> str:
        """A query for the rows of `scan`, in order, with the struct `RESULT`, and `FACTS` if the step has any.

        `prepare` gets the side `tables`. A row that is not `needed` may get NULLs.
        """
        if call.source.aligns_on_workers:
            return self._sql_on_workers(call, scan, columns, tables)
        text, relation, unwanted = call.to_json(), scan.relation, ""
        if not tables:
            first, second = self.tries(f"{digest_of(text)}::BIGINT", columns, literal(text))
        else:
            tries = partial(self.tries, f"{FACTS}.key", call=literal(text), context=f"{_CONTEXT}[1]")
            first, second = tries(columns)
            relation = self._opened(call, relation, tables)
            unwanted = f", {_CONTEXT}" if self._has_facts else f", {_CONTEXT}, {FACTS}"
            if optional and optional.members:  # the lists are bound only once, and even as NULLs they are slow to send
                lists = {name: f"[{', '.join(members)}]" for name, members in optional.members.items()}
                are_wanted = f"{FACTS}.{optional.fact}"
                relation = f"(SELECT *, CASE WHEN {are_wanted} THEN {struct(lists)} END AS {_LISTS} FROM {relation})"
                first_with_lists, second = tries(columns | {name: f"{_LISTS}.{quote(name)}" for name in lists})
                first = f"CASE WHEN {are_wanted} THEN {first_with_lists} ELSE {first} END"
                unwanted += f", {_LISTS}"
        pieces = {"first_try": first, "second_try": second, "type": struct_type(self.returns)}
        pieces["when_done"] = self.when_done(f"__duckmine_answer.{LATER}")
        return template("stream_step", relation=relation, needed=needed, unwanted=unwanted, **pieces)

    def _opened(self, call: Call, relation: str, tables: SideTables | None) -> str:
        opened = f"SELECT opened.* FROM (SELECT {self._opener}({literal(call.to_json())}, {packed(tables)}) AS opened)"
        return f"({template('with_context', relation=relation, context=opened)})"

    def _open(self, database: Database, text: pa.Array, context: pa.Array) -> pa.Array:
        """An error waits for the first batch, as an empty source has an empty result."""
        key = -1 - udf.new_secret()
        prepared = self._prepare(database, key, text, context)
        remember((database, self.udf, key), prepared)  # a failure too, as no other query has this key
        facts = to_struct({"key": [key], **getattr(prepared.transform, "facts", {})}, self._facts, 1)
        return pa.StructArray.from_arrays([facts, packed_context(context)], [FACTS, _CONTEXT])

    def _answer(self, database: Database, keys: pa.Array, *columns: pa.Array) -> pa.Array:
        return self._answer_one_key(database, keys[0].as_py(), *columns)

    def _sql_on_workers(self, call: Call, scan: Scan, columns: dict[str, str], tables: SideTables | None) -> str:
        grouped = bool(scan.numbered)
        own = {ROW: proof(call, columns.values(), on_worker=True), GROUP: GROUP if grouped else "0"}
        query = from_piece(own | columns) + f" ORDER BY {PIECE}.{ROW} ASC" * grouped
        answers = self._on_workers.sql_over_pieces(call, query, grouped, tables)
        added = {GROUP: f"answers.{GROUP}"} if grouped else {}
        added[RESULT] = struct({name: f"answers.{quote(name)}" for name in self.results})
        answered = beside_answers(call, scan.rows, answers, aliased(added), columns.values())
        if not self._has_facts:
            return answered
        return f"SELECT * EXCLUDE ({_CONTEXT}) FROM {self._opened(call, f'({answered})', tables)}"

    def _gather(self, call: Call, rows: Rows) -> Iterator[Columns]:
        return chain.from_iterable(rows.parts.each(self._answer_piece, call, rows.tables))

    def _answer_piece(self, table: pa.Table, call: Call, tables: Tables) -> list[pa.RecordBatch]:
        transform = self.prepare(call, tables)
        answers = []
        for batch in table.to_batches():
            checkpoint()
            columns = {ROW: batch[ROW], GROUP: batch[GROUP], **transform(batch.drop_columns([ROW, GROUP]))}
            answers.append(pa.RecordBatch.from_struct_array(to_struct(columns, self._on_workers.returns, len(batch))))
        return answers


def _step_named(name: str) -> SourceStream:
    return _steps[name]


def stream_step(returns: Mapping[str, str], **facts: str) -> Callable[[Prepare], SourceStream]:
    """Declare a step for a `sql_function` to build on."""
    return lambda prepare: SourceStream(prepare.__name__.lstrip("_") + "_step", prepare, returns, facts)
