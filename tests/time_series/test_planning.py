"""Forecasts with features, holidays, related series, totals and absent steps, on sales whose truth is known."""

from datetime import date, timedelta

import duckdb
import holidays
import numpy as np
import pytest
from series_cases import CON, DAYS, MONTHS, WEEKS, ahead, draw, hidden, many

FEATURES = ", features := ['price', 'promoted']"


def promoted_sales(series, steps, usual):
    """The mean sales, their features, and the sales. The elasticity is -2, and a promotion doubles them."""
    random = np.random.default_rng(0)
    price, promoted = random.choice([4.0, 4.5, 5.0], (series, steps)), random.random((series, steps)) < 0.15
    means = usual * random.lognormal(0, 0.5, (series, 1)) * (price / 5) ** -2 * (1 + promoted)
    return means, {"price": price, "promoted": promoted}, random.poisson(means)


@pytest.mark.parametrize(
    ("series", "steps", "usual", "time", "how", "tolerance"),
    [
        (20, 48, 400, MONTHS, "by", 0.04),
        (20, 110, 100, WEEKS, "by", 0.04),
        (60, 110, 30, WEEKS, "series", 0.05),
        (60, 200, 0.5, DAYS, "series", 0.17),
        (1, 2500, 100, DAYS, "by", 0.03),
    ],
)
def test_prices_and_promotions_have_their_true_effects(series, steps, usual, time, how, tolerance):
    means, features, sales = promoted_sales(series, steps, usual)
    middle, lower, upper = many(hidden(sales, 8), 8, time, f", {how} := 's'{FEATURES}", **features)
    truth, is_promoted = means[:, -8:], features["promoted"][:, -8:]
    assert np.abs(middle / truth - 1).mean() < tolerance
    assert middle[is_promoted].sum() == pytest.approx(truth[is_promoted].sum(), rel=tolerance)
    later = np.random.default_rng(1).poisson(truth, (50, *truth.shape))
    assert 0.85 < ((lower <= later) & (later <= upper)).mean() < 0.97


@pytest.mark.parametrize("lift", [0.1, 5, 30])
@pytest.mark.parametrize("how", ["by", "series"])
def test_a_strong_effect_on_rare_sales_is_found(lift, how):
    random = np.random.default_rng(0)
    promoted = (random.random((20, 400)) < 0.06) | (np.arange(400) == 399)
    sales = hidden(random.poisson(0.8 * np.where(promoted, lift, 1)), 1)
    found = many(sales, 1, DAYS, f", {how} := 's', features := 'promoted'", promoted=promoted)[0]
    assert found.mean() == pytest.approx(0.8 * lift, rel=0.12, abs=0.15)


def test_effects_add_where_that_fits_and_categories_have_their_own():
    random = np.random.default_rng(0)
    degrees, kind = 10 * random.normal(size=(10, 200)), random.integers(3, size=(10, 200))
    means = np.arange(200) + 2 * degrees + np.array([0, 30, -10])[kind] + 100
    options = ", by := 's', features := ['degrees', 'kind']"
    values, names = hidden(means + random.normal(size=means.shape), 5), np.array(["none", "tv", "rain"])[kind]
    assert np.abs(many(values, 5, DAYS, options, degrees=degrees, kind=names)[0] - means[:, -5:]).mean() < 1


def test_features_and_holidays_that_do_nothing_cost_little():
    random = np.random.default_rng(0)
    values, features = (
        100 + 10 * random.normal(size=(40, 780)),
        {f"x{n}": random.normal(size=(40, 780)) for n in range(12)},
    )
    options = f", by := 's', features := {list(features)}, holidays := 'US'"
    errors = many(hidden(values, 60), 60, DAYS, options, **features)[0] - 100
    assert np.sqrt((errors**2).mean()) < 2.2


@pytest.mark.parametrize("how", ["by", "series"])
def test_a_holiday_is_followed_as_it_moves_with_the_days_around_it(how):
    days = [date(2021, 1, 1) + timedelta(number) for number in range(1215)]
    names = holidays.country_holidays("DE", "BY", range(2021, 2026), language="en_US")
    means = np.array(
        [0 if day in names else 200 if names.get(day + timedelta(1)) == "Good Friday" else 100 for day in days]
    )
    values = means * (1 + 0.05 * np.random.default_rng(0).normal(size=(3, 1215)))
    found = many(values[:, :-45], 45, DAYS, f", {how} := 's', holidays := 'de-by'")[0]
    assert sorted(set(means[-45:])) == [0, 100, 200]
    assert np.abs(found - means[-45:]).max() < 15


def test_rare_and_common_sales_share_a_holiday():
    is_july_4 = np.isin(np.arange(920), [184, 549, 914])
    means = np.array([0.5] * 20 + [300])[:, None] * np.where(is_july_4, 6, 1)
    found = many(np.random.default_rng(0).poisson(means)[:, :910], 10, DAYS, ", series := 's', holidays := 'US'")[0]
    assert found[-1] == pytest.approx(means[-1, 910:], rel=0.15)
    assert found[:-1, 4].mean() == pytest.approx(3, rel=0.25)


def test_easter_moves_between_months_and_weeks():
    easters = [
        holidays.country_holidays("DE", years=year, language="en_US").get_named("Good Friday")[0]
        for year in range(2015, 2026)
    ]
    in_months = np.array(
        [any((day.year - 2015) * 12 + day.month - 1 == step for day in easters) for step in range(120)]
    )
    in_weeks = np.array([any((day - date(2021, 1, 4)).days // 7 == step for day in easters) for step in range(228)])
    for flags, time in ((in_months, MONTHS), (in_weeks, WEEKS)):
        values = 100 + 50 * flags + np.random.default_rng(0).normal(size=len(flags))
        found = many(values[:-12], 12, time, ", holidays := 'DE'")[0, 0]
        assert flags[-12:].any() and np.abs(found - values[-12:]).max() < 8


def test_a_new_product_borrows_the_season_and_the_effects_of_old_ones():
    random = np.random.default_rng(0)
    promoted = random.random((12, 54)) < 0.2
    promoted[0] = np.arange(54) == 50
    means = 100 * (1 + 0.5 * np.sin(np.arange(54) * np.pi / 6)) * (1 + promoted)
    values = hidden(means * (1 + 0.03 * random.normal(size=means.shape)), 6)
    values[0, :45] = values[1] = np.nan
    middle, lower, upper = many(values, 6, MONTHS, ", series := 's', features := 'promoted'", promoted=promoted)
    assert middle[0] == pytest.approx(means[0, -6:], rel=0.12)
    assert ((lower[1] < middle[1]) & (middle[1] < upper[1])).all() and middle[1].mean() == pytest.approx(
        means[1, -6:].mean(), rel=0.5
    )


@pytest.mark.parametrize("how", ["by", "series"])
def test_sales_with_no_rows_for_zeros_need_absent_and_then_start_at_the_tables_end(how):
    draw(np.random.default_rng(0).random((60, 300)) < 0.2)
    with pytest.raises(duckdb.Error, match=r"have no row, and no value is 0; .* absent := 'zero'"):
        ahead("FROM drawn WHERE v > 0", 3, f", {how} := 's'")
    found = ahead(
        "FROM drawn WHERE v > 0",
        3,
        f", {how} := 's', absent := 'zero'",
        "count(*), min(time), max(time), avg(forecast)",
    )
    assert found[0] == (180, date(2021, 10, 28), date(2021, 10, 30), pytest.approx(0.2, abs=0.02))
    assert ahead("FROM drawn WHERE v > 0", 3, f", {how} := 's', absent := 'unknown'", "avg(forecast)") == [
        pytest.approx(1)
    ]


def test_a_tenth_of_the_steps_may_be_absent_and_a_null_is_not_zero():
    rows = "SELECT range AS t, 5 AS v FROM range(100) WHERE range NOT BETWEEN 50 AND {}"
    assert ahead(rows.format(59), 1) == [5]
    with pytest.raises(duckdb.Error, match="11% of the steps"):
        ahead(rows.format(60), 1)
    assert ahead("SELECT range AS t, if(range % 5 = 2, NULL, 5) AS v FROM range(100)", 1, ", absent := 'zero'") == [5]


@pytest.mark.slow
def test_the_tables_end_holds_for_groups_that_do_not_fit_in_memory_together(new_con):
    new_con.execute("""SET threads = 2; SET memory_limit = '60MB';
        CREATE TABLE sold AS SELECT range // 500 AS s, range % 500 AS t, 1 AS v FROM range(900_000)
        WHERE hash(range) % 9 > 0 AND t < 400 OR range = 499""")
    found = new_con.sql("SELECT min(time), max(time) FROM forecast('sold', 'v', 't', 1, by := 's', absent := 'zero')")
    assert found.fetchall() == [(500, 500)]


def test_totals_are_a_rollup_whose_keys_keep_their_types():
    draw(promoted_sales(12, 60, 50)[2], WEEKS)
    rows = "SELECT s % 2 = 0 AS g, DATE '2020-01-01' + s // 4 AS a, nullif(s % 4, 0) / 2 AS b, t, v FROM drawn"
    call = "forecast('s', 'v', 't', 2, by := 'g', series := ['a', 'b'], totals := true)"
    CON.execute(f"CREATE OR REPLACE TABLE planned AS WITH s AS ({rows}) FROM {call}")
    assert CON.table("planned").columns == ["g", "a", "b", "time", "forecast", "lower", "upper", "total"]
    sums = "SELECT g, a, b, time, bit_count(grouping(a, b)), sum(forecast) FROM planned WHERE total = 0"
    expected = CON.sql(f"{sums} GROUP BY g, time, ROLLUP (a, b) ORDER BY ALL").fetchall()
    found = CON.sql("SELECT g, a, b, time, total, forecast FROM planned ORDER BY ALL").fetchall()
    assert found == [(*row[:-1], pytest.approx(row[-1], rel=1e-12)) for row in expected]


@pytest.mark.parametrize("shared_noise", [0, 5])
def test_a_total_has_an_interval_of_its_own(shared_noise):
    random = np.random.default_rng(0)
    values = 100 + 5 * random.normal(size=(40, 10, 90)) + shared_noise * random.normal(size=(40, 1, 90))
    draw(values.reshape(400, 90)[:, :80])
    options = ", by := 'g', series := 's', totals := true"
    found = np.array(ahead("SELECT *, s // 10 AS g FROM drawn", 10, options, "lower, upper, total"))
    lower, upper = found[found[:, 2] == 1, :2].T.reshape(2, 40, 10)
    sums = values[:, :, 80:].sum(axis=1)
    assert 0.84 < ((lower <= sums) & (sums <= upper)).mean() < 0.96


def test_a_horizon_far_beyond_the_history_stays_within_reason():
    values = np.random.default_rng(0).lognormal(0, 1.5, (30, 100))
    middle, _, upper = many(values, 1000, DAYS, ", series := 's', level := 0.99")
    assert np.median(middle) < 3 * values.mean()
    assert upper.max() < 1000 * values.max()


def test_a_step_with_no_row_in_the_plan_is_closed():
    _, features, sales = promoted_sales(3, 40, 50)
    draw(hidden(sales, 3), WEEKS, **features)
    options = f", series := 's', totals := true{FEATURES}"
    found = ahead("FROM drawn WHERE (s, i) <> (1, 38) AND NOT (s = 2 AND i > 36)", 3, options, "s, total")
    assert found == [(0, 0)] * 3 + [(1, 0)] * 2 + [(None, 1)] * 3


def test_a_plan_may_begin_before_the_sales_end():
    _, features, sales = promoted_sales(1, 40, 50)
    draw(hidden(sales, 3), WEEKS, **features)
    overlapping = "FROM drawn UNION ALL SELECT * REPLACE (NULL AS v) FROM drawn WHERE i BETWEEN 30 AND 36"
    assert ahead(overlapping, 3, FEATURES) == ahead("FROM drawn", 3, FEATURES)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            "FROM drawn WHERE i < 39",
            FEATURES,
            "needed up to 2021-10-04, but the rows end at 2021-09-27; .*UNION ALL BY NAME",
        ),
        (
            "SELECT * REPLACE (if(i = 38, NULL, price) AS price) FROM drawn",
            FEATURES,
            "'price' .* missing for 2021-09-27",
        ),
        ("SELECT * REPLACE (if(i = 38, 450, price) AS price) FROM drawn", FEATURES, "is 450 .* ran from 4 to 5 before"),
        ("SELECT * REPLACE (if(i = 38, 0, price) AS price) FROM drawn", FEATURES, "'price' in features is 0 "),
        ("SELECT * REPLACE (i = 38 AS promoted) FROM drawn", FEATURES, "is 1 .* was always 0 before"),
        ("SELECT *, ['a', 'b', 'c'][1 + i % 2 + i // 39] AS k FROM drawn", ", features := 'k'", "is 'c' .* never was"),
        ("FROM drawn", ", features := 'v'", "is the value"),
        ("FROM drawn", ", holidays := 'Narnia'", "no country 'Narnia'"),
        ("FROM drawn", ", holidays := 'DE-XX'", "no region 'DE-XX'; .*'DE-BY'"),
        ("SELECT i AS t, v FROM drawn", ", holidays := 'US'", "holidays needs dates"),
        ("FROM drawn", ", totals := true", "name the columns that tell them apart in series"),
        ("FROM drawn", ", series := 's', by := 's'", "in both series and by"),
        ("SELECT *, 1 AS lower FROM drawn", ", series := 'lower'", "has the name of a result column"),
        ("SELECT *, if(i < 9, 'a', 'A ') AS k FROM drawn", ", series := 'k'", "spells one series in two ways"),
        ("FROM drawn", ", absent := 'none'", "absent must be one of"),
    ],
)
def test_a_bad_plan_is_refused(rows, options, message):
    _, features, sales = promoted_sales(1, 40, 50)
    draw(hidden(sales, 3), WEEKS, **features)
    with pytest.raises(duckdb.Error, match=message):
        ahead(rows, 3, options, "*")


def test_by_and_seed_keep_their_places_in_a_positional_call():
    assert ahead("SELECT range % 2 AS g, range // 2 AS t, 3 AS v FROM range(20)", 1, ", 1, 0.8, 'g', 5", "g") == [0, 1]


@pytest.mark.parametrize(("old", "new"), [("LosAngeles", "Los Angeles"), ("007", "7"), ("a_1", "A-1")])
def test_a_series_that_the_plan_spells_otherwise_is_refused(old, new):
    _, features, sales = promoted_sales(2, 40, 50)
    draw(hidden(sales, 3), WEEKS, **features)
    rows = f"SELECT *, if(s = 0, 'other', if(i < 37, '{old}', '{{}}')) AS k FROM drawn"
    with pytest.raises(duckdb.Error, match=f"no value in the series '{new}', .* no plan in the series '{old}'"):
        ahead(rows.format(new), 3, f", series := 'k'{FEATURES}")
    assert len(ahead(rows.format("successor"), 3, f", series := 'k'{FEATURES}")) == 6


@pytest.mark.parametrize("price", ["NULL", "450"])
def test_a_bad_plan_is_refused_with_the_name_of_its_series(price):
    _, features, sales = promoted_sales(3, 40, 50)
    draw(hidden(sales, 3), WEEKS, **features)
    rows = f"SELECT * REPLACE (if(i = 38 AND s = 1, {price}, price) AS price), 'north' AS k FROM drawn"
    with pytest.raises(duckdb.Error, match="a step to come in the series 'north', '1'"):
        ahead(rows, 3, f", series := ['k', 's']{FEATURES}")


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["60MB", "2GB"])
@pytest.mark.parametrize(("gappy", "lowest", "is_refused"), [(150, 1, False), (1800, 0, False), (600, 1, True)])
def test_absent_steps_are_judged_by_the_whole_table_at_any_memory_limit(new_con, memory, gappy, lowest, is_refused):
    new_con.execute(f"""SET threads = 2; SET memory_limit = '{memory}';
        CREATE TABLE sold AS SELECT range // 500 AS s, range % 500 AS t, if(range = 899_999, {lowest}, 1) AS v
        FROM range(900_000) WHERE s >= {gappy} OR hash(range) % 2 = 0 OR t = 499""")
    query = "SELECT count(*) FROM forecast('sold', 'v', 't', 1, by := 's', period := 1)"
    if is_refused:
        with pytest.raises(duckdb.Error, match=r"of a group .* have no row"):
            new_con.sql(query).fetchall()
    else:
        assert new_con.sql(query).fetchall() == [(1800,)]


@pytest.mark.parametrize("options", [", by := 's'", ", by := 'g', series := 's'"])
def test_steps_that_all_groups_lack_are_ambiguous_too(options):
    draw(np.ones((4, 200)))
    with pytest.raises(duckdb.Error, match="have no row"):
        ahead("SELECT *, s % 2 AS g FROM drawn WHERE hash(i) % 4 > 0", 1, options)


@pytest.mark.parametrize("series", [1, 5])
def test_one_huge_sale_is_not_the_effect_of_a_holiday(series):
    random = np.random.default_rng(0)
    amounts = (random.random((series, 540)) < 0.2) * random.lognormal(3, 0.7, (series, 540))
    usual = amounts.mean()
    amounts[0, 184] = 3000
    july_4 = many(amounts, 14, DAYS, ", series := 's', holidays := 'US'")[0, :, 9]
    assert july_4.max() < 4 * usual


def test_a_holiday_seen_once_counts_if_many_rare_products_show_it():
    sales = np.random.default_rng(0).poisson(np.where(np.arange(540) == 184, 15, 0.5), (30, 540))
    assert many(sales, 14, DAYS, ", series := 's', holidays := 'US'")[0, :, 9].mean() == pytest.approx(15, rel=0.15)


@pytest.mark.parametrize("noise", [1, 4])
def test_a_week_is_named_for_its_holiday_and_not_for_the_day_off_in_its_place(noise):
    # Christmas of 2010 was a Saturday, so the Friday that begins its week was off.
    means = np.where(np.isin(np.arange(100), [46, 98]), 170, 100)
    values = means + noise * np.random.default_rng(0).normal(size=(5, 100))
    found = many(values[:, :91], 9, "DATE '2010-02-05' + 7 * i", ", series := 's', holidays := 'US'")[0]
    assert np.abs(found - means[91:]).max() < 10
