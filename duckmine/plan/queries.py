"""Pieces for functions that are plain SQL from end to end.

Their templates read `__duckmine_input`, whose column `grp` holds all of `by` as one value. So a template has no
special case for groups, and its own names cannot collide with the user's.
"""

from duckmine.plan.call import Call
from duckmine.plan.matching import matches, pair_with
from duckmine.plan.schema import Column, Table
from duckmine.plan.sql import aliased, error_sql, quote, template
from duckmine.runtime.errors import UserError, infinite

STATISTICS = "__duckmine_context"


def refusal(call: Call, error: UserError) -> str:
    """SQL that raises the error when a row reaches it."""
    return error_sql(call.function, error)


def finite(call: Call, column: Column, value: str = "") -> str:
    """SQL for the column as a DOUBLE, or for that `value` of it, with NULL for NaN and an error for an infinity."""
    value = value or column.as_double()
    if column.is_boolean or column.is_integer:
        return value
    return (
        f"CASE WHEN isfinite({value}) THEN {value} WHEN isinf({value}) THEN {refusal(call, infinite(column.name))} END"
    )


def uncollated(call: Call, text: str) -> str:
    """SQL for text that is compared exactly, whatever the connection's `default_collation`."""
    return f"({text}) COLLATE C" if call.settings.get("collation") else text


def matching_groups(call: Call, groups: str, other: Table, other_groups: str) -> str:
    """`matches` for the source's groups among those of another table. Both queries give `group_key` as `value`."""
    return matches(call.function, [pair_with(other, column, "by") for column in call.by], groups, other_groups)


def read_as_they_are(columns: dict[str, str]) -> str:
    """A select list over a source. DuckDB would push a bare cast into the CSV reader, and cast 'Yes' to DOUBLE."""
    return aliased({name: f"coalesce({sql}, NULL)" for name, sql in columns.items()})


def group_of_input(call: Call) -> str:
    """`input.grp`, for `GROUP BY ALL` and for joins. Without `by` it is a constant, and DuckDB needs no hash table."""
    return "input.grp" if call.by else "true"


def over_input(relation: str, key: str, inputs: dict[str, str], query: str, streams: bool = False) -> str:
    """`query`, with `__duckmine_input` as `grp` and `inputs`, selected from `relation`, which is read once.

    Left to itself, DuckDB reads it again for each use under a LIMIT, and a sample would differ each time. A query
    that `streams` uses its input once, and needs no copy.
    """
    stored = "NOT MATERIALIZED" if relation == "__duckmine_source" or streams else "MATERIALIZED"
    rows = f"SELECT {key} AS grp, {read_as_they_are(inputs)} FROM {relation}"
    return f"WITH __duckmine_input AS {stored} ({rows}) FROM ({query})"


def summary(
    call: Call, inputs: dict[str, str], query: str, columns: list[str], order: str = "", streams: bool = False
) -> str:
    """The `columns` of `query` behind the group columns, sorted by group and then by the names in `order`."""
    rows = over_input(call.source.sql, call.source.group_key(), inputs, query, streams)
    return behind_groups(call, rows, columns, order)


def behind_groups(call: Call, rows: str, columns: list[str], order: str) -> str:
    """The same for a query that reads the source itself, and gives `grp`."""
    call.check_summary(columns)
    keys = "grp.*, " if call.by else ""
    rows = call.source.spelling_check.on(rows, "grp")
    sorted_by = ["grp", *order.split()] if call.by else order.split()
    sorting = "ORDER BY " + ", ".join(f"answers.{name} ASC NULLS LAST" for name in sorted_by) if sorted_by else ""
    return f"SELECT {keys}{', '.join(map(quote, columns))} FROM ({rows}) answers {sorting}"


def beside_statistics(call: Call, reference: Table | None, inputs: dict[str, str], query: str) -> str:
    """A query for the source's rows, in order, each with its group's row of `query` as the struct `STATISTICS`.

    The statistics are learned from `reference`, to whose columns `inputs` then refer, or else from the source.
    """
    relation = reference.sql if reference else "__duckmine_source"
    statistics = over_input(relation, call.source.group_key(reference), inputs, query)
    statistics = call.source.spelling_check.on(statistics, "grp")
    if call.by:
        key = call.source.group_key()
        if reference:
            groups = f"SELECT {key} AS value FROM __duckmine_source"
            matched = matching_groups(call, groups, reference, "SELECT grp AS value FROM __duckmine_learned")
            statistics = template("statistics_of_matches", statistics=statistics, matches=matched)
        rows = template("beside_group_statistics", statistics=statistics, key=key)
    else:
        context = f"SELECT (SELECT statistics FROM ({statistics}) statistics) AS {STATISTICS}"
        rows = template("with_context", relation="__duckmine_source", context=context)
    stored = "NOT MATERIALIZED" if reference and not call.by else "MATERIALIZED"
    return f"WITH __duckmine_source AS {stored} (FROM {call.source.sql}) SELECT * FROM ({rows})"


def regression_figures(call: Call, grp: str, baseline: str, is_weighted: bool = False) -> str:
    """A query for the errors of the input's `predicted` against its `actual`, and against the SQL `baseline`."""
    extreme = refusal(call, UserError("the values are too large or too small to square; rescale them"))
    return template("regression_metrics", grp=grp, baseline=baseline, extreme=extreme, factor="weight * " * is_weighted)
