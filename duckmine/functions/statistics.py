"""Describing and rescaling numeric columns."""

from typing import Annotated

from duckmine.declare import (
    AnyTable,
    Call,
    Column,
    FeatureKind,
    FeatureSet,
    NumberColumn,
    Source,
    Table,
    UserError,
    feature_type,
    sql_function,
)
from duckmine.plan.kinds import FeatureNames
from duckmine.plan.matching import Pair, as_number
from duckmine.plan.queries import STATISTICS, beside_statistics, finite, group_of_input, refusal, summary
from duckmine.plan.sql import aliased, literal, template
from duckmine.runtime.errors import infinite, sentence

_NUMBERS = "a number, boolean, date, time or list of numbers", lambda c: feature_type(c) in {"number", "vector"}
NumberFeatures = Annotated[FeatureSet, FeatureKind(*_NUMBERS)]
NumberColumns = Annotated[list[Column], FeatureNames(*_NUMBERS)]

# DuckDB plans the statistics of many columns in quadratic time, so more than this go as the positions of one list.
_MOST_COLUMNS_APART = 48
_SCORES = "__duckmine_scores"


def _finite_each(call: Call, column: Column) -> str:
    """`finite`, which for a list applies to each entry."""
    if not column.element:
        return finite(call, column)
    return f"list_transform({column.sql}::DOUBLE[], lambda {column.sql}: {finite(call, Column(column.name, 'DOUBLE'))})"


def _pair_in(call: Call, reference: Table, column: Column) -> Pair:
    return Pair(reference.column(column.name, "features"), column, repr(call.source.name))


def _number_in(call: Call, reference: Table | None, column: Column) -> str:
    """SQL for the numbers to learn from, on the scale of the source's column."""
    return as_number(call.function, reference, _pair_in(call, reference, column)) if reference else column.as_double()


def _learned_from(call: Call, reference: Table | None, column: Column) -> str:
    """Gives SQL for the finite numbers, or lists of them, that a column's statistics are learned from."""
    if reference is None:
        return _finite_each(call, column)
    if not column.element:
        return finite(call, Column(column.name, "DOUBLE"), _number_in(call, reference, column))
    pair = _pair_in(call, reference, column)
    if feature_type(pair.new) != "vector":
        raise pair.mismatch()
    return _finite_each(call, pair.new)


def _z_statistics(relation: str, names: list[str], grp: str) -> str:
    """A query for what `_z_score` needs to know of the columns `names`, for each `grp`. A constant has the scale 0."""
    frames, offsets, moments = {}, {}, {}
    for x in names:
        half_range = f"max({x}) / 2 - min({x}) / 2"
        varies = f"{half_range} > least(0.5e-12 * abs(min({x})), 0.125)"  # by more than rounding
        frames[f"{x}_scale"] = f"if({varies}, pow(2, -floor(log2({half_range} + 1e-300))), 0)"
        mean = f"avg({x} * pow(2, -40)) * pow(2, 40)"  # a power of two keeps the sum finite, and rounds nothing
        frames[f"{x}_shift"] = f"least(greatest({mean}, min({x})), max({x})) * {x}_scale"
        offsets[x] = f"{x}_shift - {x} * {x}_scale"
        moments[f"{x}_excess"] = f"avg({x})"
        variance = f"(sum({x} * {x}) - count({x}) * {x}_excess * {x}_excess) / greatest(count({x}) - 1, 1)"
        moments[f"{x}_deviation"] = f"coalesce(nullif(sqrt({variance}), 0), 1)"
    pieces = {"frames": aliased(frames), "offsets": aliased(offsets), "moments": aliased(moments)}
    return template("z_score_statistics", input=relation, grp=grp, **pieces)


def _z_score(value: str, of: str) -> str:
    return f"({value} * {of}_scale - {of}_shift + {of}_excess) / {of}_deviation"


def _scores_of_list(values: str, positions: str) -> str:
    score = _z_score("__duckmine_x", f"{positions}[__duckmine_at].x")
    return f"list_transform({values}, lambda __duckmine_x, __duckmine_at: {score})"


def _z_scores_by_position(call: Call, column: Column, positions: str) -> str:
    uneven = refusal(call, UserError(f"column {column.name!r} has lists of different lengths; give them one length"))
    scores, brackets = _scores_of_list(_finite_each(call, column), positions), column.type[column.type.rindex("[") :]
    return f"CASE WHEN len({column.sql}) <> len({positions}) THEN {uneven} ELSE {scores} END::DOUBLE{brackets}"


def _as_one_list(call: Call, columns: list[Column], values: list[str]) -> str:
    """`finite` of all the `values`, which are those columns'."""
    names = literal([sentence(call.function, infinite(column.name)) for column in columns])
    entry = f"if(isinf(__duckmine_x), error({names}[__duckmine_at]), nullif(__duckmine_x, 'nan'))"
    return f"list_transform([{', '.join(values)}], lambda __duckmine_x, __duckmine_at: {entry})"


@sql_function(example="FROM standardize('customers', ['age', 'income']) LIMIT 5")
def standardize(call: Call, source: Source, features: NumberColumns, reference: AnyTable | None = None) -> str:
    """Gives the source with `features` as z-scores, by the standard deviation with n - 1. A constant becomes 0.

    Each position of a list is standardised by itself. `reference` names another table to take the means and
    deviations from, such as the training rows.
    """
    plain = [column for column in features if not column.element]
    packed = plain if len(plain) > _MOST_COLUMNS_APART else []
    inputs, scores, lists, added = {}, {}, [], {}
    for number, column in enumerate(column for column in features if column.element or not packed):
        x = f"x{number}"
        inputs[x] = _learned_from(call, reference, column)
        if column.element:
            lists.append(x)
            scores[column.name] = _z_scores_by_position(call, column, f"{STATISTICS}.{x}")
        else:
            scores[column.name] = _z_score(finite(call, column), f"{STATISTICS}.{x}")
    if packed:
        lists.append("packed")
        inputs["packed"] = _as_one_list(call, packed, [_number_in(call, reference, column) for column in packed])
        own = _as_one_list(call, packed, [column.as_double() for column in packed])
        added[_SCORES] = _scores_of_list(own, f"{STATISTICS}.packed")
        scores |= {column.name: f"{_SCORES}[{place}]" for place, column in enumerate(packed, 1)}
    of_entries = _z_statistics("entries", ["x"], "input.grp")
    positions = {x: f"({template('z_score_positions', list=x, statistics=of_entries)})" for x in lists}
    columns = _z_statistics("__duckmine_input", [x for x in inputs if x not in lists], group_of_input(call))
    rows = beside_statistics(call, reference, inputs, f"SELECT *, {aliased(positions)} FROM ({columns}) columns")
    result = {column.name: column.sql for column in source.columns} | scores  # a long REPLACE binds in quadratic time
    return f"SELECT {aliased(result)} FROM (SELECT *, {aliased(added)} FROM ({rows}))"


@sql_function(example="FROM box_stats('orders', 'unit_price', by := 'product')")
def box_stats(call: Call, source: Source, feature: NumberColumn) -> str:
    """Gives a box plot's `n`, `min`, `lower_whisker`, `q1`, `median`, `q3`, `upper_whisker`, `max` and `outliers`.

    `q1` and `q3` are the quartiles, taken as Tukey's hinges, as in R. A whisker ends at the last value within 1.5 times
    `q3 - q1` of the box, and `outliers` counts the values beyond.
    """
    columns = ["n", "min", "lower_whisker", "q1", "median", "q3", "upper_whisker", "max", "outliers"]
    query = template("box_stats", hinges=template("hinges"), grp=group_of_input(call))
    return summary(call, {"x": finite(call, feature)}, query, columns)


@sql_function(
    example="FROM boxplot_score('orders', 'unit_price', by := 'product') ORDER BY boxplot_score DESC LIMIT 5", rows=True
)
def boxplot_score(call: Call, source: Source, feature: NumberColumn, reference: AnyTable | None = None) -> str:
    """Adds `boxplot_score`, how far a value is from the median, and `is_outlier`, as a box plot would mark it.

    The distance is divided by the height of the box, `q3 - q1`. Where that is 0, the size of the median is used, or 1
    if that is 0 too. `reference` names another table to take the median and the box from; a group that it lacks gets
    NULL.
    """
    value, box = finite(call, feature), STATISTICS
    hinge_spread = f"CASE WHEN {box}.q3 - {box}.q1 > {box}.rounding THEN {box}.q3 - {box}.q1 END"
    spread = f"coalesce({hinge_spread}, nullif(abs({box}.median), 0), 1)"
    distance = f"abs({value} - {box}.median)"
    overflow = refusal(call, UserError(f"the values of column {feature.name!r} are too far apart; rescale them"))
    added = {
        "boxplot_score": f"if(isinf(greatest({distance}, {spread})), {overflow}, {distance} / {spread})",
        "is_outlier": f"{value} < {box}.lower_fence OR {value} > {box}.upper_fence",
    }
    rows = beside_statistics(call, reference, {"x": _learned_from(call, reference, feature)}, template("hinges"))
    return f"SELECT * EXCLUDE ({STATISTICS}), {aliased(call.added(added))} FROM ({rows})"
