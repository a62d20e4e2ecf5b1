import duckdb
import pytest

CALLS = [
    "kmeans('t', 'x', 2, by := 'region')",
    "train('t', 'x', 'y', 'linear_regression', by := ['half', 'region'])",
    "box_stats('t', 'x', by := 'region')",
    "standardize('t', 'x', by := 'region')",
    "regression_metrics('t', 'x', 'y', by := 'region')",
    "itemsets('t', 'items', by := 'region')",
    "terms('t', 'body', by := 'region')",
    "plot_histogram('t', 'x', by := 'region')",
]


def load(con, regions):
    con.execute(f"""
        CREATE TABLE t AS SELECT range x, x % 7 y, x // 30 half, ({regions})[1 + x % 3] region,
                                 ['tea', 'jam'] items, 'some words' body FROM range(60)""")


@pytest.mark.parametrize("call", CALLS)
def test_a_group_in_two_spellings_is_refused_and_both_remedies_work(con, call):
    load(con, "['North', 'North ', 'South']")
    with pytest.raises(duckdb.Error, match="'region' in by spells one group in two ways, 'North' and 'North '"):
        con.sql(f"FROM {call}").fetchall()
    for remedy in ("lower(trim(nfc_normalize(region)))", "encode(region::VARCHAR)"):
        assert con.sql(f"WITH t AS (SELECT * REPLACE ({remedy} AS region) FROM main.t) FROM {call}").fetchall()


def test_a_stored_model_keeps_the_groups_that_it_has(con):
    load(con, "['a', 'A', NULL]")
    con.execute(
        "CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := 'region', categorical := 'region')"
    )
    assert con.sql("SELECT count(DISTINCT region) FROM coefficients('m')").fetchall() == [(2,)]
    assert con.sql("SELECT count(prediction) FROM predict('t', 'm')").fetchall() == [(60,)]
