"""Pieces for functions that are plain SQL from end to end.

Their templates read `__duckmine_input`, whose column `grp` holds all of `by` as one value. So a template has no
special case for groups, and its own names cannot collide with the user's.
"""

from duckmine.core.call import Call
from duckmine.core.inputs import infinite
from duckmine.core.schema import Column, Table
from duckmine.core.sql import aliased, literal, quote, struct, template
from duckmine.runtime.errors import UserError, sentence

STATISTICS = "__duckmine_context"


def refusal(call: Call, error: UserError) -> str:
    """SQL that raises the error when a row reaches it."""
    return f"error({literal(sentence(call.function, error))})"


def finite(call: Call, column: Column) -> str:
    """SQL for the column as a DOUBLE, with NULL for NaN and an error for an infinity."""
    value = column.as_double()
    if column.is_boolean or column.is_integer:
        return value
    return (
        f"CASE WHEN isfinite({value}) THEN {value} WHEN isinf({value}) THEN {refusal(call, infinite(column.name))} END"
    )


def uncollated(call: Call, text: str) -> str:
    """SQL for text that is compared exactly, whatever the connection's `default_collation`."""
    return f"({text}) COLLATE C" if call.settings.get("collation") else text


def group_key(call: Call, table: Table) -> str:
    return struct({c.name: table.counterpart(c, "by").sql for c in call.by}) if call.by else "true"


def group_of_input(call: Call) -> str:
    """`input.grp`, for `GROUP BY ALL` and for joins. Without `by` it is a constant, and DuckDB needs no hash table."""
    return "input.grp" if call.by else "true"


def over_input(relation: str, key: str, inputs: dict[str, str], query: str) -> str:
    """`query`, with `__duckmine_input` as `grp` and `inputs`, selected from `relation`."""
    stored = "NOT MATERIALIZED " * (relation == "__duckmine_source")  # that is a stored copy already
    return f"WITH __duckmine_input AS {stored}(SELECT {aliased({'grp': key, **inputs})} FROM {relation}) FROM ({query})"


def summary(call: Call, inputs: dict[str, str], query: str, columns: list[str], order: str = "") -> str:
    """The `columns` of `query` behind the group columns, sorted by group and then by the names in `order`."""
    call.check_summary(columns)
    keys = "grp.*, " if call.by else ""
    rows = over_input(call.source.sql, group_key(call, call.source), inputs, query)
    sorted_by = ["grp", *order.split()] if call.by else order.split()
    sorting = "ORDER BY " + ", ".join(f"answers.{name} ASC NULLS LAST" for name in sorted_by) if sorted_by else ""
    return f"SELECT {keys}{', '.join(map(quote, columns))} FROM ({rows}) answers {sorting}"


def beside_statistics(call: Call, reference: Table | None, inputs: dict[str, str], query: str) -> str:
    """A query for the source's rows, in order, each with its group's row of `query` as the struct `STATISTICS`.

    The statistics are learned from `reference`, to whose columns `inputs` then refer, or else from the source.
    """
    relation = reference.sql if reference else "__duckmine_source"
    statistics = over_input(relation, group_key(call, reference or call.source), inputs, query)
    if call.by:
        rows = template("beside_group_statistics", statistics=statistics, key=group_key(call, call.source))
    else:
        context = f"SELECT (SELECT statistics FROM ({statistics}) statistics) AS {STATISTICS}"
        rows = template("with_context", relation="__duckmine_source", context=context)
    return f"WITH __duckmine_source AS (FROM {call.source.sql}) SELECT * FROM ({rows})"
