"""Forecasts, and values that are odd for their time."""

from __future__ import annotations

from typing import Annotated, Any

from duckmine.declare import (
    Call,
    Columns,
    Groups,
    Kind,
    Like,
    Number,
    Numbers,
    UserError,
    np,
    require_memory,
    row_function,
    summary_function,
    up_to,
)
from duckmine.encode.times import Times
from duckmine.plan.queries import refusal
from duckmine.time_series.blocks import Block, each_block, usable_timeline

_FEWEST_TO_FORECAST = 2
_FEWEST_TO_SCORE = 5
_MOST_PERIODS = 5


class _Periods(Kind):
    def check(self, name: str, value: Any, call: Call) -> list[float]:
        one = Number("a number of steps (1 for no season), or a list of them", lambda steps: 1 <= steps <= 1e9)
        periods = {one.check(name, each, call) for each in (value if isinstance(value, list) else [value])}
        if len(periods) > _MOST_PERIODS:
            raise UserError(f"{name} lists {len(periods)} periods; give up to {_MOST_PERIODS}")
        return sorted(periods)


Periods = Annotated[list[float], _Periods()]
Horizon = Annotated[int, up_to(1_000_000)]
Level = Annotated[float, Number("a share between 0 and 1, such as 0.9", lambda share: 0 < share < 1)]


def _within_its_type(call: Call, columns: dict[str, str]) -> dict[str, str]:
    column = call["time"].column
    problem = UserError(f"column {column.name!r} is {column.type}, which cannot hold the times to come; cast it")
    return columns | {"time": f"coalesce({columns['time']}, {refusal(call, problem)})"}


@summary_function(
    returns={"time": Like("time"), "forecast": "DOUBLE", "lower": "DOUBLE", "upper": "DOUBLE"},
    example="FROM forecast('traffic', 'visits', 'day', horizon := 7, by := 'store')",
    finish=_within_its_type,
)
def forecast(
    value: Numbers, time: Times, horizon: Horizon, groups: Groups, period: Periods | None = None, level: Level = 0.9
) -> Columns:
    """The next `horizon` steps of a series: `time`, `forecast`, and an interval from `lower` to `upper`.

    The interval holds the share `level` of the values to come. The step is found from `time`, and so are the seasons,
    unless `period` gives their lengths in steps. A missing step is a missing value. Steps of the week that never have
    a value, such as weekends, are skipped. A series that is never negative gets no negative forecast.
    """
    from duckmine.kernels.time_series.forecasts import forecasts

    series, timeline = usable_timeline(value, time, groups, _FEWEST_TO_FORECAST)
    if timeline is None:
        return dict.fromkeys(["time", "forecast", "lower", "upper"], ()) | {"group": series}
    require_memory(100 * horizon * len(series), f"a result of {horizon * len(series):,} rows", "lower horizon")
    times, wanted = timeline.future(horizon)

    def forecast_block(block: Block) -> np.ndarray:
        bands = forecasts(block.values, block.grid, block.periods, level)
        return bands[:, (block.grid.starts[:-1, None] + wanted[block.series]).ravel()]

    middle, lower, upper = np.hstack(each_block(forecast_block, timeline, value, period, wanted.max(axis=1) + 1))
    return {"time": times.ravel(), "forecast": middle, "lower": lower, "upper": upper, "group": series.repeat(horizon)}


@row_function(
    adds={"expected": "DOUBLE", "seasonal_score": "DOUBLE", "is_outlier": "BOOLEAN"},
    example="FROM seasonal_score('traffic', 'visits', 'day', by := 'store') ORDER BY seasonal_score DESC LIMIT 5",
)
def seasonal_score(value: Numbers, time: Times, groups: Groups, period: Periods | None = None) -> Columns:
    """Adds what `value` was `expected` to be by its trend and seasons, its `seasonal_score`, and `is_outlier`.

    The score is the distance from `expected` in robust standard deviations, and an outlier's is over 3.5. Steps and
    periods are as for `forecast`.
    """
    from duckmine.kernels.time_series.analysis import seasonal_scores
    from duckmine.kernels.time_series.noise import OUTLIER_SCORE

    expected, scores = np.full((2, len(value)), np.nan)

    def score_block(block: Block) -> None:
        middles, deviations = (each[block.places] for each in seasonal_scores(block.values, block.grid, block.periods))
        expected[block.rows] = middles
        scores[block.rows] = np.abs(value[block.rows] - middles) / deviations

    if timeline := usable_timeline(value, time, groups, _FEWEST_TO_SCORE)[1]:
        each_block(score_block, timeline, value, period, timeline.lengths)
    is_outlier = np.ma.array(scores > OUTLIER_SCORE, mask=np.isnan(scores))
    return {"expected": expected, "seasonal_score": scores, "is_outlier": is_outlier}
