"""`drivers` and `subgroups` on days, sums and awkward values, where the truth is known."""

import numpy as np
import pytest
from model_cases import column, load


def load_visits(con, seed, drop=0.0):
    """Each of 56 days has a rate of its own, and is dealt at random to before or after."""
    random = np.random.default_rng(seed)
    day, region = np.repeat(np.arange(56), 800), random.integers(4, size=56 * 800)
    after = (random.permutation(56) < 28)[day]
    rate = 0.3 + random.normal(0, 0.05, 56)[day] - drop * (after & (region == 0))
    columns = {"weekday": np.array(list("MTWRFSU"))[day % 7], "region": np.array(list("nesw"))[region]}
    con.execute("DROP TABLE IF EXISTS t")
    load(con, "t", day=np.datetime64("2026-01-05") + day, after=after, bought=random.random(len(day)) < rate, **columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    ["drivers('t', ['weekday', 'region'], 'bought', 'after')", "subgroups('t', ['weekday', 'region'], 'bought')"],
)
def test_days_with_rates_of_their_own_are_no_finding(con, call):
    runs = naive_runs = 0
    for seed in range(60):
        load_visits(con, seed)
        runs += bool(con.sql(f"FROM {call}").fetchall())
        naive_runs += bool(con.sql(f"FROM {call[:-1]}, together := [])").fetchall())
    assert runs <= 3
    assert naive_runs >= 30


def test_a_real_drop_is_still_found_among_such_days(con):
    load_visits(con, 0, drop=0.08)
    assert column(con, "SELECT conditions FROM drivers('t', ['weekday', 'region'], 'bought', 'after')")[0] == [
        "region=n"
    ]


def test_the_customer_who_made_the_change_comes_first_and_a_cut_breakdown_adds_up(con):
    random = np.random.default_rng(1)
    customer, after = np.arange(4000) % 100, np.arange(4000) >= 2000
    amount = random.normal(100, 10, 4000) + after + 100_000 * (np.arange(4000) == 3907)
    load(con, "t", customer=np.char.add("c", customer.astype(str)), after=after, amount=amount)
    call = "drivers('t', 'customer', 'amount', 'after', statistic := 'sum', max_size := 1, top := 10)"
    rows = con.sql(f"SELECT conditions, contribution, filter, size_before FROM {call} ORDER BY rank").fetchall()
    assert (rows[0][0], rows[-1][0], len(rows)) == (["customer=c7"], ["customer is any other"], 11)
    assert sum(row[1] for row in rows) == pytest.approx(amount[after].sum() - amount[~after].sum())
    assert column(con, f"SELECT count(*) FROM t WHERE NOT after AND {rows[-1][2]}") == [rows[-1][3]]


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_table_that_is_already_summed(con, statistic, noise):
    random = np.random.default_rng(2)
    after, region, product = np.indices((2, 8, 5)).reshape(3, -1)
    usual = np.tile(random.lognormal(8, 1, 40), 2) * random.normal(1, noise, 80)
    names = {"region": np.char.add("r", region.astype(str)), "product": np.char.add("p", product.astype(str))}
    load(con, "t", after=after == 1, usual=usual, sales=usual * np.where(after & (region == 3), 0.1, 1), **names)
    call = f"SELECT conditions FROM drivers('t', ['region', 'product'], '{{}}', 'after', statistic := '{statistic}')"
    assert column(con, call.format("sales")) == [["region=r3"]]
    assert column(con, call.format("usual")) == []


def test_a_sum_finds_the_segment_whose_mean_fell(con):
    for seed in range(25):
        random = np.random.default_rng(seed)
        region, device = random.choice(list("nesw"), 20_000), random.choice(["pc", "phone", "tablet"], 20_000)
        after = random.random(20_000) < 0.5
        amount = random.normal(10, 1, 20_000) - (after & (region == "n") & (device == "pc"))
        con.execute("DROP TABLE IF EXISTS t")
        load(con, "t", region=region, device=device, age=random.integers(18, 80, 20_000), after=after, amount=amount)
        found = column(con, "SELECT conditions FROM drivers('t', '*', 'amount', 'after', statistic := 'sum')")
        assert found[0] == ["region=n", "device=pc"], seed


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("TIME", "'24:00', '00:00', '12:00'"),
        ("VARCHAR COLLATE NOCASE", "'a', 'A', 'b'"),
        ("INTERVAL", "'30 days', '1 month', '2 days'"),
    ],
)
@pytest.mark.parametrize("categorical", ["[]", "['x']"])
def test_a_filter_selects_the_rows_that_size_counts(con, kind, values, categorical):
    con.execute(f"""
        CREATE TABLE t (x {kind}, y DOUBLE);
        INSERT INTO t SELECT [{values}][1 + range % 3], (range % 3 = 0)::INTEGER + hash(range) % 10 / 50
        FROM range(900)""")
    categorical = "['x']" if "COLLATE" in kind else categorical
    found = con.sql(f"SELECT filter, size FROM subgroups('t', 'x', 'y', categorical := {categorical})").fetchall()
    assert found
    assert [column(con, f"SELECT count(*) FROM t WHERE {sql}")[0] for sql, _ in found] == [size for _, size in found]


def test_a_constant_with_rounding_errors_has_no_subgroups(con):
    con.execute("CREATE TABLE t AS SELECT 18 + range % 70 age, 0.1::DOUBLE * age / age y FROM range(20_000)")
    assert column(con, "SELECT count(DISTINCT y) > 1 FROM t") == [True]
    assert column(con, "FROM subgroups('t', 'age', 'y')") == []


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_small_sums_that_are_noisy_are_no_finding(con, statistic):
    """Some shops are far smaller than others, so their counts move more in proportion."""
    shop, product = np.indices((15, 20)).reshape(2, -1)
    runs = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        usual = random.lognormal(4, 2, 15)[shop] * random.lognormal(0, 0.5, 300)
        con.execute("DROP TABLE IF EXISTS t")
        names = {"shop": np.char.add("s", np.tile(shop, 2).astype(str)), "product": np.tile(product, 2)}
        load(con, "t", after=np.arange(600) >= 300, sold=random.poisson(np.tile(usual, 2)), **names)
        runs += any(
            column(con, f"SELECT stands_out FROM drivers('t', ['shop', 'product'], 'sold', 'after', '{statistic}')")
        )
    assert runs <= 1
