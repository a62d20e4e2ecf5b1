"""Did it work, and when did it change: experiments, lasting changes in a series, and the impact of an event."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare import (
    AnyColumn,
    Call,
    Columns,
    FeatureSet,
    Groups,
    Like,
    Source,
    np,
    sql_function,
    summary_function,
)
from duckmine.encode.together import LOOKED_FOR
from duckmine.experiments.arguments import Control, Covariates, Denominators, Metrics, Shares, Units
from duckmine.experiments.events import EFFECTS, Start, impacts
from duckmine.experiments.rereading import rereadable
from duckmine.experiments.sums import summing_query
from duckmine.experiments.verdicts import FIGURES, SENT, verdicts
from duckmine.plan.queries import behind_groups
from duckmine.time_series.regular import regular_series
from duckmine.time_series.series_inputs import (
    Absent,
    Holidays,
    KnownFeatures,
    Level,
    Periods,
    SeriesTimes,
    SeriesValues,
)

_FEWEST_FOR_A_CHANGE = 10
_CHANGE: dict[str, Any] = {"time": Like("time"), "kind": "VARCHAR"}
_CHANGE |= dict.fromkeys(["before", "after", "score"], "DOUBLE")
_IMPACT: dict[str, Any] = {"time": Like("time"), **dict.fromkeys(EFFECTS, "DOUBLE")}

Controls = Annotated[FeatureSet, KnownFeatures()]


@sql_function(example="FROM ab_test('visits', ['bought', 'revenue'], 'page')")
def ab_test(
    call: Call,
    source: Source,
    metrics: Metrics,
    variant: AnyColumn,
    control: Control | None = None,
    before: Covariates | None = None,
    per: Denominators | None = None,
    shares: Shares | None = None,
    level: Level = 0.95,
    together: Units = LOOKED_FOR,
) -> str:
    """Compares each `variant` with the `control` in each `metric`, by Welch's test.

    Gives `n`, `control_n`, `mean`, `control_mean`, their `difference` from `lower` to `upper`, the relative `lift` from
    `lift_lower` to `lift_upper`, and the `p_value`. `significant` allows for all the rows of the result. `detectable`
    is the least lift that a test of this size finds four times in five. `split_p` tests the variants' sizes against
    `shares`; below 0.001 the split is broken, and `significant` is NULL. The rows of one person count as one
    observation, and `together` is the column that told them apart.
    """
    ctes, relation = rereadable(source)
    query = summing_query(call, relation, verdicts.sql(call, "arms", SENT))
    return f"WITH {ctes} FROM ({behind_groups(call, query, ['metric', 'variant', *FIGURES], 'place arm')})"


@summary_function(
    returns=_CHANGE,
    example="WITH days AS (SELECT day, avg(bought::INTEGER) AS rate FROM visits GROUP BY day)\n"
    "FROM change_points('days', 'rate', 'day')",
)
def change_points(
    value: SeriesValues,
    time: SeriesTimes,
    groups: Groups,
    period: Periods | None = None,
    holidays: Holidays | None = None,
    absent: Absent | None = None,
) -> Columns:
    """Finds each lasting change in a series, and gives the `time` of its first step.

    If its `kind` is 'level', `before` and `after` are the series' level on each side, apart from its seasons. If it
    is 'trend', they are the rise per step. `score` is its size in standard errors. Seasons, steady growth and spikes
    are no changes. Steps, `period`, `holidays` and `absent` are as for `forecast`.
    """
    from duckmine.kernels.experiments.changes import changes_in

    found = regular_series(
        value, time, groups, fewest=_FEWEST_FOR_A_CHANGE, period=period, holidays=holidays, absent=absent
    )
    if found is None:
        return dict.fromkeys(_CHANGE, ()) | {"group": np.zeros(0, int)}
    changes = changes_in(found.panel)
    series = found.panel.grid.starts.searchsorted(changes.places, "right") - 1
    return {
        "time": found.times_at(changes.places) if len(series) else (),
        "kind": np.where(changes.is_trend, "trend", "level"),
        "before": changes.before,
        "after": changes.after,
        "score": changes.scores,
        "group": found.groups[series],
    }


@summary_function(
    returns=_IMPACT,
    example="WITH days AS (SELECT day, count_if(bought) AS orders FROM visits WHERE country = 'Spain' GROUP BY day)\n"
    "FROM impact('days', 'orders', 'day', DATE '2026-05-04')",
)
def impact(
    value: SeriesValues,
    time: SeriesTimes,
    start: Start,
    groups: Groups,
    features: Controls | None = None,
    level: Level = 0.9,
    period: Periods | None = None,
    holidays: Holidays | None = None,
    absent: Absent | None = None,
) -> Columns:
    """Estimates what an event did to a series, for each step from its `start`.

    Gives the `time` and the `actual` value. `expected` is the value had nothing happened, between `lower` and `upper`,
    and `effect` is the difference. `total_effect` is the running sum of the effects, between `total_lower` and
    `total_upper`. `features` are series that the event did not touch. Steps, `period`, `holidays` and `absent` are as
    for `forecast`.
    """
    found = regular_series(value, time, groups, period=period, features=features, holidays=holidays, absent=absent)
    pieces = impacts(found, time, groups, start, level) if found else []
    if not pieces:
        return dict.fromkeys(_IMPACT, ()) | {"group": np.zeros(0, int)}
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
