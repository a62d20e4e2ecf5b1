"""Segments of rows where a number is high, or that moved it."""

from __future__ import annotations

from typing import Annotated, Literal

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
from duckmine.encode.inputs import ColumnInput, NumberInput
from duckmine.encode.together import LOOKED_FOR, Identifiers, TogetherKind
from duckmine.plan.call import LAST
from duckmine.segments import reports


class _LastInput(ColumnInput):
    position = LAST


_AMOUNT = "a boolean or a number", lambda column: column.is_number or column.is_boolean
_ONE_VALUE = "a number, boolean, date, time or text"
PlainFeatures = Annotated[FeatureSet, FeatureKind(_ONE_VALUE, lambda c: feature_type(c) in {"number", "category"})]
Measure = Annotated["np.ndarray", ColumnInput(NumberInput, *_AMOUNT)]
Denominators = Annotated["np.ndarray", _LastInput(NumberInput, *_AMOUNT)]
Flags = Annotated["np.ndarray", ColumnInput(NumberInput, "a boolean", lambda c: c.is_boolean or c.is_integer)]
Size = Annotated[int, up_to(10)]
Together = Annotated[Identifiers, TogetherKind()]

_DESCRIPTION = {"conditions": "VARCHAR[]", "filter": "VARCHAR"}
_EFFECTS = {
    "size_before": "BIGINT",
    "size_after": "BIGINT",
    **dict.fromkeys(["value_before", "value_after", "contribution", "mix_effect", "rate_effect"], "DOUBLE"),
    "rank": "INTEGER",
    "rest_before": "DOUBLE",
    "rest_after": "DOUBLE",
    "stands_out": "BOOLEAN",
    "overall_before": "DOUBLE",
    "overall_after": "DOUBLE",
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
def subgroups(
    call: Call,
    features: PlainFeatures,
    target: Measure,
    max_size: Size = 2,
    top: Count = 20,
    together: Together = LOOKED_FOR,
) -> Columns:
    """Finds the kinds of row where `target` is unusually high. Each has up to `max_size` `conditions`.

    `filter` gives the conditions as SQL. The result also has the subgroup's `size` and `mean`, the `overall` mean, and
    its `rank`. `quality` is how far its mean is above that of the other rows, in standard errors. Subgroups that chance
    could give are left out, and so are those that a better one nearly repeats or explains.

    The rows of one day or customer count as one observation. It finds such rows itself, or by the columns `together`;
    `together := []` takes rows as independent.
    """
    from duckmine.kernels.segments.contrasts import HIGH_NUMBER
    from duckmine.kernels.segments.findings import findings, search_for

    columns = reports.binned_columns(call, features)
    values = reports.without_rounding(target, call["target"].column)
    search = search_for([each.feature for each in columns], values, np.zeros(len(target), bool), HIGH_NUMBER)
    segments = findings(reports.with_clusters(search, call, features, together), search.candidates(max_size), top)
    unit = np.abs(target).max() or 1.0
    overall, deviation = (target / unit).mean() * unit, (target / unit).std() * unit
    own = [target.compress(search.rows_of(segment.conditions)) for segment in segments]
    sizes, means = np.array(list(map(len, own)), np.int64), np.array([each.mean() for each in own])
    quality = (means - overall) / deviation * np.sqrt(sizes / (1 - sizes / len(target)))
    figures = {"size": sizes, "mean": means, "overall": np.full(len(sizes), overall), "quality": quality}
    return {**reports.described(segments, columns), **figures, "rank": np.arange(1, len(segments) + 1)}


def _refuse_a_sum_of_ratios(call: Call, columns: dict[str, str]) -> dict[str, str]:
    if call["per"] and call["statistic"] == "sum":
        raise UserError("per makes the number a ratio, which statistic := 'sum' is not; leave one of them out")
    return columns


@summary_function(
    returns={**_DESCRIPTION, **_EFFECTS},
    example="FROM drivers('checkouts', ['device', 'country', 'channel', 'age'], 'bought', 'in_june')",
    finish=_refuse_a_sum_of_ratios,
)
def drivers(
    call: Call,
    features: PlainFeatures,
    value: Measure,
    after: Flags,
    statistic: Literal["mean", "sum"] = "mean",
    max_size: Size = 2,
    top: Count = 20,
    together: Together = LOOKED_FOR,
    per: Denominators | None = None,
) -> Columns:
    """Finds the segments that explain why the mean or sum of `value` changed. `after` is true in the later period.

    It lists the segments that moved unlike the rest, with `conditions` as in `subgroups`. Each has its `size_before`,
    `size_after`, `value_before` and `value_after`. `rest_before` and `rest_after` are the value for all other rows, and
    `overall_before` and `overall_after` for all rows. With `per`, the value is the sum of `value` divided by that of
    `per`.

    A segment's `contribution` to the change has two parts. `mix_effect` comes from its having more or fewer of the
    rows, and `rate_effect` from the change in its own mean.

    With one feature or `max_size := 1`, every level is listed, whether or not it `stands_out`, and a feature's
    contributions add up to the whole change. The levels beyond `top` then share one last row.
    """
    from duckmine.kernels.segments.contrasts import CHANGED_MEAN, CHANGED_SUM
    from duckmine.kernels.segments.effects import effects, overall, without_the_calendar
    from duckmine.kernels.segments.findings import breakdown, findings, search_for
    from duckmine.kernels.segments.ratios import ratio_search
    from duckmine.kernels.segments.summed import findings_of_sums

    is_after = _sides(call["after"].column.name, after)
    columns = reports.binned_columns(call, features)
    own = [each.feature for each in columns]
    if len(columns) > 1:
        own = without_the_calendar(own, features.values, features.categorical, is_after)
    is_breakdown = max_size == 1 or len(columns) == 1
    telling = features.values.compress([each.allowed.any() for each in own], axis=1)
    if per is None:
        values = reports.without_rounding(value, call["value"].column)
        search = search_for(own, values, is_after, CHANGED_SUM if statistic == "sum" else CHANGED_MEAN)
        search = reports.with_clusters(search, call, features, together)
        of_sums = findings_of_sums(search, telling, values, 1 if is_breakdown else max_size, top)
    else:
        _check_denominators(call["per"].column.name, per, is_after)
        search, unevenness = ratio_search(own, telling, value, per, is_after)
        search = reports.with_clusters(search, call, features, together, unevenness)
        of_sums = []

    if is_breakdown:
        parts, standing_out = breakdown(search, of_sums)
        figures = effects(search, parts, value, per)
        result = reports.of_a_breakdown(parts, standing_out, figures, columns, top, statistic)
    else:
        found = findings(search, search.candidates(max_size), top)
        segments = reports.with_those_of_sums(search, found, of_sums)[:top]
        marks = {"rank": np.arange(1, len(segments) + 1), "stands_out": np.ones(len(segments), bool)}
        result = {**reports.described(segments, columns), **effects(search, segments, value, per), **marks}
    overall_before, overall_after = overall(search, value, per)[:, None].repeat(len(result["rank"]), axis=1)
    return {**result, "overall_before": overall_before, "overall_after": overall_after}


def _check_denominators(name: str, per: np.ndarray, is_after: np.ndarray) -> None:
    if per.min() < 0:
        raise UserError(f"column {name!r} in per has a negative value; filter those rows out, or sum them with others")
    for side, rows in (("before", ~is_after), ("after", is_after)):
        if not per[rows].any():
            raise TooFewRows(1, 0, "a ratio", f"row {side} the change where {name!r} is above 0")


def _sides(name: str, after: np.ndarray) -> np.ndarray:
    is_after = after == 1
    if (after[~is_after] != 0).any():
        raise UserError(f"column {name!r} in after holds numbers other than 0 and 1; make a boolean of it")
    for side, count in (("true", is_after.sum()), ("false", (~is_after).sum())):
        if count == 0:
            raise TooFewRows(1, 0, "a change", f"row where {name!r} is {side}")
    return is_after
