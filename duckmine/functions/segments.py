"""Segments of rows where a number is high, or that moved it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from duckmine.declare import (
    Call,
    Columns,
    Count,
    FeatureKind,
    FeatureSet,
    TooFewRows,
    UserError,
    feature_type,
    np,
    summary_function,
    up_to,
)
from duckmine.encode.conditions import BinnedColumn, binned
from duckmine.encode.inputs import ColumnInput, NumberInput

if TYPE_CHECKING:
    from duckmine.kernels.segments.search import Segment

_ONE_VALUE = "a number, boolean, date, time or text"
PlainFeatures = Annotated[FeatureSet, FeatureKind(_ONE_VALUE, lambda c: feature_type(c) in {"number", "category"})]
Measure = Annotated[
    "np.ndarray", ColumnInput(NumberInput, "a boolean or a number", lambda c: c.is_number or c.is_boolean)
]
Flags = Annotated["np.ndarray", ColumnInput(NumberInput, "a boolean", lambda c: c.is_boolean or c.is_integer)]
Size = Annotated[int, up_to(10)]

_DESCRIPTION = {"conditions": "VARCHAR[]", "filter": "VARCHAR"}
_EFFECTS = {
    "size_before": "BIGINT",
    "size_after": "BIGINT",
    **dict.fromkeys(["value_before", "value_after", "contribution", "mix_effect", "rate_effect"], "DOUBLE"),
    "rank": "INTEGER",
    "rest_before": "DOUBLE",
    "rest_after": "DOUBLE",
    "stands_out": "BOOLEAN",
}


def _binned_columns(call: Call, features: FeatureSet) -> list[BinnedColumn]:
    from duckmine.kernels.segments.search import map_over

    def bin_one(index: int) -> BinnedColumn:
        values = np.ascontiguousarray(features.values[:, index])
        return binned(call["features"].columns[index], values, features.levels[index])

    return map_over(len(features), bin_one, range(len(features.names)))


def _described(segments: list[Segment], columns: list[BinnedColumn]) -> Columns:
    """The lower end of a range comes before its upper end."""
    worded = [
        [columns[feature].worded(kind, bin) for feature, kind, bin in sorted(own, key=lambda c: (c.feature, -c.kind))]
        for _, _, own in segments
    ]
    return {
        "conditions": [[text for text, _ in own] for own in worded],
        "filter": [" AND ".join(sql for _, sql in own) for own in worded],
        "rank": np.arange(1, len(segments) + 1),
    }


@summary_function(
    returns={
        **_DESCRIPTION,
        "size": "BIGINT",
        **dict.fromkeys(["mean", "overall", "quality"], "DOUBLE"),
        "rank": "INTEGER",
    },
    example="FROM subgroups('customers', ['age', 'visits', 'region', 'member'], 'churned')",
)
def subgroups(call: Call, features: PlainFeatures, target: Measure, max_size: Size = 2, top: Count = 20) -> Columns:
    """Where `target` is unusually high: up to `max_size` `conditions`, which `filter` gives as SQL.

    Also gives the subgroup's `size` and `mean`, the `overall` mean, its `quality` (the standard errors by which it is
    above the other rows) and its `rank`. Subgroups that chance could give are left out, and so are near copies of
    a better one and those that the better ones explain.
    """
    from duckmine.kernels.segments.contrasts import HIGH_NUMBER
    from duckmine.kernels.segments.findings import findings, search_for

    columns = _binned_columns(call, features)
    search = search_for([each.feature for each in columns], target, np.zeros(len(target), bool), HIGH_NUMBER)
    segments = findings(search, search.candidates(max_size), top)
    unit = np.abs(target).max() or 1.0
    overall, deviation = (target / unit).mean() * unit, (target / unit).std() * unit
    own = [target.compress(search.rows_of(segment.conditions)) for segment in segments]
    sizes, means = np.array(list(map(len, own)), np.int64), np.array([each.mean() for each in own])
    quality = (means - overall) / deviation * np.sqrt(sizes / (1 - sizes / len(target)))
    figures = {"size": sizes, "mean": means, "overall": np.full(len(sizes), overall), "quality": quality}
    return {**_described(segments, columns), **figures}


@summary_function(
    returns={**_DESCRIPTION, **_EFFECTS},
    example="FROM drivers('checkouts', ['device', 'country', 'channel', 'age'], 'bought', 'in_june')",
)
def drivers(
    call: Call,
    features: PlainFeatures,
    value: Measure,
    after: Flags,
    statistic: Literal["mean", "sum"] = "mean",
    max_size: Size = 2,
    top: Count = 20,
) -> Columns:
    """Why the mean or sum of `value` differs between the rows where `after` is false and where it is true.

    Gives the segments that moved unlike the rest, as for `subgroups`, with `size_before`, `size_after`, `value_before`,
    `value_after`, and `rest_before` and `rest_after` for all other rows. A segment's `contribution` to the change is
    its `mix_effect`, from having more or fewer of the rows, plus its `rate_effect`, from the change in its own mean.
    With one feature or `max_size := 1`, every level is listed, whether or not it `stands_out`, and a feature's
    contributions add up to the whole change.
    """
    from duckmine.kernels.segments.contrasts import CHANGED_MEAN, CHANGED_SUM
    from duckmine.kernels.segments.effects import effects, without_the_calendar
    from duckmine.kernels.segments.findings import breakdown, findings, search_for

    is_after = _sides(call["after"].column.name, after)
    columns = _binned_columns(call, features)
    kind = CHANGED_SUM if statistic == "sum" else CHANGED_MEAN
    own = [each.feature for each in columns]
    if len(columns) > 1:
        own = without_the_calendar(own, features.values, features.categorical, is_after)
    search = search_for(own, value, is_after, kind)
    if max_size == 1 or len(columns) == 1:
        segments, standing_out = breakdown(search)
    else:
        segments, standing_out = findings(search, search.candidates(max_size), top), top
    segments = segments[:top]
    figures = effects(search, segments, value)
    stands_out = np.arange(len(segments)) < standing_out
    return {**_described(segments, columns), **figures, "stands_out": stands_out}


def _sides(name: str, after: np.ndarray) -> np.ndarray:
    is_after = after == 1
    if (after[~is_after] != 0).any():
        raise UserError(f"column {name!r} in after holds numbers other than 0 and 1; make a boolean of it")
    for side, count in (("true", is_after.sum()), ("false", (~is_after).sum())):
        if count == 0:
            raise TooFewRows(1, 0, "a change", f"row where {name!r} is {side}")
    return is_after
