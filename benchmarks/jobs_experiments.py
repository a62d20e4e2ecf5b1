"""Experiments, changes and impacts."""

import tempfile
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.harness import Race, close_to_peer, job

METRICS = [f"m{number}" for number in range(10)]


def experiment(con, rows, arguments="", memory_limit=None):
    """A row for each user. With a `memory_limit`, the rows are a Parquet file several times that size."""
    columns = ", ".join(f"hash(user, {number}) % 10000 / 7 AS {name}" for number, name in enumerate(METRICS))
    users = (
        f"SELECT range AS user, ['control', 'new'][1 + (hash(user) % 2)::INTEGER] AS page, {columns} FROM range({rows})"
    )
    folder = tempfile.TemporaryDirectory()
    source = f"{folder.name}/users.parquet" if memory_limit else "users"
    if memory_limit:
        con.execute(f"COPY ({users}) TO '{source}'; CREATE VIEW users AS FROM '{source}'")
        con.execute(f"SET memory_limit = '{memory_limit}'")
    else:
        con.execute(f"CREATE TABLE users AS {users}")

    def tea_tasting(fetch, kept=folder):
        import tea_tasting

        metrics = {name: tea_tasting.Mean(name) for name in METRICS}
        found = tea_tasting.Experiment(metrics, variant="page").analyze(fetch(), control="control")
        return {name: [getattr(each, name) for each in found.values()] for name in ("effect_size_ci_lower", "pvalue")}

    def in_duckdb():
        import ibis

        users = ibis.duckdb.from_connection(con).table("users")
        con.execute("SET python_enable_replacements = true")  # Ibis turns it off
        return users

    peers = {"tea-tasting, in DuckDB by Ibis": partial(tea_tasting, in_duckdb)}
    if not memory_limit:
        peers["tea-tasting, in Polars"] = partial(
            tea_tasting, lambda: con.sql("SELECT * EXCLUDE (user) FROM users").pl()
        )
    return Race(
        f"SELECT lower, p_value FROM ab_test('{source}', {METRICS}, 'page'{arguments})", peers, close_to_peer(con)
    )


job("ab_test, 10M rows x 10 metrics", 2)(partial(experiment, rows=10_000_000))
job("ab_test, the same with together := []", 2)(partial(experiment, rows=10_000_000, arguments=", together := []"))
job("ab_test, the same from Parquet under 200 MB", 2)(partial(experiment, rows=10_000_000, memory_limit="200MB"))


def load_steps(con, series, days):
    """Noise with two steps of three deviations, at least 50 days apart. Gives the steps' days."""
    random = np.random.default_rng(0)
    day = np.tile(np.arange(days, dtype=np.int32), (series, 1))
    steps = random.integers([50, days // 2 + 25], [days // 2 - 25, days - 50], (series, 2))
    value = 100 + random.normal(size=day.shape)
    for step in steps.T:
        value += random.choice([-3, 3], (series, 1)) * (day >= step[:, None])
    columns = {"series": np.repeat(np.arange(series), days), "day": pa.array(day.ravel(), pa.date32())}
    con.from_arrow(pa.table(columns | {"value": value.ravel()})).create("daily")
    return steps


@job("change_points, 1,000 series of 1,000", target=10)
def changes(con):
    steps = load_steps(con, 1000, 1000)

    def ruptures(method, options):
        import ruptures

        values = con.sql("SELECT value FROM daily").to_arrow_table()["value"].to_numpy().reshape(1000, -1)
        found = [getattr(ruptures, method)(**options).fit(each).predict(pen=3 * np.log(1000))[:-1] for each in values]
        return {"series": np.repeat(np.arange(1000), list(map(len, found))), "step": np.concatenate(found)}

    def f1(table):
        series, step = con.sql(f"FROM {table}").fetchnumpy().values()
        hits = (np.abs(steps[series] - step[:, None]) <= 5).any(axis=1).sum()
        return 2 * hits / (len(step) + steps.size)

    return Race(
        "SELECT series, time - DATE '1970-01-01' AS step FROM change_points('daily', 'value', 'day', by := 'series')",
        {"ruptures' Binseg": partial(ruptures, "Binseg", {"model": "l2"})},
        lambda _: f1("ours") >= f1("theirs") - 0.01,
        inexact={"ruptures' KernelCPD": partial(ruptures, "KernelCPD", {"kernel": "linear"})},
    )


@job("impact, 100 series of 1,000", target=1)
def impacts(con):
    load_steps(con, 100, 1000)
    return Race("FROM impact('daily', 'value', 'day', DATE '1970-01-01' + 970, by := 'series')", {}, bool)
