"""Seeded experiments and series in which nothing happens. benchmarks/experiment_errors.py prints their figures."""

import numpy as np
import pyarrow as pa
from scipy.signal import lfilter

WEEK = np.array([1, 1, 1, 1.1, 1.2, 1.5, 0.6])

# Each draws the metric of some people.
METRICS = {
    "normal": lambda random, size: random.normal(10, 2, size),
    "skewed amounts": lambda random, size: random.lognormal(0, 1.5, size),
    "rare conversions": lambda random, size: 1.0 * (random.random(size) < 0.02),
    "amounts that are mostly 0": lambda random, size: random.lognormal(3, 1, size) * (random.random(size) < 0.05),
}


def ab_errors(con, metric, share, repeats, runs, people=1000):
    """The shares of runs with a `p_value` under 0.05, and with a lift's interval that holds 0."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(runs * people), random.geometric(1 / repeats, runs * people))
    is_new = random.random(runs * people) < share
    values = METRICS[metric](random, runs * people)[person] * random.uniform(0.5, 1.5, len(person)) ** (repeats > 1)
    rows = pa.table({"run": person // people, "person": person, "new": is_new[person], "x": values})
    con.execute("DROP TABLE IF EXISTS null_tests")
    con.from_arrow(rows).create("null_tests")
    return con.sql("""SELECT avg((p_value < 0.05)::INTEGER), avg((0 BETWEEN lift_lower AND lift_upper)::INTEGER)
                      FROM ab_test('null_tests', 'x', 'new', by := 'run')""").fetchall()[0]


def null_series(runs, days):
    """(runs, days) values of each kind."""
    random = np.random.default_rng(0)
    day = np.arange(days)
    week = WEEK[day % 7]

    def noise(persistence=0.0):
        return lfilter([1], [1, -persistence], random.normal(size=(runs, days + 100)))[:, 100:]

    year = np.sin(2 * np.pi * (day / 365.25 + random.random((runs, 1))))
    return {
        "noise": 100 + 5 * noise(),
        "skewed amounts": np.exp(noise()),
        "rare conversions": random.poisson(0.2, (runs, days)),
        "spikes": (100 + 5 * noise()) * random.choice([1, 0.2, 3], (runs, days), p=[0.98, 0.01, 0.01]),
        "steady growth": 100 + 200 * day / days + 5 * noise(),
        "compound growth": 100 * np.exp(2 * day / days + 0.03 * noise()),
        "a week and growth": 100 * week * (1 + day / days) * np.exp(0.05 * noise()),
        "a week and a year": 100 * week * (1 + 0.2 * year) + 5 * noise(),
        "persistent noise": 100 + 5 * noise(0.7),
        "a drift beneath noise": 100 + noise(0.9) + 3 * noise(),
        "a random walk": 500 + noise().cumsum(axis=1),
    }


def load_series(con, values, **others):
    """As the table `series`, with a `run` for each row of the values, and a `day` from 1 January 2021."""
    values = np.atleast_2d(values)
    runs, days = np.indices(values.shape)
    columns = {"run": runs.ravel(), "day": np.datetime64("2021-01-01") + days.ravel(), "value": 1.0 * values.ravel()}
    con.execute("DROP TABLE IF EXISTS series")
    con.from_arrow(pa.table(columns | {name: np.ravel(each) for name, each in others.items()})).create("series")


def share_with_changes(con, values):
    load_series(con, values)
    query = "SELECT count(DISTINCT run) FROM change_points('series', 'value', 'day', by := 'run')"
    return con.sql(query).fetchall()[0][0] / len(values)


def share_of_totals_that_hold_zero(con, start, arguments=""):
    """At the last step of each run of the table `series`."""
    return con.sql(f"""
        SELECT avg(holds) FROM (
            SELECT max_by((0 BETWEEN total_lower AND total_upper)::INTEGER, time) AS holds
            FROM impact('series', 'value', 'day', {start}, by := 'run'{arguments}) GROUP BY run)""").fetchall()[0][0]
