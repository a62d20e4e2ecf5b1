"""Filling missing values in a table."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from duckmine.declare import (
    AnyTable,
    Call,
    Column,
    ColumnNames,
    Count,
    FeatureInput,
    FeatureKind,
    Source,
    Table,
    UserError,
    feature_type,
    plan_rows,
    sql_function,
)
from duckmine.models.inputs.impute_steps import (
    LIST_OF_TYPE,
    inputs_of,
    reference_inputs,
    row_fills,
    sent_for,
    typical_fills,
)
from duckmine.plan.kinds import as_names
from duckmine.plan.matching import Pair, as_number
from duckmine.plan.queries import (
    STATISTICS,
    beside_statistics,
    refusal,
)
from duckmine.plan.side_tables import SideTable, matched_by_group
from duckmine.plan.sql import aliased, quote
from duckmine.runtime.errors import UnwantedText

_FEATURES = FeatureKind(
    "a number, boolean, date, time, text or a list of numbers",
    lambda column: feature_type(column) in ("number", "category", "vector"),
)


class _Predictors(ColumnNames):
    """Predictors may be features too, so `['*']` keeps the features, and stands for all other columns as well."""

    def check(self, name: str, value: Any, call: Call) -> list[Column]:
        if not as_names(name, value):
            raise UserError("predictors names no column; name some or leave it out")
        return _FEATURES.check(name, value, call).columns

    def named_columns(self, value: Any) -> list[str]:
        return []


def _in_own_type(call: Call, column: Column, value: str) -> str:
    """A regression can give what the type cannot hold, such as a negative UINTEGER."""
    if column.type == "DOUBLE":
        return value
    beyond = UserError(f"a fill for column {column.name!r} does not fit {column.type}; cast the column to DOUBLE")
    return f"CASE WHEN {value} IS NOT NULL THEN coalesce(try({column.from_double(value)}), {refusal(call, beyond)}) END"


def _level_in_own_type(call: Call, column: Column, level: str) -> str:
    """A reference can have a level that the type cannot hold, such as 'No service' for a BOOLEAN."""
    if column.type == "VARCHAR":
        return level
    beyond = UserError(
        f"a fill for column {column.name!r} does not fit {column.short_type}; cast the column to VARCHAR"
    )
    return (
        f"CASE WHEN {level} IS NOT NULL THEN coalesce(try_cast({level} AS {column.type}), {refusal(call, beyond)}) END"
    )


def _filled(call: Call, column: Column, kind: str, answer: str) -> str:
    own = f"source.{column.sql}"
    if column.type == "DOUBLE" != call.source.column(column.name, "features").type:
        own += "::DOUBLE"  # it was whole numbers
    if column.element:
        member = column.element.nan_as_null("__duckmine_pair[1]")
        members = f"coalesce({member}, {_in_own_type(call, column.element, '__duckmine_pair[2]')})"
        filled = f"list_transform(list_zip({own}, {answer}), lambda __duckmine_pair: {members})::{column.type}"
        return f"CASE WHEN list_count({answer}) > 0 THEN {filled} ELSE {own} END"
    fill = _level_in_own_type(call, column, answer) if kind == "category" else _in_own_type(call, column, answer)
    # Outside a CASE, DuckDB would search all columns' fills for common parts, in quadratic time.
    is_known = f"{own} <> 'nan'" if column.is_float else f"{own} IS NOT NULL"
    return f"CASE WHEN {is_known} THEN {own} ELSE coalesce({fill}, {own}) END"


def _select_filled(call: Call, inputs: FeatureInput, answers: str) -> str:
    """The columns of `source`, filled from the lists in `answers`."""
    result, reference = {column.name: f"source.{column.sql}" for column in call.source.columns}, call["reference"]
    for kind, name in LIST_OF_TYPE.items():
        own = (column for column in call["features"].columns if inputs.type_of(column) == kind)
        for position, column in enumerate(own, 1):
            answer = f"{answers}.{name}[{position}]"
            typed = _with_type_of_result(column, kind, reference)
            if typed.type != '"NULL"':
                result[column.name] = _filled(call, typed, kind, answer)
    return aliased(result)


def _with_type_of_result(column: Column, kind: str, reference: Table | None) -> Column:
    """A bare NULL has no type to keep. Where the reference has fractions, a column is whole only by chance."""
    theirs = reference.column(column.name, "features") if reference else column
    has_fractions = theirs.is_number and not theirs.is_integer and theirs.type != '"NULL"'
    if column.is_integer and has_fractions and kind == "number":
        return Column(column.name, "DOUBLE")
    return theirs if column.type == '"NULL"' else column


def _conformed(call: Call, reference: Table, inputs: FeatureInput, column: Column) -> str:
    """SQL for a column of the reference: numbers on the source's scale, and the others as they are."""
    theirs, kind = reference.column(column.name, "features"), inputs.type_of(column)
    pair = Pair(theirs, column, repr(call.source.name))
    if kind == "number":
        return as_number(call.function, reference, pair)
    is_misread = column.is_text and theirs.is_numeric and not theirs.is_boolean and theirs.type != '"NULL"'
    if is_misread and not call["features"].is_listed(column):
        raise UnwantedText(column.name, str(pair.mismatch()))
    is_listed = call["features"].is_listed(column) or theirs.is_boolean or column.is_boolean
    if feature_type(theirs) != kind and not (is_listed and pair.reading):
        raise pair.mismatch()
    return theirs.sql


def _reference_rows(call: Call, reference: Table, inputs: FeatureInput) -> SideTable:
    columns = {column.name: _conformed(call, reference, inputs, column) for column in inputs.columns}
    sent = {name: sql for own in sent_for(reference_inputs(call)).values() for name, sql in own.items()}
    return matched_by_group(call, reference, columns, sent)


@sql_function(
    example="WITH survey AS (SELECT id, age, visits, if(id % 4 = 0, NULL, income) AS income FROM customers)\n"
    "FROM impute('survey', ['age', 'visits', 'income'], method := 'knn') LIMIT 8"
)
def impute(
    source: Source,
    features: Annotated[FeatureInput, _FEATURES],
    call: Call,
    method: Literal["mean", "median", "knn", "regression"] = "median",
    k: Count = 10,
    predictors: Annotated[list[Column], _Predictors()] | None = None,
    reference: AnyTable | None = None,
) -> str:
    """Gives the source with the missing values in `features` filled. Types are kept, so integers are rounded.

    `method` is 'mean' or 'median' (categories and booleans take the mode), 'knn' or 'regression'. The last two learn
    from the complete rows, and go by `predictors`, which default to the features. 'knn' averages the `k`
    nearest such rows, weighted by exp(-distance), where numbers are z-scores and a different category counts 1.
    `reference` names another table to learn from; where it has fractions, integers become DOUBLE. A column with no
    value at all stays as it is.
    """
    if predictors and method in ("mean", "median"):
        raise UserError(
            f"method {method!r} uses no predictors; pass method := 'knn' or 'regression', or leave them out"
        )
    inputs = inputs_of(call)
    sent = {name: sql for own in sent_for(inputs).values() for name, sql in own.items()}
    tables = {"reference": _reference_rows(call, reference, inputs)} if reference else None
    if call.by or method in ("knn", "regression"):
        return plan_rows(call, row_fills, sent, lambda _: _select_filled(call, inputs, "answers"), tables)
    # With no answers to keep in line with the rows, DuckDB fills them on all its threads.
    fills = typical_fills.sql(call, "__duckmine_input", {name: quote(name) for name in sent}, tables)
    return (
        f"SELECT {_select_filled(call, inputs, STATISTICS)} FROM ({beside_statistics(call, None, sent, fills)}) source"
    )
