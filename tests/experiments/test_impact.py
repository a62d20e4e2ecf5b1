"""`impact` on series whose effect is known."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from null_data import WEEK, load_series, share_of_totals_that_hold_zero

pytestmark = pytest.mark.filterwarnings("error")

DAYS = np.arange(150)
START = "DATE '2021-05-01'"  # step 120
IS_LATER = DAYS >= 120


def impact(con, arguments="", source="series"):
    return con.sql(f"FROM impact('{source}', 'value', 'day', {START}{arguments})").df()


def noise(seed=0, size=150):
    return np.random.default_rng(seed).normal(size=size)


def test_the_effect_is_the_distance_from_the_forecast_and_its_total_holds_the_truth(con):
    values = 100 * WEEK[DAYS % 7] + 3 * noise() + 20 * IS_LATER
    load_series(con, values)
    found = impact(con)
    forecast = con.sql(f"WITH past AS (FROM series WHERE day < {START}) FROM forecast('past', 'value', 'day', 30)").df()
    assert found.time.tolist() == forecast.time.tolist()
    np.testing.assert_allclose(found[["expected", "lower", "upper"]], forecast[["forecast", "lower", "upper"]])
    np.testing.assert_allclose(found.effect, values[120:] - found.expected)
    np.testing.assert_allclose(found.total_effect, found.effect.cumsum())
    assert 450 < found.total_lower.iloc[-1] < 600 < found.total_upper.iloc[-1] < 750


@pytest.mark.parametrize("own_noise", [0, 2])
def test_a_control_takes_out_what_befell_the_whole_market(con, own_noise):
    market = (100 + 1.5 * noise(1).cumsum()) * np.where(IS_LATER, 0.7, 1)
    load_series(con, 2 * market + 2 * noise(2) + 10 * IS_LATER, other=market + own_noise * noise(3))
    alone, controlled = (impact(con, arguments).iloc[-1] for arguments in ("", ", 'other'"))
    assert alone.total_upper < 0
    assert 0 < controlled.total_lower < 300 < controlled.total_upper < 700


@pytest.mark.slow
@pytest.mark.parametrize("drift, own_noise, weekly", [(1.5, 5, False), (0.3, 5, False), (1, 2, True), (1, 5, True)])
@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_a_move_of_the_market_is_no_effect_though_its_control_is_noisy(con, drift, own_noise, weekly, factor):
    shape = 100, 150
    market = (100 + drift * noise(1, shape).cumsum(axis=1)) * np.where(IS_LATER, factor, 1)
    week = WEEK[DAYS % 7] ** weekly
    load_series(con, week * (2 * market + 2 * noise(2, shape)), other=week * (market + own_noise * noise(3, shape)))
    assert share_of_totals_that_hold_zero(con, START, ", features := 'other'") >= 0.8


def test_a_feature_that_the_series_moves_against_is_not_followed(con):
    price = 20 + 2 * noise(1) + 10 * IS_LATER
    load_series(con, 500 - 5 * price + noise(2), price=price)
    assert impact(con, ", 'price'").expected.mean() == pytest.approx(350, rel=0.04)


@pytest.mark.parametrize("other", [0 * DAYS, 1 * IS_LATER, 1 + IS_LATER, 0.1 + IS_LATER])
def test_a_feature_that_never_moved_before_the_start_says_nothing(con, other):
    load_series(con, 100 + noise() + 10 * IS_LATER, other=other)
    assert impact(con, ", 'other'").total_effect.iloc[-1] == pytest.approx(300, abs=30)


def test_a_step_that_holds_the_start_is_not_learned_from(con):
    con.execute("""CREATE TABLE t AS SELECT DATE '2020-01-06' + 7 * range::INTEGER AS week,
                          100 + hash(range) % 5 + 30 * (range = 40)::INTEGER + 60 * (range > 40)::INTEGER AS x
                   FROM range(45);
                   CREATE TABLE unknown AS SELECT week, if(week = '2020-10-12', NULL, x) AS x FROM t""")
    found, expected = (con.sql(f"FROM impact('{name}', 'x', 'week', '2020-10-15')").df() for name in ("t", "unknown"))
    pd.testing.assert_frame_equal(found, expected)
    assert found.total_effect.iloc[-1] == pytest.approx(4 * 60, abs=10)


def test_a_control_is_found_among_many_of_other_types(con):
    market = 100 + 2 * noise(1).cumsum()
    others = {f"x{number}": (50 + 5 * noise(10 + number)).astype(np.int16) for number in range(12)}
    load_series(con, market + noise(2) + 10 * IS_LATER, market=market.astype(np.float32), **others)
    assert impact(con, ", ['*'], exclude := ['run']").total_effect.iloc[-1] == pytest.approx(300, abs=30)


def test_closed_days_have_no_row_and_unknown_ones_add_nothing(con):
    load_series(con, 50 + 5 * IS_LATER)
    con.execute("DELETE FROM series WHERE isodow(day) = 7 OR day IN ('2021-04-30', '2021-05-04')")
    found = impact(con)
    assert (len(found), found.actual.isna().sum(), 6 in set(found.time.dt.day_of_week)) == (25, 1, False)
    assert found.iloc[-1][["total_lower", "total_effect", "total_upper"]].tolist() == pytest.approx([120] * 3)


@pytest.mark.parametrize(
    "time, start",
    [
        ("range", "40"),
        ("(DATE '2020-01-01' + INTERVAL (range) MONTH)::DATE", "'2023-04-15'"),
        ("TIMESTAMP '2020-01-01' + INTERVAL (range) HOUR", "TIMESTAMP '2020-01-02 16:00'"),
        ("TIMESTAMPTZ '2020-01-01' + INTERVAL (range) DAY", "DATE '2020-02-10'"),
        ("TIMESTAMPTZ '2020-01-01' + INTERVAL (range) HOUR", "TIMESTAMPTZ '2020-01-02 07:00:00+00'"),
        ("DATE '2020-01-01' + range::INTEGER", "TIMESTAMPTZ '2020-02-10'"),
    ],
)
def test_it_begins_with_the_first_step_from_the_start(con, time, start):
    con.execute(f"SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t AS SELECT range, {time} AS t FROM range(45)")
    steps = con.sql(f"SELECT range FROM impact('t', 'range', 't', {start}) JOIN t ON time = t ORDER BY 1").fetchall()
    assert steps == [(step,) for step in range(40, 45)]


def test_groups_on_many_threads_equal_separate_calls_and_a_new_one_is_left_out(con):
    load_series(con, 100 + noise(0, (40, 150)).cumsum(axis=1), other=100 + noise(1, (40, 150)))
    con.execute("""SET threads = 4;
                   DELETE FROM series WHERE run = 1 AND day < '2021-04-25' OR run = 2 AND day > '2021-05-09';
                   CREATE TABLE shuffled AS FROM series ORDER BY hash(value)""")
    found = impact(con, ", 'other', by := 'run'", "shuffled")
    assert 1 not in set(found.run)
    for run in (2, 39):
        con.execute(f"CREATE OR REPLACE TABLE one AS FROM series WHERE run = {run}")
        own = found[found.run == run].drop(columns="run").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, impact(con, ", 'other'", "one"), rtol=1e-9)


@pytest.mark.parametrize(
    "start, message",
    [
        ("'2021-01-12'", "needs at least 12 usable values before start, but there are 11"),
        ("'2020-01-01'", "but there are 0"),
        ("'2022-01-01'", "start lies after the last value, which is at 2021-05-30"),
        ("'May'", "start must be a date or timestamp"),
        ("120", "start must be a date or timestamp"),
    ],
)
def test_a_bad_start_is_refused(con, start, message):
    load_series(con, noise())
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM impact('series', 'value', 'day', {start})").fetchall()
