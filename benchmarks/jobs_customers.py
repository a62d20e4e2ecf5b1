"""Lifetime value, survival curves and column profiles."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from benchmarks.harness import Race, job


def load_purchases(con, customers, days=365):
    """The table `purchases`, of customers who join in the first 90 days, and buy and leave as those of CDNOW do."""
    random = np.random.default_rng(0)
    joined = random.integers(90, size=customers)
    lifetime = np.minimum(random.exponential(1 / random.gamma(0.6, 1 / 80, customers).clip(min=1e-9)), days - joined)
    repeats = random.poisson(random.gamma(0.55, 1 / 40, customers) * lifetime)
    buyer = np.append(np.arange(customers), np.repeat(np.arange(customers), repeats))
    since_joining = random.random(len(buyer)) * lifetime[buyer] * (np.arange(len(buyer)) >= customers)
    day = np.datetime64("2026-01-01") + (joined[buyer] + since_joining).astype(int)
    amount = random.gamma(6, 15 / random.gamma(4, size=customers)[buyer]).round(2) + 0.01
    con.from_arrow(pa.table({"customer": buyer, "day": day, "amount": amount})).order("day").create("purchases")


def lifetime_race(con):
    """The peer gets its summary from DuckDB, which is quicker than its own. Purchases agree to 1%, and money to 2%."""
    from lifetimes import GammaGammaFitter, ParetoNBDFitter

    def fit():
        summary = con.sql("""
            SELECT customer, count(*) - 1 AS x, max(day) - min(day) AS t_x,
                   (SELECT max(day) FROM purchases) - min(day) AS age,
                   coalesce((sum(amount) - arg_min(amount, day)) / nullif(x, 0), 0) AS mean
            FROM (SELECT customer, day, sum(amount) AS amount FROM purchases GROUP BY ALL) GROUP BY customer""").df()
        history = summary.x, summary.t_x, summary.age
        repeaters = summary[summary["mean"] > 0]
        buying = ParetoNBDFitter().fit(*history)
        spending = GammaGammaFitter().fit(repeaters.x, repeaters["mean"])
        purchases = buying.conditional_expected_number_of_purchases_up_to_time(273, *history)
        amounts = spending.conditional_expected_average_profit(summary.x, summary["mean"])
        return {
            "customer": summary.customer.to_numpy(),
            "p_active": np.asarray(buying.conditional_probability_alive(*history)),
            "expected_purchases": np.asarray(purchases),
            "expected_value": np.asarray(purchases * amounts),
        }

    def agree(_):
        return con.sql("""
            SELECT max(abs(ours.expected_purchases - theirs.expected_purchases) / (1 + ours.expected_purchases)) < 0.01
                   AND abs(sum(ours.expected_value) / sum(theirs.expected_value) - 1) < 0.02
            FROM ours JOIN theirs USING (customer)""").fetchall()[0][0]

    sql = "FROM lifetime_value('purchases', 'customer', 'day', 'amount', INTERVAL 273 DAYS)"
    return Race(sql, {"lifetimes": fit}, agree)


@job("lifetime_value, 25k customers", target=10)
def some_customers(con):
    load_purchases(con, 25_000)
    return lifetime_race(con)


@job("lifetime_value, 1M customers", target=10)
def many_customers(con):
    """The peer would take minutes."""
    load_purchases(con, 1_000_000)
    return replace(lifetime_race(con), peers={}, most_seconds=5)


def survival_curves(con, duration):
    from lifelines import KaplanMeierFitter

    def fit():
        stays = con.sql("FROM stays").fetchnumpy()
        curve = KaplanMeierFitter().fit(stays["duration"], stays["has_left"])
        lower, upper = curve.confidence_interval_.to_numpy().T
        return {
            "time": curve.timeline,
            "at_risk": curve.event_table.at_risk.to_numpy(),
            "events": curve.event_table.observed.to_numpy(),
            "survival": curve.survival_function_.to_numpy()[:, 0],
            "lower": lower,
            "upper": upper,
        }

    def agree(_):
        return con.sql("""
            SELECT bool_and(ours.at_risk IS NOT DISTINCT FROM theirs.at_risk)
                   AND max(abs(ours.survival - theirs.survival)) < 1e-9 AND max(abs(ours.lower - theirs.lower)) < 1e-9
            FROM ours LEFT JOIN theirs USING (time)""").fetchall()[0][0]

    has_left = "hash(range, 1) % 3 = 0"
    con.execute(f"CREATE TABLE stays AS SELECT {duration} AS duration, {has_left} AS has_left FROM range(10_000_000)")
    return Race("FROM survival_curve('stays', 'duration', 'has_left')", {"lifelines": fit}, agree)


@job("survival_curve, 10M rows, in whole days", target=2)
def survival_in_days(con):
    return survival_curves(con, "(1 + hash(range) % 3650)::INTEGER")


@job("survival_curve, 10M rows, in seconds", target=2)
def survival_in_seconds(con):
    return survival_curves(con, "(1 + hash(range) % 300_000_000)::INTEGER")


KINDS_OF_COLUMN = [
    "hash(range, {}) % 1_000_000 / 100",
    "(hash(range, {}) % 90)::INTEGER",
    "'level ' || hash(range, {}) % 12",
    "hash(range, {}) / 1e19",
    "DATE '2020-01-01' + (hash(range, {}) % 2000)::INTEGER",
    "hash(range, {}) % 5 = 0",
    "nullif(hash(range, {}) % 5000, 7)::BIGINT",
    "'product ' || hash(range, {}) % 3000",
]


def profiles(con, rows, columns):
    values = [
        f"{KINDS_OF_COLUMN[place % len(KINDS_OF_COLUMN)].format(place)} AS x{place}" for place in range(1, columns)
    ]
    return profiles_of(con, rows, ["'C-' || range AS id", *values])


def profiles_of(con, rows, values):
    """SUMMARIZE only estimates distinct values and medians, so the answers agree if the missing shares do."""
    con.execute(f"CREATE TABLE facts AS SELECT {', '.join(values)} FROM range({rows})")
    agreeing = "FROM ours JOIN theirs ON feature = column_name WHERE abs(100 * missing - null_percentage) < 0.01"
    return Race(
        "FROM column_profile('facts')",
        {"DuckDB's SUMMARIZE": lambda: con.sql("SUMMARIZE facts").to_arrow_table()},
        lambda _: con.sql(agreeing).shape[0] == len(values),
    )


@job("column_profile, 1M x 20", target=0.34)
def long_profile(con):
    return profiles(con, 1_000_000, 20)


@job("column_profile, 10k x 20", target=0.34)
def small_profile(con):
    return profiles(con, 10_000, 20)


@job("column_profile, 10k x 500", target=0.34)
def wide_profile(con):
    return profiles(con, 10_000, 500)


@job("column_profile, 1M x 20 booleans", target=0.34)
def profile_of_flags(con):
    return profiles_of(con, 1_000_000, [f"hash(range, {place}) % 5 = 0 AS x{place}" for place in range(20)])


@job("column_profile, 1M x 4 text ids", target=0.34)
def profile_of_ids(con):
    return profiles_of(con, 1_000_000, [f"'C-' || hash(range, {place}) % 99_999_999 AS x{place}" for place in range(4)])


@job("column_profile, 1M x 4 numbers as text", target=0.34)
def profile_of_misread_numbers(con):
    values = [f"(hash(range, {place}) % 99_999_999 / 100)::VARCHAR AS x{place}" for place in range(4)]
    return profiles_of(con, 1_000_000, values)
