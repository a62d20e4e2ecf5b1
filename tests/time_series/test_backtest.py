import csv
import json
import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pytest
from conftest import SHARED
from series_cases import CON, DAYS, MONTHS, WORKING_DAYS, draw
from shell_support import SHELL, lines

import duckmine

WEEKLY = """
SELECT store, product, date_trunc('week', ordered_on)::DATE AS t, sum(quantity) AS v, max(unit_price) AS price,
       if(bool_or(in_leaflet), 'leaflet', 'none') AS offer
FROM duckmine_demo('drink_orders') GROUP BY ALL"""
INPUTS = "features := ['price', 'offer'], holidays := 'US', absent := 'zero'"
RELATED = f"series := ['store', 'product'], totals := true, {INPUTS}"
BANDS = "store, product, time, forecast, lower, upper"
HAS_ALL_ITS_ROWS = """NOT EXISTS (
    FROM (SELECT DISTINCT store, product FROM weekly) AS series(s, p)
    WHERE s = coalesce(store, s) AND p = coalesce(product, p)
    AND (s, p, time) NOT IN (SELECT (w.store, w.product, t) FROM weekly w))"""


@pytest.fixture(scope="module", autouse=True)
def weekly():
    CON.execute(f"CREATE OR REPLACE TABLE weekly AS {WEEKLY}")


def rows_of(query, con=CON):
    return con.sql(f"FROM ({query}) ORDER BY ALL").fetchall()


@pytest.mark.parametrize(
    "options", [RELATED, f"by := ['store', 'product'], {INPUTS}", "by := 'store', series := 'product'"]
)
def test_each_window_is_the_forecast_of_its_cutoff(options):
    CON.execute(f"CREATE OR REPLACE TABLE tested AS FROM backtest('weekly', 'v', 't', 4, 2, {options})")
    cutoffs = rows_of("SELECT DISTINCT cutoff::VARCHAR FROM tested")
    assert cutoffs == [("2026-10-26",), ("2026-11-23",)]
    # With features, `forecast` leaves out a step that has no row, also from its totals. `backtest` judges it.
    is_planned = "true" if "features" not in options else HAS_ALL_ITS_ROWS
    for (cutoff,) in cutoffs:
        known = f"WITH known AS (SELECT * REPLACE (if(t <= '{cutoff}', v, NULL) AS v) FROM weekly)"
        CON.execute(f"CREATE OR REPLACE TABLE alone AS {known} FROM forecast('known', 'v', 't', 4, {options})")
        window = f"SELECT {BANDS} FROM tested WHERE cutoff = '{cutoff}'"
        assert rows_of(f"{window} AND {is_planned}") == rows_of(f"SELECT {BANDS} FROM alone WHERE {is_planned}") != []


@pytest.mark.parametrize(
    "later", ["v * 100", "0", "-v", "hash(store, t) % 1000", "if(hash(t, product) % 3 = 0, NULL, v)"]
)
def test_no_value_after_a_cutoff_can_change_its_forecast(later):
    changed = f"SELECT * REPLACE (if(t > '2026-10-26', {later}, v) AS v) FROM weekly"
    query = "WITH s AS ({}) SELECT {}, naive FROM backtest('s', 'v', 't', 4, 2, {}) WHERE cutoff = '2026-10-26'"
    found = rows_of(query.format(changed, BANDS, RELATED))
    assert len(found) > 100
    assert found == rows_of(query.format("FROM weekly", BANDS, RELATED))


def test_weeks_that_sold_nothing_are_judged_with_features_too():
    query = """WITH thin AS (FROM weekly WHERE hash(store, product, t) % 3 > 0)
        SELECT store, product, time, actual, naive, forecast >= 0
        FROM backtest('thin', 'v', 't', 4, 2, series := ['store', 'product'], totals := true, absent := 'zero'{})"""
    found = rows_of(query.format(", features := ['price', 'offer']"))
    assert sum(actual == 0 for _, _, _, actual, *_ in found) > 20
    assert found == rows_of(query.format(""))


@pytest.mark.parametrize(("time", "cycle"), [(DAYS, 7), (WORKING_DAYS, 5), (MONTHS, 12), ("i", 1)])
def test_actual_is_what_came_and_naive_repeats_the_last_cycle(time, cycle):
    values = draw(np.random.default_rng(0).normal(size=(2, 90)), time)
    found = CON.sql("SELECT actual, naive FROM backtest('drawn', 'v', 't', 15, by := 's')").fetchall()
    actual, naive = np.array(found).T.reshape(2, 2, 3, 15)
    assert (actual.reshape(2, 45) == values[:, 45:]).all()
    for window, start in enumerate([45, 60, 75]):
        assert (naive[:, window] == values[:, start - cycle + np.arange(15) % cycle]).all()


def test_a_history_that_is_too_short_is_refused_unless_it_is_a_group():
    draw(np.arange(20.0))
    with pytest.raises(duckdb.Error, match=r"too short for 3 windows of 7 steps .*; lower windows or horizon"):
        CON.sql("FROM backtest('drawn', 'v', 't', 7)").fetchall()
    assert rows_of("SELECT count(DISTINCT cutoff) FROM backtest('drawn', 'v', 't', 7, by := 's')") == [(2,)]


@pytest.mark.slow
def test_one_answer_at_any_row_order_and_thread_count():
    shuffled = f"FROM ({WEEKLY}) ORDER BY hash(t, store, product, {{}})"
    query = f"WITH s AS ({shuffled}) FROM backtest('s', 'v', 't', 4, 2, {RELATED})"
    answers = []
    for threads in (1, 2, 5):
        with duckmine.connect(config={"threads": threads}) as con:
            answers.append(con.sql(query.format(threads)).fetchall())
    assert answers[0] == answers[1] == answers[2]


@pytest.mark.slow
def test_the_shell_gives_the_same_answer(tmp_path):
    local = f"SELECT * REPLACE (t::TIMESTAMPTZ AS t) FROM ({WEEKLY})"
    query = f"WITH s AS ({local}) SELECT forecast, upper FROM backtest('s', 'v', 't', 4, 1, {RELATED})"
    printed = json.loads("".join(lines([*SHELL, "-json", "-c", f"SET TimeZone = 'Europe/Paris'; {query}"], tmp_path)))
    assert [tuple(row.values()) for row in printed] == CON.sql(query).fetchall()


# Before features, holidays and related series were known.
EARLIER = {"power_be": 0.718, "power_pjm": 0.652, "hourly": 0.991, "parts": 0.781, "juice": 0.587, "births": 0.793}


@pytest.mark.slow
def test_real_demand_is_forecast_better_than_by_a_pretrained_model(con, shared):
    peers = csv.DictReader((SHARED / "data" / "demand" / "peers.csv").read_text("utf-8").splitlines())
    chronos = {row["name"]: float(row["error"]) for row in peers if row["peer"] == "chronos-2"}
    demand = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "demand.py")))
    ratios = []
    for task in demand.tasks():
        con.execute(f"CREATE OR REPLACE TABLE ours AS {demand.load_task(con, task)}")
        error, within = demand.scaled_error(con, task, "ours")
        assert error <= EARLIER[task["name"]]
        assert 0.86 <= within <= 0.94
        ratios.append(error / chronos[task["name"]])
    assert len(ratios) == 6
    assert math.prod(ratios) ** (1 / 6) <= 0.97
