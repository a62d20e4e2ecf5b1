"""`lifetime_value` against the paper's formulas, on shops whose truth is known, and on CDNOW."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy.optimize import minimize
from scipy.special import gammaln, hyp2f1

START = np.datetime64("2024-01-01")
CALL = "lifetime_value('sales', 'customer', 'day', 'amount', INTERVAL 180 DAYS{})"
HELD_OUT = CALL.format(", until := DATE '2024-12-31'")  # day 365


def load_shop(con, rate, lifetime, mean, spread=0.4, first_share=1.0):
    """Each customer joins within 300 days, and buys on each day of their lifetime with the chance `rate`."""
    random = np.random.default_rng(1)
    days = np.arange(546) - random.integers(300, size=len(rate))[:, None]
    buys = (days == 0) | ((days > 0) & (days <= lifetime[:, None]) & (random.random(days.shape) < rate[:, None]))
    customer, day = np.nonzero(buys)
    amount = mean[customer] * random.lognormal(-(spread**2) / 2, spread, len(day))
    amount[days[buys] == 0] *= first_share
    con.from_arrow(pa.table({"customer": customer, "day": START + day, "amount": amount})).create("sales")
    return days[:, 365] < lifetime


def shop(count=3000, **changes):
    random = np.random.default_rng(0)
    usual = {
        "rate": random.gamma(0.8, 0.04, count),
        "lifetime": random.exponential(1 / random.gamma(1.2, 1 / 300, count)),
        "mean": random.lognormal(3, 0.5, count),
    }
    return usual | {name: change(random, count) if callable(change) else change for name, change in changes.items()}


def answers(con, call=HELD_OUT):
    return con.sql(f"FROM {call}").fetchnumpy()


def against_later_sales(con, call=HELD_OUT, until="2024-12-31", days=180):
    """The expected purchases and value over the real ones, and the root mean square error of the value."""
    return con.sql(f"""
        WITH later AS (
            SELECT customer, count(DISTINCT day) AS n, sum(amount) AS value FROM sales
            WHERE day > '{until}' AND day <= DATE '{until}' + {days} GROUP BY ALL)
        SELECT sum(expected_purchases) / sum(n), sum(expected_value) / sum(value),
               sqrt(avg((expected_value - coalesce(value, 0)) ^ 2))
        FROM {call} LEFT JOIN later USING (customer)""").fetchall()[0]


def papers_log_likelihood(r, alpha, s, beta, x, t_x, age):
    """And the chance to be active: the closed forms, with Gauss's hypergeometric function."""
    larger = max(alpha, beta)
    second = s + 1 if alpha >= beta else r + x

    def tail(t):
        return hyp2f1(r + s + x, second, r + s + x + 1, abs(alpha - beta) / (larger + t)) / (larger + t) ** (r + s + x)

    active = (alpha + age) ** -(r + x) * (beta + age) ** -s
    total = active + s / (r + s + x) * (tail(t_x) - tail(age))
    return (gammaln(r + x) - gammaln(r) + r * np.log(alpha) + s * np.log(beta) + np.log(total)).sum(), active / total


@pytest.mark.slow
def test_purchases_are_those_of_the_papers_formulas(con):
    load_shop(con, **shop(1500))
    history = con.sql("""
        SELECT count(*) - 1, (max(day) - min(day)) / 7, (DATE '2024-12-31' - min(day)) / 7
        FROM sales WHERE day <= '2024-12-31' GROUP BY customer ORDER BY customer""")
    x, t_x, age = history.fetchnumpy().values()
    fit = minimize(lambda point: -papers_log_likelihood(*np.exp(point), x, t_x, age)[0], np.log([1, 4, 1, 40]))
    r, alpha, s, beta = np.exp(fit.x)
    p_active = papers_log_likelihood(r, alpha, s, beta, x, t_x, age)[1]
    weeks_active = (beta + age) / (s - 1) * (1 - ((beta + age) / (beta + age + 180 / 7)) ** (s - 1))
    found = answers(con)
    assert found["purchases"].tolist() == (x + 1).tolist()
    assert found["p_active"] == pytest.approx(p_active, abs=1e-3)
    assert found["expected_purchases"] == pytest.approx(p_active * (r + x) / (alpha + age) * weeks_active, rel=3e-3)


SHOPS = {
    "usual": {},
    "nobody leaves": {"lifetime": lambda _, count: np.full(count, np.inf)},
    "all alike": {"rate": lambda _, count: np.full(count, 0.03), "mean": lambda _, count: np.full(count, 9.0)},
    "most never return": {"lifetime": lambda random, count: np.where(random.random(count) < 0.7, 0, np.inf)},
    "nearly daily": {"rate": lambda random, count: random.uniform(0.5, 1, count)},
    "some are huge": {"mean": lambda random, count: random.lognormal(5, 1.2, count)},
    "two plans": {"mean": lambda random, count: random.choice([10.0, 50.0], count), "spread": 0},
    "a free trial": {"first_share": 0},
    "a cheap trial": {"first_share": 0.1},
}


@pytest.mark.parametrize("name", SHOPS)
def test_the_held_out_months_bring_what_was_expected(con, name):
    is_active = load_shop(con, **shop(**SHOPS[name]))
    purchases, value, _ = against_later_sales(con)
    assert purchases == pytest.approx(1, abs=0.07)
    assert value == pytest.approx(1, abs=0.1)
    assert answers(con)["p_active"].mean() == pytest.approx(is_active.mean(), abs=0.08)


def test_one_purchase_long_ago_is_no_sign_of_life(con):
    is_active = load_shop(con, **shop())
    found = answers(con)
    once = found["purchases"] == 1
    assert found["p_active"][once].max() < 0.9
    assert found["p_active"][once].mean() == pytest.approx(is_active[once].mean(), abs=0.08)


def test_nor_is_it_sure_where_nobody_is_seen_to_leave(con):
    load_shop(con, **shop(300, **SHOPS["nobody leaves"]))
    found = answers(con)
    assert found["p_active"][found["purchases"] == 1].max() < 0.99


@pytest.mark.parametrize("gone", [0, 0.1])
def test_a_few_resellers_do_not_hide_those_who_never_return(con, gone):
    def rate(random, count):
        return np.where(random.random(count) < 0.06, random.gamma(1, 0.1, count), random.gamma(2, 0.005, count))

    def lifetime(random, count):
        return np.where(random.random(count) < gone, 0, np.inf)

    is_active = load_shop(con, **shop(8000, rate=rate, lifetime=lifetime))
    found = answers(con)
    once = found["purchases"] == 1
    assert found["p_active"][once].mean() == pytest.approx(is_active[once].mean(), abs=0.12)
    assert against_later_sales(con)[0] == pytest.approx(1, abs=0.04)


def test_a_customer_who_bought_once_is_valued_by_that_purchase(con):
    made = shop(**SHOPS["two plans"])
    load_shop(con, **made)
    found = answers(con)
    assert found["expected_value"] / found["expected_purchases"] == pytest.approx(made["mean"], rel=1e-3)


def test_lines_of_a_day_are_one_purchase_and_timestamps_and_day_numbers_are_days(con):
    load_shop(con, **shop(300))
    expected = answers(con)
    con.execute("""
        ALTER TABLE sales RENAME TO whole;
        CREATE TABLE sales AS
        SELECT printf('C%04d', customer) AS customer, day + INTERVAL (7 * range) HOURS AS day,
               (amount / 4)::DECIMAL(18, 9) AS amount, whole.day - DATE '2024-01-01' AS number
        FROM whole, range(4) ORDER BY hash(customer, range);
        SET threads = 4""")
    for call in (HELD_OUT, "lifetime_value('sales', 'customer', 'number', 'amount', 180, until := 365)"):
        found = answers(con, call)
        for name in list(expected)[1:]:
            assert found[name] == pytest.approx(expected[name], rel=1e-5)


@pytest.mark.parametrize("rate", [0.005, 0.05])
def test_returns_lower_the_value_and_are_no_purchases(con, rate):
    load_shop(con, **shop(4000, rate=np.full(4000, rate)))
    con.execute("DELETE FROM sales WHERE day > '2024-12-30'")
    before = answers(con)
    con.execute("""
        INSERT INTO sales SELECT customer, day + 1, -amount FROM sales WHERE hash(customer, day) % 4 = 0;
        INSERT INTO sales VALUES (-1, '2024-05-01', -20), (NULL, '2024-05-01', 5), (-2, NULL, 5)""")
    first, *_ = con.sql(f"FROM {HELD_OUT}").fetchall()
    after = con.sql(f"FROM {HELD_OUT} WHERE customer >= 0").fetchnumpy()
    assert first == (-1, 0, None, None, None)
    assert after["expected_purchases"] == pytest.approx(before["expected_purchases"])
    assert after["expected_value"].sum() / before["expected_value"].sum() == pytest.approx(0.75, abs=0.03)
    assert after["expected_value"].min() >= 0


def test_orders_that_are_returned_in_full_count_alike_in_any_row_order(con):
    load_shop(con, **shop(1000))
    con.execute("""
        INSERT INTO sales SELECT customer, day, -amount * share FROM sales, unnest([0.1, 0.2, 0.7]) parts(share)
        WHERE customer % 5 = 0""")
    expected = answers(con)["expected_value"]
    con.execute("CREATE OR REPLACE TABLE sales AS FROM sales ORDER BY hash(amount)")
    assert answers(con)["expected_value"] == pytest.approx(expected, rel=1e-9)


def test_a_subscription_that_nobody_ends_goes_on(con):
    con.execute("""
        CREATE TABLE sales AS
        SELECT customer, DATE '2023-01-01' + (customer % 360 + 30 * month)::INTEGER AS day, 9.99 AS amount
        FROM range(500) customers(customer), range(40) months(month)""")
    found = answers(con)
    assert found["p_active"].min() > 0.99
    assert found["expected_value"] == pytest.approx(np.full(500, 6 * 9.99), rel=0.04)


def test_a_group_that_cannot_tell_gets_nulls(con):
    load_shop(con, **shop(300))
    con.execute("CREATE OR REPLACE TABLE sales AS SELECT *, 'old' AS shop FROM sales")
    con.execute("INSERT INTO sales VALUES (1, '2024-03-01', 5, 'new')")
    rows = con.sql("FROM " + CALL.format(", by := 'shop'")).fetchall()
    assert rows[0] == ("new", 1, 1, None, None, None)
    assert len(rows) == 301 and all(row[-1] > 0 for row in rows[1:])


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ("UPDATE sales SET customer = rowid", "INTERVAL 1 YEAR", "0 repeat purchases.*names customers and not orders"),
        ("", "INTERVAL 20 YEARS", "545 days of purchases cannot tell"),
        ("INSERT INTO sales VALUES (1, '2042-01-01', 5)", "INTERVAL 1 YEAR", "after nearly all others; pass until"),
        ("INSERT INTO sales VALUES (1, '1900-01-01', 5)", "INTERVAL 1 YEAR", "spans 125 years"),
        ("INSERT INTO sales VALUES (1, 'infinity', 5)", "INTERVAL 1 YEAR", "'day' holds an infinity"),
        ("", "12", "horizon must be an interval"),
        ("", "INTERVAL '-1 YEAR'", "horizon must be an interval"),
        ("", "INTERVAL 1 YEAR, until := 'June'", "until must be a date"),
        ("ALTER TABLE sales ALTER day TYPE INTEGER USING strftime(day, '%Y%m%d')", "365", "too large to count days"),
        ("ALTER TABLE sales ALTER day TYPE TEXT USING strftime(day, '%d %b %Y')", "INTERVAL 1 YEAR", "strptime"),
    ],
)
def test_what_the_data_cannot_tell_is_said(con, change, arguments, message):
    load_shop(con, **shop(300))
    con.execute(change or "BEGIN; COMMIT")
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM lifetime_value('sales', 'customer', 'day', 'amount', {arguments})").fetchall()


def test_cdnow_gives_the_published_figures(con, shared):
    """The package lifetimes errs by 92.87 and expects 0.871 of the purchases."""
    shared("data/cdnow.parquet")
    con.execute("ALTER TABLE cdnow RENAME TO sales")
    call = "lifetime_value('sales', 'customer', 'day', 'amount', INTERVAL 273 DAYS, '1997-09-30')"
    purchases, value, error = against_later_sales(con, call, "1997-09-30", 273)
    assert purchases == pytest.approx(0.871, abs=0.001)
    assert value > 0.83
    assert error < 92.87
