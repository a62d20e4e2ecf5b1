from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from series_cases import CON, DAYS, HOURS, MONTHS, WORKING_DAYS, ahead, many

from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.seasons import cycle_of
from duckmine.kernels.time_series.smoothing import HOLT, smooth

FIFTEENTH, LAST_DAY = "make_date(2024, 1 + i // 2, 15)", f"last_day({MONTHS})"
UNKNOWN = ", absent := 'unknown'"


def test_the_smoother_is_its_equations():
    values = np.append(np.random.default_rng(0).normal(size=40).cumsum(), [np.nan] * 5)
    grid = Grid(np.array([0, 45]), np.array([40]), np.zeros(1))
    fitted, ends, paths, squares = np.polyfit(range(40), values[:40], 1)[0], (values[39] - values[0]) / 39, [], []
    for alpha, beta, gamma, damping, carry, *_ in HOLT.T:
        slope, season, excursion, errors = fitted + alpha * (ends - fitted), np.zeros(4), 0, []
        level = np.average(values[:16] - slope * np.arange(16), weights=(1 - alpha) ** np.arange(16))
        paths.append([])
        for step in range(1, 45):
            slope, excursion = slope * damping, excursion * carry
            paths[-1].append(level + slope + season[step % 4] + excursion)
            errors.append(np.nan_to_num(values[step] - paths[-1][-1]))
            level, slope = level + slope + alpha * errors[-1], slope + beta * errors[-1]
            season[step % 4] += gamma * errors[-1]
            excursion += (1 - alpha) * errors[-1]
        squares.append(np.square(errors[:39]) @ 0.95 ** np.arange(39)[::-1])
    weights = HOLT[-1] * (min(squares) / np.array(squares)) ** (0.75 * (0.95 ** np.arange(39)).sum())
    found = smooth(values, grid, cycle_of(grid, np.array([4.0])), HOLT)
    assert found.means[40:] == pytest.approx(np.average(paths, axis=0, weights=weights)[-5:])


@pytest.mark.parametrize(
    ("time", "count", "following"),
    [
        ("(10 + 5 * i)::UTINYINT", 9, [55, 60]),
        ("(2001 + i)::DOUBLE", 4, [2005, 2006]),
        ("DATE '2024-02-25' + i", 4, [date(2024, 2, 29), date(2024, 3, 1)]),
        ("DATE '2024-01-01' + [0, 2, 5, 7][i + 1]", 4, [date(2024, 1, 9), date(2024, 1, 10)]),
        ("DATE '2024-01-01' + 7 * i + (i = 3)::INTEGER", 8, [date(2024, 2, 26), date(2024, 3, 4)]),
        ("DATE '2024-01-01' + 28 * i", 5, [date(2024, 5, 20), date(2024, 6, 17)]),
        ("(DATE '1969-07-01' + to_months(i))::DATE", 3, [date(1969, 10, 1), date(1969, 11, 1)]),
        ("last_day(DATE '2023-09-01' + to_months(i))", 6, [date(2024, 3, 31), date(2024, 4, 30)]),
        ("(DATE '2022-10-30' + to_months(i))::DATE", 5, [date(2023, 3, 30), date(2023, 4, 30)]),
        ("last_day(DATE '2023-06-01' + to_months(3 * i))", 2, [date(2023, 12, 31), date(2024, 3, 31)]),
        ("make_date(2021 + i, 1, 1)", 3, [date(2024, 1, 1), date(2025, 1, 1)]),
        (
            "(DATE '2024-01-01' + to_minutes(15 * i))::TIMESTAMP_S",
            3,
            [datetime(2024, 1, 1, *t) for t in [(0, 45), (1,)]],
        ),
        ("DATE '2024-01-01' + to_seconds(60 * i + i % 3)", 7, [datetime(2024, 1, 1, 0, m) for m in (7, 8)]),
        ("make_date(2024, 1 + i // 2, 1 + i % 2 * 14)", 24, [date(2025, 1, 1), date(2025, 1, 15)]),
        ("make_date(2024, 1 + i // 2, 1 + i % 2 * 14)", 7, [date(2024, 4, 15), date(2024, 5, 1)]),
        (f"if(i % 2 = 0, {FIFTEENTH}, last_day({FIFTEENTH}))", 23, [date(2024, 12, 31), date(2025, 1, 15)]),
        (f"{LAST_DAY} - greatest(isodow({LAST_DAY}) - 5, 0)::INTEGER", 19, [date(2016, 8, 31), date(2016, 9, 30)]),
        (f"{LAST_DAY} - greatest(isodow({LAST_DAY}) - 5, 0)::INTEGER", 23, [date(2016, 12, 30), date(2017, 1, 31)]),
        (f"{MONTHS} + ((8 - isodow({MONTHS})) % 7)::INTEGER", 12, [date(2016, 1, 4), date(2016, 2, 1)]),
        ("DATE '2024-01-01' + 14 * i", 30, [date(2025, 2, 24), date(2025, 3, 10)]),
        ("DATE '2024-01-01' + 15 * i", 30, [date(2025, 3, 26), date(2025, 4, 10)]),
        (f"if(i = 50, DATE '2021-02-06', {WORKING_DAYS})", 51, [date(2021, 3, 15), date(2021, 3, 16)]),
        ("DATE '2024-01-01' + i // 5 * 7 + i % 5", 29, [date(2024, 2, 9), date(2024, 2, 12)]),
    ],
)
def test_the_times_go_on_in_their_own_type_and_step(time, count, following):
    rows = f"SELECT {time} AS t, i % 3 AS v FROM (SELECT range::INTEGER AS i FROM range({count})) ORDER BY hash(i)"
    assert ahead(rows, 2, select="time") == following
    assert ahead(rows, 1, select="typeof(time)") == [str(CON.sql(rows).types[0])]


@pytest.fixture
def new_york():
    CON.execute("SET TimeZone = 'America/New_York'")
    yield
    CON.execute("SET TimeZone = 'UTC'")


@pytest.mark.usefixtures("new_york")
@pytest.mark.parametrize("last", ["2024-03-09", "2024-03-12", "2024-11-02", "2024-11-05"])
def test_days_stay_at_midnight_and_hours_keep_to_the_local_clock(last):
    days = f"SELECT TIMESTAMPTZ '{last}' - to_days(range::INTEGER) AS t, range % 3 AS v FROM range(20)"
    assert ahead(days, 3, select=f"hour(time), time::DATE - DATE '{last}'") == [(0, 1), (0, 2), (0, 3)]
    in_utc = f"SELECT TIMESTAMPTZ '{last} 00:00Z' - to_hours(24 * range) AS t, range % 3 AS v FROM range(20)"
    assert ahead(in_utc, 3, select="epoch(time) % 86400") == [0, 0, 0]
    times = f"SELECT TIMESTAMPTZ '{last}' - to_hours(range) AS t FROM range(500)"
    select = "epoch(time), forecast - if(hour(time) = 9, 50, 10)"
    seconds, errors = np.array(ahead(f"SELECT t, if(hour(t) = 9, 50, 10) AS v FROM ({times})", 72, select=select)).T
    assert set(np.diff(seconds)) == {3600}
    assert np.abs(errors).max() < 0.5


@pytest.mark.usefixtures("new_york")
def test_hours_that_keep_to_the_sun_are_not_moved():
    rows = "SELECT TIMESTAMPTZ '2024-03-01 00:00Z' + to_hours(range) AS t, range % 24 AS v FROM range(480)"
    assert ahead(rows, 24) == pytest.approx(range(24), abs=0.1)


@pytest.mark.usefixtures("new_york")
def test_quarter_hours_go_on_through_the_hour_that_comes_twice():
    times = "SELECT TIMESTAMPTZ '2024-11-03 05:45Z' - to_minutes(15 * range) AS t FROM range(300)"
    assert ahead(f"SELECT t, minute(t) AS v FROM ({times})", 8) == pytest.approx([0, 15, 30, 45] * 2, abs=0.1)


@pytest.mark.parametrize(
    ("zone", "last"),
    [
        ("America/Vancouver", "2026-10-30"),
        ("America/New_York", "2038-03-12"),
        ("America/Santiago", "2026-09-06"),
        ("America/Santiago", "2026-09-04"),
        ("Australia/Lord_Howe", "2026-10-02"),
        ("America/Havana", "2026-10-30"),
        ("PST", "2026-03-06"),
    ],
)
def test_days_follow_duckdbs_own_calendar(con, zone, last):
    con.execute(f"SET TimeZone = '{zone}'")
    days = f"SELECT (DATE '{last}' + range::INTEGER)::TIMESTAMPTZ AS t, range % 3 + 3 AS v, range FROM range(-40, 6)"
    found = con.sql(f"WITH s AS ({days} WHERE range <= 0) SELECT epoch(time) FROM forecast('s', 'v', 't', 5)")
    assert found.fetchall() == con.sql(f"SELECT epoch(t) FROM ({days}) WHERE range > 0").fetchall()


def test_another_calendar_is_refused(new_con):
    new_con.execute(
        "SET Calendar = 'hebrew'; CREATE VIEW s AS SELECT to_timestamp(86400 * range) AS t, 1 AS v FROM range(9)"
    )
    with pytest.raises(duckdb.Error, match="SET Calendar = 'gregorian'"):
        new_con.sql("FROM forecast('s', 'v', 't', 1)").fetchall()


def test_one_saturday_opens_no_saturdays_and_a_closing_counts_once_it_has_lasted():
    days = "SELECT DATE '2024-01-01' + range::INTEGER AS t, range FROM range(728)"
    for is_open in ("isodow(t) < 6 OR range = 698", "isodow(t) < 6 OR range < 364"):
        rows = f"SELECT t, if(isodow(t) < 6, 100 + range % 3, 5) AS v FROM ({days}) WHERE {is_open}"
        weekdays, forecasts = np.array(ahead(rows, 7, select="isodow(time), forecast")).T
        assert weekdays.tolist() == [1, 2, 3, 4, 5, 1, 2]
        assert forecasts == pytest.approx(101, abs=3)
    reopened = f"SELECT t, 1 AS v FROM ({days}) WHERE isodow(t) < 7 OR range > 700"
    assert ahead(reopened, 7, UNKNOWN, select="isodow(time)") == [1, 2, 3, 4, 5, 6, 7]


def test_a_short_series_takes_the_tables_step():
    rows = f"SELECT s, {MONTHS} AS t, 5 AS v FROM (SELECT range // 30 AS s, (range % 30)::INTEGER AS i FROM range(300))"
    found = ahead(f"{rows} WHERE s > 0 OR i IN (3, 23)", 2, ", by := 's'", "time")
    assert found[:2] == [date(2017, 1, 1), date(2017, 2, 1)]


def test_sequences_refuses_a_gap_over_dates_as_numbers():
    rows = "SELECT 1 AS who, unnest([20240131, 20240201]) AS day, 'a' AS item"
    with pytest.raises(duckdb.Error, match="dates as numbers"):
        CON.sql(f"WITH s AS ({rows}) FROM sequences('s', 'item', 'who', 'day', max_gap := 3)").fetchall()


def test_a_level_that_cannot_be_bounded_is_refused():
    with pytest.raises(duckdb.Error, match="level must be a share"):
        ahead("SELECT range AS t, range % 3 AS v FROM range(9)", 1, ", level := 0.9999999999999999")
    assert np.isfinite(ahead("SELECT range AS t, 1 + range AS v FROM range(2)", 1, ", level := 0.999999", "upper"))


def test_days_from_another_time_zone_are_days():
    rows = "SELECT timezone('Europe/Paris', DATE '2024-03-01' + to_days(range::INTEGER)) AS t, 1 AS v FROM range(40)"
    assert ahead(rows, 1, select="time") == [datetime(2024, 4, 9, 22, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("time", "count", "pattern"),
    [
        (HOURS, 900, "10 * sin(hour(t) * pi() / 12) + 15 * (isodow(t) > 5)::INTEGER"),
        (DAYS, 100, "i / 5 + 20 * (isodow(t) = 6)::INTEGER"),
        (DAYS, 500, "30 * (day(t) = 1)::INTEGER + 20 * (t = last_day(t))::INTEGER + isodow(t)"),
        (DAYS, 1450, "20 * sin(dayofyear(t) * pi() / 182.6) - 30 * (strftime(t, '%m-%d') = '12-25')::INTEGER"),
        (DAYS, 300, "10 * sin(i * pi() / 15)"),
        ("DATE '2021-01-04' + 7 * i", 190, "20 * sin(dayofyear(t) * pi() / 182.6)"),
        ("DATE '2010-01-01' + to_months(i)", 60, "i / 4 + 20 * (month(t) = 12)::INTEGER"),
        ("i", 150, "i % 11 * 2"),
    ],
)
@pytest.mark.parametrize("kept", [100, 85])
def test_seasons_are_found_even_with_missing_steps(time, count, pattern, kept):
    steps = f"SELECT range::INTEGER AS i, {time} AS t FROM range({count + 40})"
    CON.execute(f"CREATE OR REPLACE TABLE truth AS SELECT i, t, 100 + {pattern} AS v FROM ({steps})")
    is_kept = f"i < {count} AND (hash(i, 1) % 100 < {kept} OR i = {count - 1})"
    found = ahead(f"SELECT t, v + hash(i) % 101 / 50 - 1 AS v FROM truth WHERE {is_kept}", 40, UNKNOWN)
    errors = np.abs(found - CON.sql(f"SELECT v FROM truth WHERE i >= {count} ORDER BY i").fetchnumpy()["v"])
    assert errors.mean() < 1.5
    assert errors.max() < 7


def test_a_given_period_is_used_and_may_count_working_days():
    rows = "SELECT DATE '2024-01-01' + (range // 5 * 7 + range % 5)::INTEGER AS t, range % 5 AS v FROM range(50)"
    for options in ("", ", period := 7", ", period := 5"):
        assert ahead(rows, 5, options) == pytest.approx(range(5), abs=0.01)
    assert np.ptp(ahead(rows, 5, ", period := 1")) < 2


def test_lines_constants_zeros_and_short_series():
    assert ahead("SELECT range AS t, 3 * range - 7 AS v FROM range(12)", 2) == pytest.approx([29, 32])
    assert ahead("SELECT range AS t, 0.1 AS v FROM range(30)", 1, select="forecast, lower, upper") == [(0.1,) * 3]
    assert ahead("SELECT range AS t, 0 AS v FROM range(2)", 1, select="forecast, lower, upper") == [(0, 0, 0)]
    assert ahead("SELECT range AS t, 50 - 5 * range AS v FROM range(10)", 3) == pytest.approx([0, 0, 0])
    assert ahead("SELECT range AS t, 20 - 5 * range AS v FROM range(10)", 1) == pytest.approx([-30])
    assert ahead("SELECT range AS t, 1 AS v, range > 0 AS g FROM range(3)", 1, ", by := 'g'", "g") == [True]


def test_rare_demand_is_forecast_at_its_mean():
    random = np.random.default_rng(0)
    demand = (random.random((200, 200)) < 0.1) * random.integers(1, 20, (200, 200))
    assert many(demand, 5)[0].mean() == pytest.approx(1, rel=0.15)


def test_a_spike_is_passed_over_and_a_new_level_is_followed():
    noise = "SELECT range AS t, 100 + hash(range) % 5 + {} AS v FROM range(80)"
    assert ahead(noise.format("if(range = 77, 900, 0)"), 1, select="forecast, upper")[0] == pytest.approx(
        (102, 105), abs=2
    )
    assert ahead(noise.format("if(range > 74, 60, 0)"), 1) == pytest.approx([162], abs=4)


@pytest.mark.parametrize("is_walk", [False, True])
def test_intervals_hold_their_share(is_walk):
    noise = np.random.default_rng(0).normal(size=(400, 110))
    values = noise.cumsum(axis=1) if is_walk else noise + 3 * (np.arange(110) % 7)
    _, lower, upper = many(values[:, :100], 10, DAYS)
    assert 0.86 < ((lower <= values[:, 100:]) & (values[:, 100:] <= upper)).mean() < 0.95


@given(st.lists(st.none() | st.integers(0, 3) | st.floats(1e-6, 1e9), min_size=2, max_size=60), st.integers(1, 200))
def test_any_series_gives_ordered_finite_bands_whatever_its_neighbours(values, horizon):
    values = np.array([1, 1, *values, 2, 2], float)
    alone = many(values[None], horizon, DAYS)[:, 0]
    middle, lower, upper = alone
    assert ((lower >= 0) & (lower <= middle) & (middle <= upper) & (upper < 1e16)).all()
    beside = many(np.array([np.arange(len(values)) % 7 - 3, values]), horizon, DAYS)[:, 1]
    assert beside == pytest.approx(alone, rel=1e-9)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("DATE '2024-01-01' + i // 2", "the time 2024-01-01 more than once in a series; make one row .* GROUP BY.* by"),
        ("DATE '2024-01-01' + to_microseconds((hash(i) % 1e11)::BIGINT)", "not evenly spaced; .* date_trunc"),
        ("DATE '2024-01-01' + to_minutes(if(i = 49, 570, 60 * i))", "the time 2024-01-01 09:30:00 between its steps"),
        ("202001 + i // 12 * 100 + i % 12", "dates as numbers, such as 202402; .*'%Y%m'"),
        ("20101 + i // 4 * 10 + i % 4", "dates as numbers, such as 20222; .*make_date"),
        ("strftime(TIMESTAMP '2024-04-29' + to_hours(i), '%Y%m%d%H')::BIGINT", "dates as numbers, .*'%Y%m%d%H'"),
        (f"if(i = 49, DATE '2019-01-10', {MONTHS})", "the time 2019-01-10 between its steps"),
        (f"if(i = 49, DATE '2016-12-10', {MONTHS})", "the time 2016-12-10 between its steps"),
        ("strftime(DATE '2020-12-01' + i, '%d %b %Y')", "is text but holds dates"),
        ("i / 2", "holds a fraction"),
        ("(78 + i)::TINYINT", "cannot hold the times to come"),
        ("if(i = 0, 'infinity', DATE '2024-01-01' + i)", "holds an infinity"),
        ("if(i = 0, -(10 ^ 15)::BIGINT, i)", "look for a wrong time in column 't'"),
    ],
)
def test_times_that_make_no_series_are_refused(time, message):
    with pytest.raises(duckdb.Error, match=message):
        ahead(f"SELECT {time} AS t, i AS v FROM (SELECT range::INTEGER AS i FROM range(50))", 1, select="*")


def test_m3_is_forecast_as_well_as_by_ets_and_theta_together(con, shared):
    shared("data/m3.parquet", "data/m3_peers.csv")
    found = con.sql("""
        WITH past AS (FROM m3 WHERE NOT is_test), scales AS (
            SELECT series, avg(change) AS scale FROM (
                SELECT series, abs(value - lag(value, CASE part[4] WHEN 'm' THEN 12 WHEN 'q' THEN 4 ELSE 1 END)
                                           OVER (PARTITION BY series ORDER BY day)) AS change FROM past
            ) GROUP BY ALL
        )
        SELECT count(*), avg(abs(forecast - value) / scale) / any_value(mase), avg((value BETWEEN lower AND upper)::INT)
        FROM forecast('past', 'value', 'day', 18, by := 'series') ours
        JOIN m3 ON m3.series = ours.series AND day = time JOIN scales ON scales.series = ours.series
        JOIN (FROM m3_peers WHERE peer = 'mean of both') USING (part) GROUP BY part ORDER BY part""").fetchall()
    counts, ratios, shares = zip(*found, strict=True)
    assert counts == (1428 * 18, 756 * 8, 645 * 6)
    assert max(ratios) <= 1
    assert min(shares) >= 0.85 and max(shares) <= 0.95
