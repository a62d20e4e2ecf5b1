"""The plan of `recommendation_metrics`."""

from __future__ import annotations

from duckmine.plan.call import Call
from duckmine.plan.matching import Pair, matches_of_values
from duckmine.plan.queries import matching_groups, read_as_they_are, refusal, summary, uncollated
from duckmine.plan.schema import Column, Table
from duckmine.plan.sql import error_with, template
from duckmine.recommendations.histories import one_value_a_row
from duckmine.runtime.errors import UserError

_FIGURES = ["users", "hit_rate", "recall", "ndcg", "coverage"]


def plan_judging(call: Call, actual: Table, item: str, user: str, top: int) -> str:
    source = call.source
    chosen = {"user": actual.column(user, "user"), "item": actual.column(item, "item")}
    # `recommend` calls its users baskets.
    offered = {"user": _column_of(source, "user", "basket", user), "item": _column_of(source, "item", item)}
    rank = _column_of(source, "rank")
    if not rank.is_number:
        raise UserError(f"column {rank.name!r} in source is {rank.short_type}, but must be a number; cast it")

    def matched(name: str) -> str:
        pair = Pair(one_value_a_row("source", offered[name]), one_value_a_row(name, chosen[name]), repr(actual.name))
        return matches_of_values(call.function, pair, f'SELECT "{name}" FROM listed', f'SELECT "{name}" FROM chosen')

    is_grouped = bool(call.by) and all(actual.find(column.name) for column in call.by)
    keys = {"grp": source.group_key(actual) if is_grouped else "true"}
    tied = UserError(
        "user '\0' has two items at one rank in source; number them with row_number(), or pass by for several lists"
    )
    query = template(
        "recommendation_metrics",
        chosen=read_as_they_are(keys | {name: column.nan_as_null() for name, column in chosen.items()}),
        actual=actual.sql,
        groups=_groups(call, actual, is_grouped),
        users=matched("user"),
        items=matched("item"),
        top=top,
        bad_rank=refusal(call, UserError(f"column {rank.name!r} in source must count 1, 2, 3 from the best item")),
        tied=error_with(call.function, tied, '"user"::VARCHAR'),
    )
    inputs = {name: _exactly(call, column) for name, column in offered.items()}
    return summary(call, inputs | {"rank": rank.nan_as_null(rank.as_double())}, query, _FIGURES)


def _column_of(source: Table, *names: str) -> Column:
    for column in filter(None, map(source.find, names)):
        return column
    raise UserError(f"source needs a column {names[0]!r}, which {source.name!r} lacks; pass a result of recommend_for")


def _exactly(call: Call, column: Column) -> str:
    return uncollated(call, column.sql) if column.type == "VARCHAR" else column.nan_as_null()


def _groups(call: Call, actual: Table, is_grouped: bool) -> str:
    """A query for each group of the result as `grp`, with its keys in the source and in `actual`."""
    if not call.by:
        return "SELECT true AS grp, true AS listed_grp, true AS chosen_grp"
    if not is_grouped:
        return "SELECT DISTINCT grp, grp AS listed_grp, true AS chosen_grp FROM __duckmine_input"
    matches = matching_groups(call, "SELECT grp AS value FROM listed", actual, "SELECT grp AS value FROM chosen")
    return (
        "SELECT grp, new_value AS listed_grp, grp AS chosen_grp "
        f"FROM (SELECT DISTINCT grp FROM chosen) LEFT JOIN ({matches}) ON grp IS NOT DISTINCT FROM known_value"
    )
