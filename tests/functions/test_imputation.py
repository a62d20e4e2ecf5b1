import duckdb
import numpy as np
import pytest
import threadpoolctl
from model_cases import column, load, load_mixed, numbers
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

METHODS = ["mean", "median", "knn", "regression"]


def test_algae_fills_equal_r(con, shared):
    shared("data/algae.csv", "data/algae_test.csv", "expected/algae_imputed_cells.csv")
    con.sql("DELETE FROM algae WHERE id IN (62, 199)")
    filled = con.sql("FROM impute('algae', ['*'], method := 'knn', exclude := ['id'])").df().set_index("id")
    cells = con.sql("""SELECT id, "column", symmetric_overlap FROM algae_imputed_cells""").fetchall()
    assert_allclose([filled.loc[row, name] for row, name, _ in cells], [cell[2] for cell in cells], rtol=1e-10)
    con.sql("""CREATE TABLE m AS FROM train('algae', ['*'], 'a1', 'linear_regression', preprocess := {impute: 'knn'},
        exclude := ['id', 'a2', 'a3', 'a4', 'a5', 'a6', 'a7'])""")
    assert column(con, "SELECT count(prediction) FROM predict('algae_test', 'm')") == [140]


def test_a_row_with_two_gaps_takes_both_from_its_neighbour_and_a_null_column_stays(con):
    con.sql(
        "CREATE TABLE t AS SELECT *, NULL::DOUBLE d FROM (VALUES (0, 1, 1), (10, 7, 8), (9, NULL, NULL)) v(a, b, c)"
    )
    assert con.sql("FROM impute('t', '*', 'knn', k := 1)").fetchall()[2] == (9, 7, 8, None)
    for method in METHODS:
        assert column(con, f"SELECT d FROM impute('t', '*', '{method}')") == [None] * 3


def test_a_bare_null_is_filled_from_a_reference(con):
    con.sql("CREATE TABLE t AS SELECT range x FROM range(5)")
    assert column(con, "WITH one AS (SELECT NULL x) FROM impute('one', 'x', reference := 't')") == [2]


def test_types_are_kept(con):
    con.sql("""CREATE TABLE t AS SELECT range i, i + 1e0 d, (i / 3)::FLOAT f, (i / 4)::DECIMAL(4, 2) money,
        9007199254740993 + i * 1001 big, DATE '2020-01-01' + i::INTEGER AS day, to_timestamp(i) zoned,
        TIMESTAMP '2020-01-01' + to_hours(i) AS stamp, TIME '10:00' + to_minutes(i) AS clock, to_seconds(i) span,
        i < 2 flag, if(i > 0, 'b', 'a')::ENUM('b', 'a') kind, [i, 2 * i]::INTEGER[2] pair, md5('a')::UUID u
        FROM range(3)""")
    original = con.sql("SELECT COLUMNS(*)::VARCHAR FROM t").fetchall()
    con.sql("INSERT INTO t (d) VALUES ('nan')")
    con.sql("CREATE TABLE filled AS FROM impute('t', '*')")
    assert con.sql("FROM filled").types == con.sql("FROM t").types
    assert con.sql("SELECT COLUMNS(*)::VARCHAR FROM filled").fetchall() == [*original, original[1]]


def test_mean_median_and_mode_equal_sql_in_each_group_on_several_threads(con):
    load_mixed(con, count=150_000)
    for method in ("mean", "median"):
        ours = con.sql(f"SELECT x, color FROM impute('rows', ['x', 'color'], '{method}', by := 'shop')").df()
        fills = f"SELECT shop, {method}(x) fill, mode(color) common FROM rows GROUP BY shop"
        filled = "SELECT coalesce(x, fill) x, coalesce(color, common) color"
        theirs = con.sql(f"{filled} FROM rows JOIN ({fills}) USING (shop) ORDER BY id").df()
        assert_allclose(ours["x"], theirs["x"])
        assert (ours["color"] == theirs["color"]).all()


def test_knn_equals_brute_force_with_a_reference(con):
    random = np.random.default_rng(0)
    donors, rows = random.normal(size=(2, 200, 4)) * [1, 10, 100, 1]
    donors[:, 3], rows[:, 3] = random.integers(3, size=(2, 200))
    rows[:, 1:][random.random((200, 3)) < 0.3] = np.nan
    for name, values in (("donors", donors), ("t", rows)):
        load(con, name, **dict(zip("abcd", values.T, strict=True)))
    expected = rows.copy()
    for row in expected:
        parts = np.column_stack(
            [((donors - row) / donors.std(axis=0, ddof=1))[:, :3] ** 2, np.sign(donors - row)[:, 3] ** 2]
        )
        distances = np.sqrt(np.nansum(parts, axis=1))
        near = np.argsort(distances)[:5]
        weights = np.exp(-distances[near])
        fill = [*weights @ donors[near, :3] / weights.sum(), np.bincount(donors[near, 3].astype(int), weights).argmax()]
        row[:] = np.where(np.isnan(row), fill, row)
    assert_allclose(
        numbers(con, "FROM impute('t', '*', 'knn', 5, reference := 'donors', categorical := 'd')"), expected
    )


def test_regression_equals_least_squares_on_the_predictors_at_hand(con):
    load_mixed(con)
    rows = con.sql("SELECT x, amount, color = 'red' red, color = 'größe' big FROM rows").df().astype(float).to_numpy()
    complete, expected = rows[~np.isnan(rows).any(axis=1)], rows[:, 0].copy()
    for index in np.flatnonzero(np.isnan(expected)):
        known = ~np.isnan(rows[index])
        expected[index] = LinearRegression().fit(complete[:, known], complete[:, 0]).predict(rows[[index]][:, known])[0]
    filled = "impute('rows', 'x', 'regression', predictors := ['amount', 'color'])"
    assert_allclose(numbers(con, f"SELECT x FROM {filled}"), expected)
    assert column(con, f"SELECT color FROM {filled}") == column(con, "SELECT color FROM rows")


@pytest.mark.parametrize("method", METHODS)
def test_tied_rows_get_the_same_fills_in_any_order_and_in_a_group(con, method):
    load_mixed(con)
    con.sql("CREATE TABLE shuffled AS FROM rows WHERE shop = 1 ORDER BY hash(id)")
    query = "SELECT x, color FROM impute('{}', ['x', 'color', 'flag'], '" + method + "'{}) WHERE shop = 1 ORDER BY id"
    alone = con.sql(query.format("shuffled", "")).fetchall()
    assert con.sql(query.format("rows", ", by := 'shop'")).fetchall() == alone
    assert con.sql(query.format("rows", ", by := 'shop', reference := 'shuffled'")).fetchall() == alone
    assert not any(None in row for row in alone)


@pytest.mark.parametrize("method", METHODS)
def test_preprocess_fills_as_impute_does(con, method):
    load_mixed(con)
    load_mixed(con, "fresh", seed=1)
    for name in ("rows", "fresh"):
        con.sql(
            f"CREATE TABLE {name}_filled AS FROM impute('{name}', ['x', 'z', 'color'], '{method}', reference := 'rows')"
        )
    model = "WITH m AS (FROM train('{}', ['x', 'z', 'color'], 'amount', 'linear_regression', NULL, {}))"
    inside = (
        model.format("rows", f"{{impute: '{method}', standardize: true}}")
        + "SELECT prediction FROM predict('fresh', 'm')"
    )
    outside = model.format("rows_filled", "NULL") + "SELECT prediction FROM predict('fresh_filled', 'm')"
    assert_allclose(numbers(con, inside), numbers(con, outside))


def test_no_row_without_a_gap_is_an_error_except_in_a_group(con):
    load(con, "t", g=[1, 1, 2, 2], a=[1, None, 1, 2], b=[None, 2, 5, None])
    assert column(con, "SELECT b FROM impute('t', '*', 'knn', by := 'g')") == [None, 2, 5, 5]
    con.sql("DELETE FROM t WHERE g = 2")
    with pytest.raises(duckdb.Error, match=r"impute: .*at least 1 usable rows, but there are 0"):
        con.sql("FROM impute('t', ['a', 'b'], 'knn')").fetchall()


@pytest.mark.parametrize("options", ["method := 'median'", "method := 'regression'", "reference := 'few'"])
def test_with_by_only_a_few_groups_need_to_fit_in_memory(con, options):
    columns = "nullif(hash(range) % 50, 0)::DOUBLE x, nullif(range % 11, 3)::DOUBLE y, nullif(range % 60, 7) g"
    con.execute(f"CREATE VIEW t AS SELECT {columns} FROM range(600000); CREATE TABLE few AS FROM t LIMIT 3000")
    query = f"SELECT x, y FROM impute('t', ['x', 'y'], {options}, by := 'g')"
    expected = con.sql(query).df()
    con.execute("SET memory_limit = '50MB'; SET threads = 1")
    with pytest.raises(duckdb.Error, match="memory_limit"):
        con.sql("FROM impute('t', ['x', 'y', 'g'])").fetchall()
    np.testing.assert_allclose(con.sql(query).df(), expected, rtol=1e-9, equal_nan=False)


def test_regression_keeps_blas_to_one_thread(con, monkeypatch):
    threads, solve = [], np.linalg.lstsq

    def watched(*arguments, **options):
        numpys = [pool for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]]
        threads.extend(pool["num_threads"] for pool in numpys)
        return solve(*arguments, **options)

    monkeypatch.setattr(np.linalg, "lstsq", watched)
    con.execute("CREATE TABLE gappy AS SELECT range AS x, nullif(2 * range, 4) AS y FROM range(9)")
    before = threadpoolctl.threadpool_info()
    assert con.sql("SELECT y FROM impute('gappy', ['x', 'y'], 'regression') WHERE x = 2").fetchall() == [(4,)]
    assert set(threads) == {1}
    assert threadpoolctl.threadpool_info()[: len(before)] == before


@pytest.mark.parametrize("options", ["", ", reference := 'wide'"])
def test_each_of_many_columns_and_positions_gets_its_own_fill(con, options):
    """So many values that the columns are read in several blocks."""
    values = [[f"{i} + id % 3 / 1", f"{i} + id % 3", f"'l{i}'"][i % 3] for i in range(90)]
    columns = [f"if(id = 0, NULL, {value}) x{i}" for i, value in enumerate(values)]
    vector = "list_transform(range(50), lambda i: if(id = 0 AND i > 0, NULL, i + id % 3))::DOUBLE[50] v"
    con.sql(f"CREATE TABLE wide AS SELECT id, {', '.join(columns)}, {vector} FROM range(4000) t(id)")
    (filled,) = con.sql(f"FROM impute('wide', ['*']{options}) WHERE id = 0").fetchall()
    assert filled == (0, *(f"l{i}" if i % 3 == 2 else i + 1 for i in range(90)), (0, *range(2, 51)))
