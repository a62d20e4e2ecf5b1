import duckdb
import numpy as np
import pandas as pd
import pytest
from distance_cases import CASES, load_case, load_levels
from sklearn.neighbors import LocalOutlierFactor


def brute_force(matrix, k):
    if len(matrix) == 1:
        return [np.nan]
    others = matrix + np.diag(np.full(len(matrix), np.inf))
    k_distances = np.maximum(
        np.sort(others)[:, min(k, len(matrix) - 1) - 1], np.where(others > 0, others, np.inf).min(1)
    )
    k_distances[np.isinf(k_distances)] = 1e-150
    near = others <= k_distances[:, None]
    density = near.sum(axis=1) / (near * np.maximum(matrix, k_distances)).sum(axis=1)
    return near @ density / near.sum(axis=1) / density


def scores(con, values, options):
    con.register("numbers", pd.DataFrame({"x": values}))
    return con.sql(f"SELECT lof_score FROM lof_score('numbers', 'x', {options})").df().lof_score.to_numpy()


@pytest.mark.parametrize(("metric", "columns", "sparse"), CASES)
def test_ties_and_copies_score_as_by_brute_force(con, metric, columns, sparse):
    groups = load_case(con, metric, columns, sparse)
    for k in (1, 12, 1000):
        ours = con.sql(f"FROM lof_score('points', 'x', k := {k}, metric := '{metric}', by := 'g') ORDER BY id").df()
        expected = np.concatenate([brute_force(matrix, k) for _, matrix in groups])
        np.testing.assert_allclose(ours.lof_score, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("categories", "numbers", "missing"), [(1, 2, 0), (1, 2, 0.2), (2, 1, 0.2), (2, 0, 0), (4, 1, 0.1)]
)
def test_categories_of_many_levels_score_as_by_brute_force(con, categories, numbers, missing):
    arguments, matrix = load_levels(con, categories, numbers, missing)
    ours = con.sql(f"FROM lof_score('points', {arguments}, k := 6, by := 'g') ORDER BY id").df()
    expected = [brute_force(matrix[np.ix_(ours.g == group, ours.g == group)], 6) for group in (0, 1)]
    np.testing.assert_allclose(ours.lof_score, np.concatenate(expected), rtol=1e-7)


@pytest.mark.parametrize("options", ["k := 1", "k := 1, standardize := true", "k := 1, metric := 'gower'"])
@pytest.mark.parametrize("unit", [1.0, 2.0**700, 2.0**-700])
def test_both_neighbors_at_a_tied_distance_count(con, options, unit):
    for order in ([0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 0, 3, 1]):
        values, expected = np.array([[0, 1, 4, 7, 9], [1, 1, 2.25, 1, 1]])[:, order]
        assert scores(con, values * unit, options) == pytest.approx(expected)


def test_copies_get_one_finite_score(con):
    found = scores(con, [5, 5, 5, 5, 6, 7, 50], "k := 2")
    assert np.isfinite(found).all() and len(set(found[:4])) == 1 and found.argmax() == 6
    assert set(scores(con, [5] * 100_000, "k := 20")) == {1}
    assert scores(con, [5] * 100_000 + [6, 9], "k := 20").argmax() == 100_001


def test_all_pairs_may_be_tied(con):
    con.execute("CREATE TABLE t AS SELECT [range::VARCHAR] AS tags FROM range(1500)")
    assert con.sql("SELECT DISTINCT lof_score FROM lof_score('t', 'tags', metric := 'jaccard')").fetchall() == [(1,)]


def test_gaps_get_null_and_one_row_is_too_few(con):
    assert np.isnan(scores(con, [1, 2, None, 4], "k := 1e9")).tolist() == [False, False, True, False]
    with pytest.raises(duckdb.Error, match=r"lof_score: .*at least 2 usable rows, but there are 1"):
        scores(con, [1, None], "k := 1")


@pytest.mark.parametrize("columns", [4, 30])
def test_without_ties_it_equals_scikit_learns(con, columns):
    values = np.random.default_rng(0).standard_t(3, (2000, columns))
    con.register("points", pd.DataFrame(values).add_prefix("x"))
    expected = -LocalOutlierFactor().fit(values).negative_outlier_factor_
    np.testing.assert_allclose(con.sql("FROM lof_score('points', ['*'])").df().lof_score, expected, rtol=1e-8)


def test_row_order_and_threads_change_nothing(con):
    con.execute(
        "CREATE TABLE t AS SELECT range AS id, hash(id) % 700 AS x, hash(id + 1) % 700 AS y FROM range(250_000);"
        "CREATE TABLE shuffled AS FROM t ORDER BY hash(id, 1)"
    )
    query = "FROM lof_score('{}', ['x', 'y'], k := 5) ORDER BY id"
    alone = con.execute("SET threads = 1").sql(query.format("t")).df()
    together = con.execute("SET threads = 4").sql(query.format("shuffled")).df()
    np.testing.assert_allclose(together, alone, rtol=1e-12)


def test_usarrests_equals_r(con, shared):
    shared("data/usarrests.csv", "expected/usarrests_outliers.csv")
    pairs = con.sql(
        "SELECT lof_score, lof FROM lof_score('usarrests', ['*'], k := 5, standardize := true, exclude := 'state') "
        "JOIN usarrests_outliers ON state = id"
    ).df()
    assert len(pairs) == 50
    np.testing.assert_allclose(pairs.lof_score, pairs.lof, rtol=1e-12)


@pytest.fixture
def sales(con, shared):
    """The reports as `prices`, and as `cleaned` in the way of Torgo's "Data Mining with R"."""
    shared("data/sales.parquet")
    con.execute("""
        CREATE VIEW prices AS SELECT *, Val / Quant AS price FROM sales;
        CREATE TABLE cleaned AS
        WITH kept AS (
            SELECT *, median(price) FILTER (Insp <> 'fraud') OVER (PARTITION BY Prod) AS typical FROM prices
            WHERE coalesce(Quant, Val) IS NOT NULL AND Prod NOT IN ('p2442', 'p2443')
        )
        SELECT report, Prod, Insp, coalesce(Val, Quant * typical) / coalesce(Quant, ceil(Val / typical)) AS price
        FROM kept
    """)


def test_every_sales_report_with_a_price_gets_a_finite_score(con, sales):
    counts = con.sql("""
        SELECT count(*), count_if(NOT isfinite(lof_score)), count_if((lof_score IS NOT NULL) <> scorable)
        FROM (SELECT *, price IS NOT NULL AND count(price) OVER (PARTITION BY Prod) > 1 AS scorable
              FROM lof_score('prices', 'price', by := 'Prod'))
    """)
    assert counts.fetchall()[0] == (401_146, 0, 0)


def test_sales_scores_equal_rs_in_products_where_no_k_distance_is_zero(con, shared, sales):
    shared("expected/sales_scores_sample.csv")
    pairs = con.sql("""
        SELECT lof_score, lof FROM lof_score('cleaned', 'price', k := 7, by := 'Prod')
        JOIN sales_scores_sample USING (report, Prod)
        WHERE Prod NOT IN (SELECT Prod FROM cleaned GROUP BY Prod, price HAVING count(*) > 7)
        QUALIFY count(*) OVER (PARTITION BY Prod) >= 14
    """).df()
    assert len(pairs) > 2000
    np.testing.assert_allclose(pairs.lof_score, pairs.lof, rtol=1e-9)


def test_a_tenth_of_the_sales_reports_holds_as_many_frauds_as_in_r(con, shared, sales):
    shared("expected/sales_holdout_split.parquet")
    (recall,) = con.sql("""
        SELECT avg(recall) FROM (
            SELECT avg((place <= 0.1)::INTEGER) AS recall FROM (
                SELECT repetition, Insp, cume_dist() OVER (PARTITION BY repetition ORDER BY lof_score DESC) AS place
                FROM lof_score('cleaned', 'price', k := 7, by := 'Prod')
                JOIN (UNPIVOT sales_holdout_split ON test1, test2, test3 INTO NAME repetition VALUE is_test)
                USING (report)
                WHERE is_test
            ) WHERE Insp = 'fraud' GROUP BY repetition
        )
    """).fetchall()[0]
    assert recall >= 0.696


def test_only_the_neighbors_of_a_few_groups_need_to_fit_in_memory(con):
    con.execute("""CREATE TABLE sales AS SELECT least(range % 50, 40) AS product, hash(range) % 999 AS x,
                   hash(range, 1) % 999 AS y FROM range(40_000)""")
    query = "SELECT lof_score FROM lof_score('sales', ['x', 'y'], k := 200, by := 'product')"
    expected = con.sql(query).df().lof_score
    con.execute("SET memory_limit = '64MB'")
    np.testing.assert_allclose(con.sql(query).df().lof_score, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        "SELECT lof_score FROM lof_score('{}', 'price')",
        "SELECT lof_score FROM lof_score('{}', ['price', 'fee'], standardize := true)",
        "SELECT orh_score FROM orh_score('{}', 'price')",
        "SELECT iforest_score > 0.6 FROM iforest_score('{}', 'price')",
        "SELECT boxplot_score + is_outlier::INTEGER FROM boxplot_score('{}', 'price')",
        "SELECT fee FROM standardize('{}', 'fee')",
        "SELECT centroid_distance FROM kmeans('{}', ['fee', 'id'], 2, standardize := true)",
    ],
)
def test_values_that_are_equal_to_12_digits_are_equal(con, call):
    con.execute("""
        CREATE TABLE computed AS
        SELECT range AS id, round(range * 1.1::DOUBLE, 2) / range AS fee, if(id = 7, 1.11, fee) AS price
        FROM range(1, 201) UNION ALL SELECT 0, 1.1 - 2e-16, 1.1 - 2e-16 FROM range(150);
        CREATE TABLE rounded AS SELECT id, round(fee, 2) AS fee, round(price, 2) AS price FROM computed""")
    assert con.sql("SELECT count(DISTINCT fee) > 1 FROM computed").fetchall() == [(True,)]
    found, expected = (np.array(con.sql(call.format(name)).fetchall(), float) for name in ("computed", "rounded"))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_timestamps_a_millisecond_apart_are_not_roundings(con):
    con.execute("CREATE TABLE t AS SELECT 1.7e9 + if(range = 0, -50, range) / 1000 AS x FROM range(100)")
    assert con.sql("SELECT lof_score > 3 FROM lof_score('t', 'x') LIMIT 2").fetchall() == [(True,), (False,)]
