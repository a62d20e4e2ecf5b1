"""`change_points` on series whose changes are known."""

from datetime import date, timedelta

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from null_data import WEEK, load_series

from duckmine.kernels.experiments.stretches import Errors, best_split, shapes_of

pytestmark = pytest.mark.filterwarnings("error")

DAYS = np.arange(400)


def changes(con, values=None, arguments=""):
    """Rows of the step, the kind, before and after."""
    if values is not None:
        load_series(con, values)
    call = f"change_points('series', 'value', 'day'{arguments})"
    return con.sql(f"SELECT time - DATE '2021-01-01', kind, before, after FROM {call}").fetchall()


def level(step, before, after, within=0.03):
    return step, "level", pytest.approx(before, rel=within, abs=1e-9), pytest.approx(after, rel=within, abs=1e-9)


def noise(size=400, seed=0):
    return np.random.default_rng(seed).normal(size=size)


@pytest.mark.parametrize("step", [7, 150, 393])
def test_a_lasting_fall_is_one_change_on_its_first_day(con, step):
    values = 100 * WEEK[DAYS % 7] / WEEK.mean() * np.where(step > DAYS, 1, 0.7) * np.exp(0.03 * noise())
    assert changes(con, values) == [level(step, 100, 70)]


def test_every_large_step_is_dated_exactly(con):
    load_series(con, 100 + noise((200, 100)) + 30 * (DAYS[:100] >= 60))
    found = con.sql("SELECT time, count(*) FROM change_points('series', 'value', 'day', by := 'run') GROUP BY ALL")
    assert dict(found.fetchall())[date(2021, 1, 1) + timedelta(60)] == 200


def test_a_new_slope_is_a_trend_with_the_rise_per_step(con):
    [(step, kind, before, after)] = changes(con, 100 + 0.1 * DAYS + 0.4 * (DAYS - 250).clip(0) + 2 * noise())
    assert (kind, before, after) == ("trend", pytest.approx(0.1, abs=0.02), pytest.approx(0.5, abs=0.04))
    assert abs(step - 250) <= 6


@pytest.mark.parametrize("days, count", [(1, 0), (6, 0), (7, 2), (30, 2)])
def test_an_outage_is_a_change_once_it_lasts_a_week(con, days, count):
    found = changes(con, (100 + 3 * noise()) * ((DAYS < 200) | (200 + days <= DAYS)))
    assert [row[0] for row in found] == [200, 200 + days][:count]


@pytest.mark.parametrize(
    "values, expected",
    [
        (np.full(50, 0.1), []),
        (np.zeros(50), []),
        (3.0 * DAYS, []),
        (1.02**DAYS, []),
        (np.sin(DAYS / 5), []),
        (np.where(DAYS == 90, 9, 5), []),
        (np.repeat([100, 200], 12), [level(12, 100, 200, 1e-6)]),
        (np.repeat([-5, 0, 5], 40), [level(40, -5, 0, 1e-6), level(80, 0, 5, 1e-6)]),
        (np.repeat([0, 3], [90, 10]), [level(90, 0, 3, 1e-6)]),
    ],
)
def test_series_with_no_noise(con, values, expected):
    assert changes(con, values) == expected


def test_a_count_that_takes_off_is_not_all_spikes(con):
    values = np.random.default_rng(0).poisson(np.where(DAYS < 370, 2, 200))
    assert changes(con, values) == [level(370, 2, 200, 0.1)]


def test_a_step_does_not_echo_through_a_yearly_season(con):
    days = np.arange(1100)
    values = 100 * (1 + 0.2 * np.sin(days / 365.25 * 2 * np.pi)) * np.where(days < 600, 1, 0.7)
    assert changes(con, values * np.exp(0.04 * noise(1100))) == [level(600, 100, 70, 0.05)]


def test_recurring_promotions_are_no_changes_but_a_step_among_them_is(con):
    lengths = np.random.default_rng(0).integers([8, 20], [14, 34], (30, 2)).ravel()
    values = 100 + 20 * np.repeat(np.arange(60) % 2 == 0, lengths)[:1000] + 2 * noise(1000)
    assert changes(con, values) == []
    assert [row[:2] for row in changes(con, values + 100 * (np.arange(1000) >= 600))] == [(600, "level")]


def test_absent_days_can_be_zeros_and_the_change_may_fall_on_one(con):
    load_series(con, np.random.default_rng(0).poisson(np.where(DAYS < 300, 20, 0.2)))
    con.execute("DELETE FROM series WHERE value = 0 OR day = DATE '2021-01-01' + 300")
    with pytest.raises(duckdb.Error, match="absent := 'zero'"):
        changes(con)
    [(step, _, before, after)] = changes(con, arguments=", absent := 'zero'")
    assert (step, before, after) == (300, pytest.approx(20, abs=1), pytest.approx(0.2, abs=0.15))


def test_holidays_are_taken_out(con):
    days = np.datetime64("2021-01-01") + np.arange(1200)
    since_christmas = (days - (days + 10).astype("datetime64[Y]").astype("datetime64[D]") + 7).astype(int)
    values = 100 * np.where(abs(since_christmas) <= 4, 0.5, 1) + 2 * noise(1200)
    assert len(changes(con, values, ", period := 7")) >= 6
    assert changes(con, values, ", period := 7, holidays := 'US'") == []


@pytest.mark.parametrize(
    "time", ["range", "TIMESTAMP '2020-01-01' + INTERVAL (range) HOUR",
             "(DATE '2000-01-01' + INTERVAL (range) MONTH)::DATE",
             "TIMESTAMPTZ '2020-01-01' + INTERVAL (range) DAY"],
)  # fmt: skip
def test_the_time_keeps_its_type(con, time):
    con.execute(f"""SET TimeZone = 'America/New_York'; CREATE TABLE t AS
        SELECT range, {time} AS t, (hash(range) % 10 + 30 * (range >= 130)::INTEGER)::INTEGER AS x FROM range(200)""")
    assert con.sql("SELECT range FROM change_points('t', 'x', 't') JOIN t ON time = t").fetchall() == [(130,)]


def test_groups_on_many_threads_equal_separate_calls(con):
    values = 100 + 4 * noise((200, 400)) + 20 * (100 + np.arange(200)[:, None] <= DAYS)
    values[::2] *= WEEK[DAYS % 7]
    load_series(con, values)
    con.execute("SET threads = 4; CREATE TABLE shuffled AS FROM series ORDER BY hash(value)")
    found = con.sql("FROM change_points('shuffled', 'value', 'day', by := 'run')").df()
    for run in (0, 1, 199):
        expected = found[found.run == run][["before", "after"]]
        np.testing.assert_allclose([row[2:] for row in changes(con, values[run])], expected, rtol=1e-9)


def test_too_short_a_series_is_refused(con):
    with pytest.raises(duckdb.Error, match="needs at least 10"):
        changes(con, np.arange(9))


def squared_errors(columns, values, phi):
    """By generalised least squares."""
    rows = np.arange(len(values))
    whitening = np.linalg.inv(np.linalg.cholesky(phi ** abs(rows[:, None] - rows) / (1 - phi**2)))
    design, target = whitening @ np.column_stack(columns), whitening @ values
    return ((target - design @ np.linalg.lstsq(design, target)[0]) ** 2).sum()


@given(st.integers(0, 999), st.sampled_from([0.0, 0.5, 0.95]))
def test_splits_and_shapes_equal_brute_force(seed, phi):
    random = np.random.default_rng(seed)
    times, values = 1.0 * random.integers(1, 4, 24).cumsum(), random.normal(size=24).cumsum()
    ones, later = np.ones(24), 1.0 * (np.arange(24) >= 10)

    def cost(rows):
        flat = squared_errors([ones[rows]], values[rows], phi)
        return min(flat, squared_errors([ones[rows], times[rows]], values[rows], phi) + 3)

    costs = {row: cost(slice(row)) + cost(slice(row, None)) for row in range(5, 20)}
    row, saving = best_split(times, values, 0, 24, 5, Errors(phi, 1.0, 3.0), np.empty(24))
    assert (row, saving) == (min(costs, key=costs.get), pytest.approx(cost(slice(None)) - min(costs.values())))

    bends = {row: squared_errors([ones, times, (times - times[row - 1]).clip(0)], values, phi) for row in range(5, 20)}
    others = [[], [later], [later, later * times], [times**2, times**3]]
    line, step, both, curve = (squared_errors([ones, times, *each], values, phi) for each in others)
    expected = line, step, min(bends.values()), both, curve, min(bends, key=bends.get)
    assert shapes_of(times, values, 10, 5, phi) == pytest.approx(expected)
