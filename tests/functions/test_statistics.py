import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duckmine

CON = duckmine.connect()


def test_z_scores_equal_rs(con, shared):
    shared("data/usarrests.csv", "expected/usarrests_scaled.csv")
    got = con.sql("FROM standardize('usarrests', ['*'], exclude := ['state'])").df()
    pd.testing.assert_frame_equal(got, con.sql("FROM usarrests_scaled").df(), atol=1e-12)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1, 0.1, 0.1], [0, 0, 0]),
        ([1e-20, 2e-20, 3e-20], [-1, 0, 1]),
        ([1e-200, 2e-200, 3e-200], [-1, 0, 1]),
        ([1e300, 2e300, 3e300], [-1, 0, 1]),
        ([1e15 + 1, None, 1e15 + 2, float("nan"), 1e15 + 3], [-1, None, 0, None, 1]),
        ([7.0], [0]),
    ],
)
def test_z_scores_of_awkward_numbers(con, values, expected):
    con.execute("CREATE TABLE t AS SELECT unnest(?::DOUBLE[]) AS x", [values])
    assert [z for (z,) in con.sql("FROM standardize('t', 'x')").fetchall()] == pytest.approx(expected)


def test_a_whole_number_that_is_the_mean_scores_exactly_zero(con):
    con.execute("CREATE TABLE t AS SELECT n, i, 3 * i + 7 AS x FROM range(1, 30) a(n), range(-n, n + 1) b(i)")
    assert con.sql("SELECT DISTINCT x FROM standardize('t', 'x', by := 'n') WHERE i = 0").fetchall() == [(0,)]


@pytest.mark.parametrize(
    "x", ["if(range % 3 = 0, 0.3, 0.3 + 1e-12)", "if(range = 0, 1e9, sin(range))", "1.7e9 + sin(range) / 1000"]
)
def test_z_scores_of_many_rows_lose_no_digits_to_an_offset_or_an_outlier(con, x):
    con.execute(f"CREATE TABLE t AS SELECT {x} AS x FROM range(300_000)")
    values = con.sql("FROM t").fetchnumpy()["x"]
    values = values - values[1]
    expected = (values - values.mean()) / values.std(ddof=1)
    np.testing.assert_allclose(con.sql("FROM standardize('t', 'x')").fetchnumpy()["x"], expected, 1e-9, 1e-12)


@pytest.mark.parametrize("by", ["NULL", "'g'"])
def test_z_scores_keep_the_order_of_many_rows(con, by):
    con.execute("CREATE TABLE t AS SELECT hash(range) % 1000 AS x, nullif(range % 3, 0) AS g FROM range(500000)")
    frame = con.sql("FROM t").df().astype(float)
    groups = frame.groupby(frame.g.fillna(0) * (by != "NULL")).x
    expected = (frame.x - groups.transform("mean")) / groups.transform("std")
    np.testing.assert_allclose(con.sql(f"FROM standardize('t', 'x', by := {by})").df().x, expected, atol=1e-9)


@pytest.mark.parametrize("options", ["'v'", "['x', 'v'], by := 'g'", "'v', reference := 't', by := 'g'"])
@pytest.mark.parametrize(("given", "result"), [("INTEGER[]", "DOUBLE[]"), ("FLOAT[3]", "DOUBLE[3]")])
def test_each_position_of_a_list_is_standardised_like_a_column(con, options, given, result):
    con.execute(f"""
        CREATE TABLE t AS SELECT hash(i) % 100 AS x, nullif(i % 7, 3) AS y, 5 AS z, nullif(i % 3, 0) AS g,
                                 CASE WHEN i < 3000 THEN [x, y, z] END::{given} AS v
        FROM range(3001) t(i);
        CREATE TABLE whole AS FROM t WHERE v IS NOT NULL
    """)
    got = con.sql(f"SELECT v FROM standardize('t', {options})")
    by = "'g'" if "by" in options else "NULL"
    expected = con.sql(f"SELECT x, y, z FROM standardize('whole', ['x', 'y', 'z'], by := {by})").fetchall()
    *lists, last = (v for (v,) in got.fetchall())
    assert (got.types, last) == ([result], None)
    np.testing.assert_allclose(np.array(lists, float), np.array(expected, float), atol=1e-9)


@pytest.mark.parametrize(
    ("second", "message"), [("[1]", "lists of different lengths"), ("['inf', '1']", "an infinity")]
)
def test_lists_must_be_even_and_finite(con, second, message):
    con.execute(f"CREATE TABLE t(v DOUBLE[]); INSERT INTO t VALUES ([1, 2]), ({second}::DOUBLE[])")
    with pytest.raises(duckdb.Error, match=f"standardize: column 'v' (has|holds) {message}"):
        con.sql("FROM standardize('t', 'v')").fetchall()


def test_statistics_can_come_from_a_reference(con):
    con.execute("CREATE TABLE known AS SELECT 'a' AS G, unnest([1, 2, 3]) AS X")
    con.execute("CREATE TABLE t AS FROM (VALUES ('b', 1), ('a', 4), ('a', 9)) v(g, x)")
    assert con.sql("FROM standardize('t', 'x', 'known', by := 'g')").fetchall() == [("b", None), ("a", 2), ("a", 7)]
    got = con.sql("SELECT boxplot_score, is_outlier FROM boxplot_score('t', 'x', 'known')").fetchall()
    assert got == [(1, False), (2, False), (7, True)]


def test_correlations_equal_pandas_on_pairwise_complete_rows(con):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(500, 4)) @ random.normal(size=(4, 4)), columns=list("wxyz"))
    frame[["y", "z"]] = frame[["y", "z"]].mask(random.random((500, 2)) < 0.3)
    frame["constant"] = 0.1
    rows = con.sql("FROM correlations('frame', '*')").fetchall()
    assert len(rows) == 10
    for a, b, correlation, n in rows:
        assert correlation == (None if b == "constant" else pytest.approx(frame[a].corr(frame[b])))
        assert n == len(frame[[a, b]].dropna())


@given(st.lists(st.integers(-3, 3) | st.integers(-99, 99), min_size=1, max_size=14))
def test_box_stats_equal_the_medians_of_the_halves(values):
    values, half = np.sort(values), (len(values) + 1) // 2
    q1, q3 = np.median(values[:half]), np.median(values[-half:])
    inside = values[(values >= q1 - 1.5 * (q3 - q1)) & (values <= q3 + 1.5 * (q3 - q1))]
    expected = (
        len(values),
        values[0],
        inside[0],
        q1,
        np.median(values),
        q3,
        inside[-1],
        values[-1],
        len(values) - len(inside),
    )
    assert CON.execute("WITH t AS (SELECT unnest(?) x) FROM box_stats('t', 'x')", [values.tolist()]).fetchall() == [
        expected
    ]


def test_box_stats_need_little_memory_when_the_first_rows_are_not_typical():
    con = duckmine.connect(config={"threads": 2, "memory_limit": "60MB", "temp_directory": ""})
    con.execute("CREATE VIEW t AS SELECT if(range < 2000, 0, 1e9 + range) AS x FROM range(1_500_001)")
    quartiles = con.sql("SELECT q1, median, q3 FROM box_stats('t', 'x')").fetchall()
    assert quartiles == [(1e9 + 375_000, 1e9 + 750_000, 1e9 + 1_125_000)]


def test_box_stats_work_in_a_correlated_subquery(con):
    con.execute("CREATE TABLE t AS SELECT range % 2 AS g, range AS x FROM range(10)")
    median = "WITH own AS (FROM t WHERE t.g = groups.g) SELECT median FROM box_stats('own', 'x')"
    assert con.sql(f"SELECT ({median}) FROM range(2) groups(g) ORDER BY g").fetchall() == [(4,), (5,)]


def test_the_box_plot_rule_finds_rs_outliers_in_sales(con, shared):
    shared("data/sales.parquet")
    con.execute("CREATE VIEW prices AS SELECT Prod, Val / Quant AS price FROM sales")
    assert con.sql("SELECT sum(outliers) FROM box_stats('prices', 'price', by := 'Prod')").fetchall() == [(29446,)]
    scores = con.sql("FROM boxplot_score('prices', 'price', by := 'Prod')")
    assert scores.aggregate("count_if(is_outlier), bool_and(isfinite(boxplot_score))").fetchall() == [(29446, True)]


@pytest.mark.parametrize(("usual", "expected"), [(4, 1.5), (0, 10)])
def test_a_spread_of_zero_gives_finite_scores(con, usual, expected):
    con.execute("CREATE TABLE t AS SELECT unnest(?) AS x", [[usual] * 6 + [10]])
    got = con.sql("SELECT boxplot_score, is_outlier FROM boxplot_score('t', 'x')").fetchall()
    assert got == [(0, False)] * 6 + [(expected, True)]


@pytest.mark.parametrize("function", ["standardize", "box_stats", "boxplot_score", "correlations"])
def test_an_infinity_is_an_error_that_names_the_column(con, function):
    with pytest.raises(duckdb.Error, match=f"{function}: column 'x' holds an infinity"):
        con.sql(f"WITH t AS (SELECT unnest([1, 'inf'::DOUBLE]) AS x) FROM {function}('t', 'x')").fetchall()


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_correlations_of_large_and_small_groups_equal_numpy_at_any_scale(con, gaps):
    """Those of large groups come from matrix products."""
    random = np.random.default_rng(0)
    plain = pd.DataFrame(random.normal(size=(30_000, 6)) @ random.normal(size=(6, 6)), columns=list("abcdef"))
    # Where e has a value, d is far from its usual one.
    plain.loc[plain.index % 10 == 0, "d"] += 1e7
    plain = plain.mask(random.random(plain.shape) < gaps)
    plain["e"] = plain.e.where(plain.index % 10 == 0) if gaps else plain.e
    part = np.minimum(np.arange(len(plain)) // 200, 2)
    data = (plain * [1e200, 1e-200, 1, 1, 1, 1]).assign(constant=0.1, part=part)  # noqa: F841
    rows = con.sql("FROM correlations('data', '*', by := 'part')").fetchall()
    assert len(rows) == 3 * 21
    for group, a, b, correlation, n in rows:
        both = plain.assign(constant=0.1)[part == group][[a, b]].dropna()
        assert n == len(both)
        assert correlation == (None if b == "constant" else pytest.approx(np.corrcoef(both.T)[0, 1], abs=1e-10))


@pytest.mark.parametrize("options", ["", ", by := 'g'", ", reference := 'wide', by := 'g'"])
def test_many_columns_are_standardized_and_profiled_as_few_are(con, options):
    numbers = [f"if(id % 9 = {i}, 'nan'::DOUBLE, 1e9 * {i % 2} + hash(id, {i}) % 50 * {i % 7}) x{i}" for i in range(60)]
    levels = [f"nullif('l' || hash(id, {i}) % 3, 'l0') c{i}" for i in range(20)]
    con.sql(f"CREATE TABLE wide AS SELECT id, id % 2 g, {', '.join(numbers + levels)} FROM range(99) t(id)")
    few, names = ["x0", "x1", "x2", "x59"], [f"x{i}" for i in range(60)]
    many, apart = (con.sql(f"FROM standardize('wide', {each}{options})").df()[few] for each in (names, few))
    np.testing.assert_allclose(many, apart, atol=1e-12)
    profiles = [
        con.sql(f"FROM cluster_profile('wide', {each}, 'g') WHERE feature IN {[*few, 'c19']}").df()
        for each in ("['*']", [*few, "c19"])
    ]
    pd.testing.assert_frame_equal(*profiles)
    con.sql("UPDATE wide SET x7 = 'inf' WHERE id = 3")
    with pytest.raises(duckdb.Error, match="column 'x7' holds an infinity"):
        con.sql(f"FROM standardize('wide', {names}{options})").fetchall()
