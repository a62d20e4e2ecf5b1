"""Forecasts, their backtests, and values that are odd for their time."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare import Call, Columns, Groups, Like, UserError, np, row_function, summary_function, up_to
from duckmine.plan.queries import refusal
from duckmine.time_series.forecasting import Forecasting
from duckmine.time_series.regular import regular_series
from duckmine.time_series.results import BANDS, KEY_TYPES, in_order, with_keys
from duckmine.time_series.series_inputs import (
    Absent,
    Features,
    Holidays,
    Keys,
    Level,
    Periods,
    SeriesTimes,
    SeriesValues,
    Totals,
)

_FEWEST_TO_SCORE = 5
_BANDS = dict.fromkeys(BANDS, "DOUBLE")
_FORECAST: dict[str, Any] = {"time": Like("time"), **_BANDS, **KEY_TYPES}
_BACKTEST: dict[str, Any] = {"cutoff": Like("time"), "time": Like("time"), "actual": "DOUBLE", **_BANDS}
_BACKTEST |= {"naive": "DOUBLE", **KEY_TYPES}

Horizon = Annotated[int, up_to(1_000_000)]
Windows = Annotated[int, up_to(1000)]


def _finish(call: Call, columns: dict[str, str]) -> dict[str, str]:
    column = call["time"].column
    problem = UserError(f"column {column.name!r} is {column.type}, which cannot hold the times to come; cast it")
    return with_keys(call, columns | {"time": f"coalesce({columns['time']}, {refusal(call, problem)})"})


@summary_function(
    returns=_FORECAST,
    example="FROM forecast('traffic', 'visits', 'day', horizon := 7, series := 'store', holidays := 'US')",
    finish=_finish,
)
def forecast(
    value: SeriesValues,
    time: SeriesTimes,
    horizon: Horizon,
    groups: Groups,
    seed: int,
    period: Periods | None = None,
    level: Level = 0.9,
    features: Features | None = None,
    holidays: Holidays | None = None,
    series: Keys | None = None,
    totals: Totals = False,
    absent: Absent | None = None,
) -> Columns:
    """Forecasts the next `horizon` steps of a series, as `time`, `forecast` (the mean to expect), `lower` and `upper`.

    The interval holds the share `level` of the values to come. The step is found from `time`, and so are the seasons,
    unless `period` gives their lengths in steps. Steps of the week that have no values, such as weekends, are skipped.
    `absent` says whether any other step with no row is `'zero'` or `'unknown'`. A series that is never negative gets no
    negative forecast.

    `features` are known ahead, as prices and promotions are: rows with no value give them for the steps to come, and a
    step with no such row gets no forecast. `holidays` is a country or region, such as `'US'` or `'DE-BY'`. The columns
    `series` tell related series apart, which start from the same time and learn from each other. `totals` adds the
    rows of a `ROLLUP` over them, with the number of columns that are summed away as `total`.
    """
    options = {"period": period, "features": features, "holidays": holidays, "absent": absent, "series": series}
    forecasting = Forecasting(time, groups, horizon, level, seed, totals, options)
    return in_order(forecasting.ahead(value), series, _FORECAST)


@summary_function(
    returns=_BACKTEST,
    example="SELECT store, avg(abs(forecast - actual)) AS error, avg(abs(naive - actual)) AS naive_error\n"
    "FROM backtest('traffic', 'visits', 'day', horizon := 14, by := 'store') GROUP BY ALL ORDER BY ALL",
    finish=_finish,
)
def backtest(
    value: SeriesValues,
    time: SeriesTimes,
    horizon: Horizon,
    groups: Groups,
    seed: int,
    windows: Windows = 3,
    period: Periods | None = None,
    level: Level = 0.9,
    features: Features | None = None,
    holidays: Holidays | None = None,
    series: Keys | None = None,
    totals: Totals = False,
    absent: Absent | None = None,
) -> Columns:
    """Forecasts each of the last `windows` stretches of `horizon` steps from the values up to its `cutoff`.

    Gives `time`, the `actual` value, `forecast`, `lower`, `upper`, and `naive`, which is the last cycle repeated. Each
    window is what `forecast` would have given then, and the other arguments are as there.
    """
    options = {"period": period, "features": features, "holidays": holidays, "absent": absent, "series": series}
    forecasting = Forecasting(time, groups, horizon, level, seed, totals, options)
    return in_order(forecasting.windows(value, windows), series, _BACKTEST)


@row_function(
    adds={"expected": "DOUBLE", "seasonal_score": "DOUBLE", "is_outlier": "BOOLEAN"},
    example="FROM seasonal_score('traffic', 'visits', 'day', by := 'store') ORDER BY seasonal_score DESC LIMIT 5",
)
def seasonal_score(
    value: SeriesValues,
    time: SeriesTimes,
    groups: Groups,
    period: Periods | None = None,
    features: Features | None = None,
    holidays: Holidays | None = None,
    absent: Absent | None = None,
) -> Columns:
    """Finds values that are odd for their time. Adds `expected`, `seasonal_score` and `is_outlier`.

    `expected` is what the trend and seasons give. The score says how unusual the value was, as a z-score, and an
    outlier's is over 3.5. `period`, `features`, `holidays` and `absent` are as for `forecast`.
    """
    from duckmine.kernels.time_series.noise import OUTLIER_SCORE
    from duckmine.kernels.time_series.scores.oddness import score_panel

    expected = scores = np.full(len(value), np.nan)
    options: dict[str, Any] = {"period": period, "features": features, "holidays": holidays, "absent": absent}
    if found := regular_series(value, time, groups, fewest=_FEWEST_TO_SCORE, **options):
        expected, scores = (found.by_row(each, len(value)) for each in score_panel(found.panel))
    is_outlier = np.ma.array(scores > OUTLIER_SCORE, mask=np.isnan(scores))
    return {"expected": expected, "seasonal_score": scores, "is_outlier": is_outlier}
