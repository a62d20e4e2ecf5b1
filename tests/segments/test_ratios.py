"""`drivers` of a ratio of sums."""

import duckdb
import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("error")

FEATURES = "['device', 'country', 'channel']"


@pytest.mark.parametrize("max_size", [1, 2])
@pytest.mark.parametrize("also_by", ["", ", id % 30 AS day"])
def test_a_summed_table_gives_the_findings_and_figures_of_its_rows(con, also_by, max_size):
    con.execute(f"""CREATE TABLE rows AS FROM duckmine_demo('checkouts'); CREATE TABLE sums AS
        SELECT in_june, device, country, channel{also_by}, sum(revenue) AS revenue, count(*) AS visits
        FROM rows GROUP BY ALL""")
    of_rows, of_sums = (
        con.sql(f"""SELECT * EXCLUDE (conditions, size_before, size_after, rank, stands_out)
            FROM drivers('{table}', {FEATURES}, 'revenue', 'in_june', max_size := {max_size}, per := {per})
            ORDER BY filter""").df()
        for table, per in (("rows", "NULL"), ("sums", "'visits'"))
    )
    assert len(of_rows) == [10, 2][max_size - 1]
    pd.testing.assert_frame_equal(of_sums, of_rows)


@pytest.mark.parametrize(
    "arguments, before, after", [("per := 'n'", 27 / 20, 53 / 35), ("statistic := 'sum'", 27, 53), ("", 27 / 4, 53 / 4)]
)
def test_a_cut_breakdown_adds_up_to_the_overall_change_even_where_per_is_zero(con, arguments, before, after):
    con.execute("""CREATE TABLE t AS FROM (VALUES ('a', false, 10, 10), ('a', true, 30, 20), ('b', false, 5, 0),
        ('b', true, 8, 5), ('c', false, 2, 0), ('c', true, 3, 0), ('d', false, 10, 10),
        ('d', true, 12, 10)) v(k, later, x, n)""")
    found = con.sql(f"FROM drivers('t', 'k', 'x', 'later', top := 2{', ' * bool(arguments)}{arguments})").df()
    np.testing.assert_allclose(found[["overall_before", "overall_after"]], [[before, after]] * 3)
    assert found.contribution.sum() == pytest.approx(after - before)


def load_runs(con, days, effect):
    """60 tables of 8 regions by 10 products, of very different sizes and rates. All grow, and all rates fall."""
    random = np.random.default_rng(0)
    run, region, product, day = np.indices((60, 8, 10, 2 * days)).reshape(4, -1)

    def varied(spread):
        own = random.lognormal(0, spread, (60, 18))
        return own[run, region] * own[run, 8 + product] * random.lognormal(0, 0.05, len(run))

    later = day >= days
    visits = random.poisson(3000 / days * varied(1) * np.where(later, 1.2, 1))
    rates = 0.05 * varied(0.4) * np.where(later, np.where(region == 0, 0.9 * effect, 0.9), 1)
    columns = {"run": run, "region": region, "product": product, "later": later, "visits": visits}
    frame = pd.DataFrame(columns | {"orders": random.binomial(visits, rates.clip(0, 1))})  # noqa: F841
    con.execute("CREATE OR REPLACE TABLE t AS FROM frame")


CALL = """drivers('t', ['region', 'product'], 'orders', 'later', per := 'visits', by := 'run',
                  categorical := ['region', 'product'])"""


@pytest.mark.parametrize("days", [1, 14])
def test_noise_gives_no_findings_and_a_fallen_region_comes_first(con, days):
    load_runs(con, days, effect=1)
    assert con.sql(f"SELECT count(DISTINCT run) FROM {CALL}").fetchall()[0][0] <= 3
    load_runs(con, days, effect=0.4)
    assert con.sql(f"SELECT count_if(rank = 1 AND conditions = ['region=0']) FROM {CALL}").fetchall()[0][0] >= 50


def test_a_few_large_orders_are_no_change_of_mix(con):
    random = np.random.default_rng(0)
    run, region, product = np.repeat(np.arange(60), 2000), *random.integers(0, 6, (2, 120_000))
    visits = random.lognormal(size=120_000) * np.where(region + product == 0, 10, 1)
    orders = visits * (1 + product) * random.lognormal(0, 0.5, 120_000)
    columns = {"run": run, "region": region, "product": product, "visits": visits, "orders": orders}
    frame = pd.DataFrame(columns | {"later": random.random(120_000) < 0.5})  # noqa: F841
    con.execute("CREATE TABLE t AS FROM frame")
    assert con.sql(f"SELECT count(DISTINCT run) FROM {CALL}").fetchall()[0][0] <= 3


@pytest.mark.parametrize(
    "per, more, message",
    [("-1", "", "has a negative value"), ("later::INTEGER", "", "row before the change where 'n' is above 0"),
     ("1", ", statistic := 'sum'", "per makes the number a ratio")],
)  # fmt: skip
def test_a_bad_denominator_is_refused(con, per, more, message):
    con.execute(f"CREATE TABLE t AS SELECT range AS x, x % 3 AS k, x > 4 AS later, {per} AS n FROM range(10)")
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM drivers('t', 'k', 'x', 'later', per := 'n'{more})").fetchall()
