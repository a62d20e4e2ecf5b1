"""`survival_curve` against R's `survfit`, and against counting."""

from datetime import timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

# The maintained arm of Miller's leukaemia data, from R's package survival; and survfit's log-log curve at 90%.
WEEKS = [9, 13, 13, 18, 23, 28, 31, 34, 45, 48, 161]
RELAPSED = [1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0]
SURVFIT = [
    (9, 11, 1, 0.909090909091, 0.6101574570969, 0.981780712557),
    (13, 10, 1, 0.818181818182, 0.5255235498395, 0.939327339190),
    (18, 8, 1, 0.715909090909, 0.4177040954770, 0.879904440048),
    (23, 7, 1, 0.613636363636, 0.3234555108947, 0.809534436375),
    (28, 6, 0, 0.613636363636, 0.3234555108947, 0.809534436375),
    (31, 5, 1, 0.490909090909, 0.2140303029132, 0.720096791569),
    (34, 4, 1, 0.368181818182, 0.1264599741241, 0.617050413941),
    (45, 3, 0, 0.368181818182, 0.1264599741241, 0.617050413941),
    (48, 2, 1, 0.184090909091, 0.0222433979987, 0.471166182529),
    (161, 1, 0, 0.184090909091, 0.0222433979987, 0.471166182529),
]


def curve(con, duration, event, options=""):
    con.register("stays", pa.table({"duration": duration, "event": event}))
    return con.sql(f"FROM survival_curve('stays', 'duration', 'event'{options})").fetchall()


@pytest.mark.parametrize("words", [(0, 1), (False, True), ("no", " Yes"), (0.0, 1.0)])
def test_the_curve_is_that_of_r(con, words):
    found = curve(con, [*WEEKS, None, 5], [*(words[each] for each in RELAPSED), words[1], None], ", level := 0.9")
    assert np.array(found) == pytest.approx(np.array(SURVFIT), abs=1e-11)


def test_as_in_r_the_interval_is_1_before_any_event_and_missing_after_the_last(con):
    assert curve(con, [0, 4], [0, 1]) == [(0, 2, 0, 1, 1, 1), (4, 1, 1, 0, None, None)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 8), st.booleans()), min_size=1, max_size=30))
def test_each_groups_curve_is_a_product_of_counts(con, stays):
    expected = []
    for group in sorted({group for group, _, _ in stays}):
        own = [(duration, event) for each, duration, event in stays if each == group]
        survival = 1.0
        for time in sorted({duration for duration, _ in own}):
            at_risk = sum(duration >= time for duration, _ in own)
            survival *= 1 - own.count((time, True)) / at_risk
            expected.append((group, time, at_risk, own.count((time, True)), pytest.approx(survival)))
    con.register("stays", pa.table(list(zip(*stays, strict=True)), ["plan", "duration", "event"]))
    found = con.sql("FROM survival_curve('stays', 'duration', 'event', by := 'plan')").fetchall()
    assert [row[:5] for row in found] == expected


def test_the_interval_holds_the_truth_as_often_as_it_says(con):
    random = np.random.default_rng(0)
    lasts, seen = random.exponential(10, (2, 200_000))
    trial = np.arange(len(lasts)) % 1000
    con.register("stays", pa.table({"trial": trial, "duration": np.minimum(lasts, seen), "event": lasts < seen}))
    ((share,),) = con.sql("""
        SELECT avg((exp(-0.5) BETWEEN lower AND upper)::INTEGER) FROM (
            SELECT max_by(lower, time) AS lower, max_by(upper, time) AS upper
            FROM survival_curve('stays', 'duration', 'event', by := 'trial') WHERE time <= 5
            GROUP BY trial)""").fetchall()
    assert share == pytest.approx(0.95, abs=0.02)


def test_intervals_stay_intervals_and_rounding_parts_no_times(con):
    durations = [timedelta(days=40, hours=3), timedelta(seconds=1.5)]
    assert [row[0] for row in curve(con, durations, [1, 1])] == durations[::-1]
    assert curve(con, [0.1 + 0.2, 0.3, 1], [1, 0, 0])[0][1:3] == (3, 1)
    assert len(curve(con, [10**15, 10**15 + 1], [1, 1])) == 2


@pytest.mark.parametrize(
    ("duration", "event", "message"),
    [
        ([1, -1], [1, 0], "'duration' in duration has a negative value"),
        ([1, 2], [1, 2], "'event' in event has the value '2'"),
        ([1, 2], ["left", "stayed"], "as in \"event\" = 'left'"),
    ],
)
def test_bad_values_are_named(con, duration, event, message):
    with pytest.raises(duckdb.Error, match=message):
        curve(con, duration, event)


def test_rows_that_do_not_fit_in_memory_give_the_same_curve(con, tmp_path):
    con.execute(
        "CREATE VIEW t AS SELECT hash(range) % 900 AS days, hash(range, 1) % 3 = 0 AS gone FROM range(1_500_000)"
    )
    query = "FROM survival_curve('t', 'days', 'gone')"
    expected = con.sql(query).fetchall()
    con.execute(f"SET threads = 3; SET temp_directory = '{tmp_path}'; SET memory_limit = '20MB'")
    assert con.sql(query).fetchall() == expected
