"""Drawn series as tables, and what the functions of series say of them."""

import numpy as np
import pyarrow as pa

import duckmine

CON = duckmine.connect(config={"threads": 3})
CON.execute("SET TimeZone = 'UTC'")

HOURS, DAYS = "TIMESTAMP '2021-01-01' + to_hours(i)", "DATE '2021-01-01' + i"
WORKING_DAYS, WEEKS = "DATE '2021-01-04' + i // 5 * 7 + i % 5", "DATE '2021-01-04' + 7 * i"
MONTHS = "(DATE '2015-01-01' + to_months(i))::DATE"


def draw(values, time=DAYS, **features):
    """Makes the shuffled view `drawn` of `s`, `i`, `t`, `v` and the features, from a row of each for each series."""
    values = np.atleast_2d(values).astype(float)
    series, steps = np.indices(values.shape, np.int32).reshape(2, -1)
    columns = {name: np.broadcast_to(each, values.shape).ravel() for name, each in features.items()}
    CON.register("arrays", pa.table({"s": series, "i": steps, "v": values.ravel(), **columns}))
    CON.execute(f"CREATE OR REPLACE TEMP VIEW drawn AS SELECT *, {time} AS t FROM arrays ORDER BY hash(s, i)")
    return values


def ahead(rows, horizon, options="", select="forecast"):
    """For a query of `t` and `v`."""
    found = CON.sql(f"WITH s AS ({rows}) SELECT {select} FROM forecast('s', 'v', 't', {horizon}{options})").fetchall()
    return [row[0] if len(row) == 1 else row for row in found]


def many(values, horizon, time="i", options=", by := 's'", **features):
    """The forecast, lower and upper bound for each row of `values`."""
    values = draw(values, time, **features)
    found = ahead("FROM drawn", horizon, options, "forecast, lower, upper")
    return np.array(found).T.reshape(3, len(values), horizon)


def hidden(values, horizon):
    """With the last steps as rows of a plan."""
    return np.where(np.arange(values.shape[-1]) < values.shape[-1] - horizon, values, np.nan)
