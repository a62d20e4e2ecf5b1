"""Refuses a text column that stands where numbers are needed, with the value that made it text.

Planning sees only types, and a query must bind before it can raise anything. So the call is planned as if the column
held numbers, over a source that looks at the values and raises.
"""

from __future__ import annotations

from duckmine.encode.arrow import plain
from duckmine.engine import udf
from duckmine.plan.call import Call
from duckmine.plan.matching import as_number, pair_with
from duckmine.plan.misread_text import misreading_of_values
from duckmine.plan.queries import read_as_they_are
from duckmine.plan.schema import Column, Table, shown
from duckmine.plan.sql import aliased, literal, quote, template
from duckmine.runtime.database import Database
from duckmine.runtime.errors import UnwantedText, UserError, sentence
from duckmine.runtime.lazy import pa


def _explain(_: Database, names: pa.Array, values: pa.Array) -> pa.Array:
    function, table, column, message = plain(names)[0].as_py()
    levels = plain(values).flatten()
    if len(levels):
        example = f"{message} (it has values such as {shown(min(levels.to_pylist()))})"
        message = misreading_of_values(Table(table, ""), Column(column, "VARCHAR"), levels) or example
    return pa.array([sentence(function, UserError(message))])


_EXPLAIN = udf.define("explain_text", _explain, "VARCHAR")


def refusing_text(call: Call, refusals: list[UnwantedText]) -> Call:
    """The call with those columns as numbers. Reading its source raises the first refusal."""
    source, first = call.table, refusals[0]
    numbers = {refusal.column: f"try_cast({quote(refusal.column)} AS DOUBLE)" for refusal in refusals}
    relation = template(
        "unwanted_text",
        source=source.sql,
        numbers=aliased(numbers),
        explain=_EXPLAIN,
        names=literal([call.function, source.name, first.column, str(first)]),
        column=quote(first.column),
    )
    return call.with_source(relation, dict.fromkeys(numbers, "DOUBLE"))


def like_reference(call: Call, name: str) -> Call | None:
    """The call with that text column read as its `reference` has it, if that is as numbers or times."""
    source, reference = call.table, call.table_in("reference") if call.values.get("reference") else None
    known = reference and reference.find(name)
    if not (reference and known and known.is_numeric):
        return None
    number = as_number(call.function, source, pair_with(reference, source.column(name, "features"), "features"))
    typed = Column(name, known.type if known.is_temporal else "DOUBLE")
    value = read_as_they_are({name: typed.from_double(f"({number})")})
    return call.with_source(f"(SELECT * REPLACE ({value}) FROM {source.sql})", {name: typed.type})
