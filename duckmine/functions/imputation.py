"""Filling gaps in a table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from duckmine.core.answering import in_source_order, piles_of
from duckmine.core.arrow import Columns, lists, to_arrow, to_batch
from duckmine.core.call import Call
from duckmine.core.collecting import whole_step
from duckmine.core.features import FeatureInput, FeatureKind, FeatureSet, feature_type
from duckmine.core.groups import GROUP
from duckmine.core.kinds import ColumnNames, Count, Source, as_names
from duckmine.core.numbers_as_text import refuse_numbers_as_text
from duckmine.core.queries import STATISTICS, beside_statistics, refusal
from duckmine.core.rows import ROW, Rows
from duckmine.core.schema import Column, Table
from duckmine.core.shapes import plan_rows, sql_function
from duckmine.core.sql import aliased, struct
from duckmine.models.imputation import Imputer, learn_imputation
from duckmine.models.method import starts
from duckmine.models.vocabulary import level_counts_of, width_at
from duckmine.runtime.errors import TooFewRows, UserError
from duckmine.runtime.lazy import np, pa
from duckmine.runtime.threads import parallel_map

_LIST_OF_TYPE = {"number": "numbers", "category": "texts", "vector": "vectors"}
_FEATURES = FeatureKind(
    "a number, boolean, date, time, text or a list of numbers",
    lambda column: feature_type(column) in ("number", "category", "vector"),
)


class _Predictors(ColumnNames):
    """They may be features too, so `['*']` keeps them; it stands for all other columns here as well."""

    def check(self, name: str, value: Any, call: Call) -> list[Column]:
        if not as_names(name, value):
            raise UserError("predictors names no column; name some or leave it out")
        return _FEATURES.check(name, value, call).columns

    def named_columns(self, value: Any) -> list[str]:
        return []


def _inputs(call: Call) -> FeatureInput:
    """The features, and then the other predictors. Booleans take a mode, not a mean."""
    columns = list(dict.fromkeys(call["features"].columns + (call["predictors"] or [])))
    return FeatureInput(columns, call["features"].categorical + [column for column in columns if column.is_boolean])


def _places(features: FeatureSet, inputs: FeatureInput) -> dict[Column, slice]:
    places, start = {}, 0
    for column in inputs.columns:
        width = width_at(features.names, start, column.name)
        places[column], start = slice(start, start + width), start + width
    return places


def _learn(
    call: Call, values: np.ndarray, groups: np.ndarray, level_counts: np.ndarray, predictors: np.ndarray, count: int
) -> Imputer:
    """From rows that are sorted by their `groups`, of which there are `count`."""
    offsets = np.append(0, np.bincount(groups, minlength=count).cumsum()) if call.by else None
    learned = learn_imputation(values, level_counts, call["method"], offsets)
    counts = np.broadcast_to(level_counts, (count, len(level_counts)))
    return Imputer([learned], counts, call["method"], call["k"], predictors)


def _with_reference(call: Call, rows: Rows, table: pa.Table) -> pa.Table:
    """The source's `table`, and then the reference's rows."""
    if call["reference"] is None:
        return table
    reference = pa.Table.from_batches([pa.RecordBatch.from_struct_array(rows.context.flatten())])
    if not len(reference) and not call.by:
        raise TooFewRows(1, 0, "reference")
    return pa.concat_tables([table.select(reference.column_names), reference], promote_options="permissive")


def _sent(inputs: FeatureInput) -> dict[Column, dict[str, str]]:
    """For each column, the SQL that is sent for it, by name."""
    return {
        column: {f"c{number}_{i}": sql for i, sql in enumerate(replace(inputs, columns=[column]).select())}
        for number, column in enumerate(inputs.columns)
    }


def _read(table: pa.Table, inputs: FeatureInput, sent: dict[Column, dict[str, str]]) -> FeatureSet:
    features = inputs.read([table[name] for column in inputs.columns for name in sent[column]])
    refuse_numbers_as_text(features, set(inputs.columns) - set(inputs.categorical))
    return features


_FILLS = {"numbers": "DOUBLE[]", "texts": "VARCHAR[]", "vectors": "DOUBLE[][]"}


@whole_step(returns=_FILLS)
def _typical_values(call: Call, rows: Rows) -> Columns:
    """One row, whose fills serve all rows. Each column is read alone, which needs no matrix of all."""
    inputs, table = _inputs(call), _with_reference(call, rows, rows.table())
    sent, first_teaching = _sent(inputs), 0 if call["reference"] is None else rows.count

    def typical(column: Column) -> pa.Array:
        own = _read(table, replace(inputs, columns=[column]), sent)
        fill = learn_imputation(own.values[first_teaching:], level_counts_of(own), call["method"])["fill"]
        return _members(inputs.type_of(column), fill, own, [slice(0, len(own.names))])

    answers: dict[str, list] = {name: [[]] for name in _FILLS}
    for column, fill in zip(inputs.columns, parallel_map(typical, inputs.columns), strict=True):
        answers[_LIST_OF_TYPE[inputs.type_of(column) or ""]][0] += fill.to_pylist()
    return answers


@whole_step(returns={ROW: "BIGINT", **_FILLS})
def _impute(call: Call, rows: Rows) -> Columns | Iterator[Columns]:
    def fill_pile(pile: Rows) -> pa.Table:
        pile.context = rows.context
        return pa.table(to_batch(_fills(call, pile), _impute.returns))

    if rows.fits:
        return _fills(call, rows)
    return in_source_order((fill_pile(pile) for pile, _ in piles_of(call, rows)), rows.count, _FILLS)


def _fills(call: Call, rows: Rows) -> Columns:
    """A row with a gap gets a list of all its features of each type; the other rows get empty lists."""
    inputs, table = _inputs(call), rows.table()
    rows.close()
    numbers, table = table[ROW].to_numpy(), _with_reference(call, rows, table)
    groups = table[GROUP].to_numpy().astype(np.int64) if call.by else np.zeros(len(table), np.int64)
    features = _read(table, inputs, _sent(inputs))
    del table
    places = _places(features, inputs)
    wanted, predictors = np.zeros((2, len(features.names)), bool)
    for marks, columns in ((wanted, call["features"].columns), (predictors, call["predictors"] or inputs.columns)):
        for column in columns:
            marks[places[column]] = True
    teaching: Any = slice(0 if call["reference"] is None else len(numbers), None)
    if call.by:
        teaching = teaching.start + np.argsort(groups[teaching].astype(np.min_scalar_type(groups.max())), kind="stable")
    order = np.argsort(numbers, kind="stable")
    has_gap = ~features.complete[order]
    changed = order[has_gap]
    given = features.values.take(changed, axis=0)
    filled, gappy = given.copy(), np.isnan(given).any(axis=0)
    # A feature that is no predictor is filled on its own, so that its gaps cost the others no donors.
    for run in (wanted & predictors, *np.eye(len(wanted), dtype=bool)[wanted & ~predictors]):
        if (run & gappy).any():
            used: Any = slice(None) if (run | predictors).all() else run | predictors
            values, counts = np.ascontiguousarray(features[teaching].values[:, used]), level_counts_of(features)[used]
            imputer = _learn(call, values, groups[teaching], counts, predictors[used], groups.max() + 1)
            filled[:, used] = np.where(run[used], imputer.filled(given[:, used], groups[changed]), filled[:, used])
    answers, lists_before = {ROW: numbers[order]}, np.append(0, has_gap.cumsum())
    for kind, name in _LIST_OF_TYPE.items():
        own = [places[column] for column in call["features"].columns if inputs.type_of(column) == kind]
        answers[name] = lists(lists_before * len(own), _members(kind, filled, features, own))
    return answers


def _members(kind: str | None, filled: np.ndarray, features: FeatureSet, places: list[slice]) -> pa.Array:
    """The features at `places`, which are of one kind, row after row."""
    columns = [index for place in places for index in range(place.start, place.stop)]
    values = filled.take(columns, axis=1)
    if kind == "category":
        levels = [features.levels[index] for index in columns]
        codes = to_arrow((values + starts(levels)[:-1]).ravel(), pa.float64()).cast(pa.int64())
        return pa.concat_arrays([pa.array([], pa.large_string()), *levels]).take(codes)
    numbers = to_arrow(values.ravel(), pa.float64())
    if kind == "number":
        return numbers
    widths = np.tile(np.array([place.stop - place.start for place in places], int), len(filled))
    return lists(np.append(0, widths.cumsum()), numbers)


def _from_double(column: Column, value: str) -> str:
    """The reverse of `Column.as_double`."""
    microseconds = f"round({value} * 1e6)::BIGINT"
    if column.type == "DATE":
        return f"DATE '1970-01-01' + round({value})::INTEGER"
    if column.type.startswith("TIMESTAMP"):
        value = f"to_timestamp({value})" if column.type.endswith("ZONE") else f"make_timestamp({microseconds})"
    elif column.is_temporal:
        origin = "" if column.type == "INTERVAL" else "TIME '00:00' + "
        value = f"{origin}to_microseconds({microseconds})"
    elif column.is_integer or column.is_boolean:
        value = f"round({value})"
    return f"({value})::{column.type}"


def _in_own_type(call: Call, column: Column, value: str) -> str:
    """A regression can give what the type cannot hold, such as a negative UINTEGER."""
    if column.type == "DOUBLE":
        return value
    beyond = UserError(f"a fill for column {column.name!r} does not fit {column.type}; cast the column to DOUBLE")
    return (
        f"CASE WHEN {value} IS NOT NULL THEN coalesce(try({_from_double(column, value)}), {refusal(call, beyond)}) END"
    )


def _filled(call: Call, column: Column, kind: str, answer: str) -> str:
    own = f"source.{column.sql}"
    if column.element:
        member = column.element.nan_as_null(f"{own}[__duckmine_at]")
        members = f"coalesce({member}, {_in_own_type(call, column.element, '__duckmine_fill')})"
        filled = f"list_transform({answer}, lambda __duckmine_fill, __duckmine_at: {members})::{column.type}"
        return f"CASE WHEN list_count({answer}) > 0 THEN {filled} ELSE {own} END"
    fill = f"{answer}::{column.type}" if kind == "category" else _in_own_type(call, column, answer)
    return f"coalesce({column.nan_as_null(own)}, {fill}, {own})"


def _select_filled(call: Call, inputs: FeatureInput, answers: str) -> str:
    """The columns of `source`, filled from the lists in `answers`."""
    result, reference = {column.name: f"source.{column.sql}" for column in call.source.columns}, call["reference"]
    for kind, name in _LIST_OF_TYPE.items():
        own = (column for column in call["features"].columns if inputs.type_of(column) == kind)
        for position, column in enumerate(own, 1):
            answer = f"{answers}.{name}[{position}]"
            if column.type != '"NULL"':
                result[column.name] = _filled(call, column, kind, answer)
            elif reference is not None:  # a bare NULL has no type to keep
                result[column.name] = _filled(call, reference.column(column.name, "features"), kind, answer)
    return aliased(result)


def _reference_rows(call: Call, reference: Table, inputs: FeatureInput, sent: dict[str, str]) -> str:
    """A query for one list of all the reference's rows, with columns as the source's."""
    casts = {}
    for column in dict.fromkeys([*inputs.columns, *call.by]):
        theirs = reference.counterpart(column, "by") if column in call.by else reference.column(column.name, "features")
        if column in inputs.columns and feature_type(theirs) != feature_type(column):
            raise UserError(
                f"column {column.name!r} is {column.type[:60]}, but {theirs.type[:60]} in reference; cast one"
            )
        as_it_is = column in call.by or (inputs.type_of(column) != "category" and not column.is_temporal)
        casts[column.name] = theirs.sql if as_it_is else f"try_cast({theirs.sql} AS {column.type})"
    relation = f"(SELECT {aliased(casts)} FROM {reference.sql})"
    if call.by:
        joined = f"{relation} reference JOIN __duckmine_groups keys ON {call.same_group('reference', 'keys')}"
        relation, sent = f"(SELECT reference.*, {GROUP} FROM {joined})", sent | {GROUP: GROUP}
    return f"SELECT list({struct(sent)}) FROM {relation}"


@sql_function(
    example="WITH gappy AS (SELECT id, age, visits, if(id % 4 = 0, NULL, income) AS income FROM customers)\n"
    "FROM impute('gappy', ['age', 'visits', 'income'], method := 'knn') LIMIT 8"
)
def impute(
    source: Source,
    features: Annotated[FeatureInput, _FEATURES],
    call: Call,
    method: Literal["mean", "median", "knn", "regression"] = "median",
    k: Count = 10,
    predictors: Annotated[list[Column], _Predictors()] | None = None,
    reference: Source | None = None,
) -> str:
    """The source, with the gaps in `features` filled and all types kept; integers are rounded.

    `method` is 'mean' or 'median' (categories and booleans take the mode), 'knn' or 'regression'. The last two learn
    from the rows that have no gap, and go by `predictors`, which default to the features. 'knn' averages the `k`
    nearest such rows, weighted by exp(-distance), where numbers are z-scores and a different category counts 1.
    `reference` names another table to learn from. A column with no value at all stays as it is.
    """
    if predictors and method in ("mean", "median"):
        raise UserError(
            f"method {method!r} uses no predictors; pass method := 'knn' or 'regression', or leave them out"
        )
    inputs = _inputs(call)
    sent = {name: sql for own in _sent(inputs).values() for name, sql in own.items()}
    context = "NULL" if reference is None else _reference_rows(call, reference, inputs, sent)
    if call.by or method in ("knn", "regression"):
        return plan_rows(call, _impute, sent, lambda _: _select_filled(call, inputs, "answers"), context)
    # With no answers to keep in line with the rows, DuckDB fills them on all its threads.
    fills = _typical_values.sql(call, "__duckmine_input", {name: name for name in sent}, context)
    return (
        f"SELECT {_select_filled(call, inputs, STATISTICS)} FROM ({beside_statistics(call, None, sent, fills)}) source"
    )
