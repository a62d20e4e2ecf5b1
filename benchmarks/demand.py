"""`python -m benchmarks.demand` scores backtests on tasks with prices, promotions, holidays and related series.

They lie in ../shared/data/demand: for each row of tasks.csv, a Parquet file of `series`, `time`, `value` and features.
"""

import csv
from pathlib import Path

import numpy as np

import duckmine

FOLDER = Path(__file__).parents[2] / "shared" / "data" / "demand"
# For mlforecast, by the step in hours: its lags, and the parts of the date that it gets.
_INPUTS = {
    1: ([1, 2, 3, 24, 48, 168], ["hour", "dayofweek"]),
    24: ([1, 2, 3, 7, 14, 28], ["dayofweek", "dayofyear"]),
    168: ([1, 2, 3, 4, 8], ["month"]),
    744: ([1, 2, 3, 6, 12], ["month"]),
}


def tasks():
    """There are none where the folder is absent."""
    listing = FOLDER / "tasks.csv"
    return list(csv.DictReader(listing.read_text("utf-8").splitlines())) if listing.exists() else []


def load_task(con, task):
    """Makes the table `demand`, and gives the query that backtests it."""
    con.execute("CREATE OR REPLACE TABLE demand AS FROM read_parquet(?)", [str(FOLDER / f"{task['name']}.parquet")])
    options = f"windows := {task['windows']}, series := 'series', features := {task['features'].split()}"
    holidays = f", holidays := '{task['holidays']}'" if task["holidays"] else ""
    return f"FROM backtest('demand', 'value', 'time', {task['horizon']}, {options}{holidays})"


def scaled_error(con, task, forecasts):
    """Over that of repeating the value a season earlier, as a mean of series and then windows; and the coverage."""
    size = "sqrt(avg(({}) ^ 2))" if task["metric"] == "rmsse" else "avg(abs({}))"
    return con.sql(f"""
        WITH changes AS (
            SELECT series, time, value - lag(value, {task["season"]}) OVER (PARTITION BY series ORDER BY time) AS change
            FROM demand
        ), scales AS (
            SELECT series, cutoff, {size.format("change")} AS scale
            FROM changes JOIN (SELECT DISTINCT cutoff FROM {forecasts}) ON time <= cutoff GROUP BY ALL HAVING scale > 0
        ), errors AS (
            SELECT series, cutoff, {size.format("forecast - value")} / any_value(scale) AS error,
                   avg((value BETWEEN lower AND upper)::INTEGER) AS within
            FROM {forecasts} JOIN demand USING (series, time) JOIN scales USING (series, cutoff) GROUP BY ALL
        )
        SELECT avg(error), avg(within)
        FROM (SELECT avg(error) AS error, avg(within) AS within FROM errors GROUP BY cutoff)
    """).fetchall()[0]


def mlforecast(con, task, with_intervals):
    """LightGBM's defaults on scaled lags, rolling means, the calendar and the features, fitted anew for each window."""
    import holidays
    import pandas as pd
    from lightgbm import LGBMRegressor
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMean
    from mlforecast.target_transforms import LocalStandardScaler
    from mlforecast.utils import PredictionIntervals

    # It needs a row for every step, so a missing one repeats the one before.
    frame = con.sql("""
        SELECT series, steps.time::TIMESTAMP AS time, COLUMNS(demand.* EXCLUDE (series, time))::DOUBLE
        FROM (SELECT DISTINCT series FROM demand) names CROSS JOIN (SELECT DISTINCT time FROM demand) steps
        ASOF JOIN demand USING (series, time) ORDER BY ALL""").df()
    step = pd.Series(np.unique(frame["time"])).diff().max()
    lags, dates = _INPUTS[step // pd.Timedelta(hours=1)]
    if task["holidays"]:
        days = holidays.country_holidays(task["holidays"], years=frame["time"].dt.year.unique().tolist())
        frame["is_holiday"] = frame["time"].dt.normalize().isin(pd.to_datetime(list(days)))
    model = MLForecast(
        {"forecast": LGBMRegressor(verbosity=-1, n_jobs=-1)},
        freq="MS" if step.days > 27 else pd.tseries.frequencies.to_offset(step),
        lags=lags,
        lag_transforms={1: [RollingMean(lags[3]), RollingMean(lags[-1])]},
        date_features=dates,
        target_transforms=[LocalStandardScaler()],
    )
    horizon = int(task["horizon"])
    options = {"prediction_intervals": PredictionIntervals(h=horizon), "level": [90]} if with_intervals else {}
    columns = {"id_col": "series", "time_col": "time", "target_col": "value", "static_features": []}
    found = model.cross_validation(frame, int(task["windows"]), horizon, **columns, **options)
    found = found.drop(columns="value").rename(columns={"forecast-lo-90": "lower", "forecast-hi-90": "upper"})
    return found.reindex(columns=["series", "time", "cutoff", "forecast", "lower", "upper"])


def main():
    print("| task | error | within the 90% interval |\n| --- | --: | --: |")
    with duckmine.connect() as con:
        for task in tasks():
            con.execute(f"CREATE OR REPLACE TABLE ours AS {load_task(con, task)}")
            error, within = scaled_error(con, task, "ours")
            print(f"| {task['name']} | {error:.3f} | {within:.1%} |", flush=True)


if __name__ == "__main__":
    main()
