"""The rules that all table functions share, shown on a few of them."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

POINTS = "SELECT unnest([0, 1, 4, 7, 9]) AS x"
SCORES = [1, 1, 2.25, 1, 1]


def column(con, sql, *parameters):
    return [row[-1] for row in con.execute(sql, parameters).fetchall()]


@pytest.mark.parametrize("kind", ["TABLE", "TEMP TABLE", "VIEW"])
def test_source_is_a_table_or_view(con, kind):
    con.execute(f"CREATE SCHEMA s; CREATE {kind} t AS {POINTS}; CREATE VIEW s.t AS {POINTS}")
    assert column(con, "FROM lof_score('t', 'x', k := 1)") == SCORES
    assert column(con, "FROM lof_score('s.t', ['X'], 1)") == SCORES


@pytest.mark.parametrize("name", ["my points.csv", "it's.parquet"])
def test_source_is_a_file(con, tmp_path, name):
    con.execute(f"COPY ({POINTS}) TO ?", [str(tmp_path / name)])
    assert column(con, "FROM lof_score(?, ?, k := ?)", str(tmp_path / name), ["x"], 1) == SCORES


def test_source_is_a_data_frame_or_a_stream_that_reads_once(con):
    frame = pd.DataFrame({"x": [0, 1, 4, 7, 9]})
    stream = pa.table(frame).to_reader()  # noqa: F841
    for name in ("frame", "stream"):
        assert [score for _, score in con.sql(f"FROM lof_score('{name}', 'x', k := 1)").fetchall()] == SCORES


def test_uncommitted_rows_count(con):
    con.execute(f"CREATE TABLE t (x INTEGER); BEGIN; INSERT INTO t {POINTS}")
    assert column(con, "FROM lof_score('t', 'x', k := 1)") == SCORES


def test_calls_read_each_others_output(con):
    sql = f"""WITH t AS ({POINTS}), once AS (FROM lof_score('t', 'x', k := 1)),
              twice AS (FROM lof_score('once', 'x', k := 1, prefix := 'again_'))
              FROM kmeans('twice', 'again_lof_score', k := 2)"""
    assert con.sql(sql).columns == ["x", "lof_score", "again_lof_score", "cluster", "centroid_distance"]
    assert column(con, f"SELECT cluster FROM ({sql})") == [1, 1, 2, 1, 1]


def test_a_prepared_call_sees_new_rows(con):
    con.execute(f"CREATE TABLE t AS {POINTS}; PREPARE scores AS SELECT count(lof_score) FROM lof_score('t', 'x', 1)")
    assert column(con, "EXECUTE scores") == [5]
    assert column(con, "INSERT INTO t VALUES (20); EXECUTE scores") == [6]


def test_a_call_that_duckdb_runs_twice_gives_both_answers(con):
    sql = f"WITH t AS ({POINTS}), s AS NOT MATERIALIZED (FROM lof_score('t', 'x', 1)) FROM s UNION ALL FROM s"
    assert column(con, sql) == SCORES * 2


@pytest.mark.parametrize("call", ["lof_score('t', 'x', 1)", "distances('t', 'x', 'x')"])
def test_a_correlated_subquery_reads_a_call_through_a_cte_and_is_refused_otherwise(con, call):
    con.execute(f"CREATE TABLE t AS {POINTS}")
    outer = "SELECT (SELECT count(*) FROM {} answers(first) WHERE first >= least) FROM range(2) v(least) ORDER BY least"
    expected = [column(con, f"SELECT count(*) FROM {call} answers(first) WHERE first >= {n}")[0] for n in range(2)]
    assert column(con, f"WITH called AS (FROM {call}) {outer.format('called')}") == expected
    with pytest.raises(duckdb.BinderException, match="correlated subqueries"):
        con.execute(outer.format(call))


def test_a_filter_or_limit_on_the_result_does_not_reach_the_fit(con):
    con.execute(f"CREATE TABLE t AS {POINTS}")
    assert column(con, "FROM lof_score('t', 'x', 1) WHERE x = 4") == [2.25]
    assert column(con, "FROM lof_score('t', 'x', 1) LIMIT 3") == SCORES[:3]
    con.execute("CREATE TABLE many AS SELECT (range % 3 = 0)::INTEGER AS x FROM range(300000)")
    assert column(con, "SELECT cluster FROM kmeans('many', 'x', 2) LIMIT 3") == [2, 1, 1]


@pytest.mark.parametrize("name", ["a b", "it's", 'x"y', "select", "größe", "a.b", "$x", "source", "answers", "k, (z"])
def test_any_column_name_works(con, name):
    quoted = name.replace('"', '""')
    con.execute(f'CREATE TABLE t AS SELECT x AS "{quoted}", 1 AS "{quoted} 2" FROM ({POINTS})')
    assert column(con, "FROM lof_score('t', ?, k := 1, by := ?)", name, name + " 2") == SCORES


@pytest.mark.parametrize(
    "value",
    ["x::DECIMAL(38, 2)", "x::HUGEINT", "x::UHUGEINT", "DATE '2020-01-01' + x", "to_timestamp(x)", "to_hours(x)",
     "TIME '00:00' + to_minutes(x)", "[x, 0]", "[x, 0]::FLOAT[2]", "MAP {'a': x}"],
)  # fmt: skip
@pytest.mark.parametrize("views", [False, True])
def test_feature_types_under_any_arrow_setting(con, value, views):
    con.execute("SET arrow_output_version = '1.5'")
    for setting in ("arrow_lossless_conversion", "produce_arrow_string_view", "arrow_output_list_view"):
        con.execute(f"SET {setting} = {views}")
    con.execute(f"CREATE TABLE t AS SELECT {value} AS v FROM ({POINTS})")
    assert column(con, "SELECT lof_score FROM lof_score('t', 'v', k := 1)") == SCORES


def test_star_leaves_out_excluded_and_named_columns(con):
    con.execute(f"CREATE TABLE t AS SELECT x, 'a' AS g, x * x AS id FROM ({POINTS})")
    assert column(con, "FROM lof_score('t', ['*'], k := 1, by := 'g', exclude := ['ID'])") == SCORES


def test_gaps_and_small_groups_get_null_and_null_is_a_group(con):
    con.execute(f"CREATE TABLE t AS SELECT x::DOUBLE AS x, NULL::VARCHAR AS g FROM ({POINTS})")
    con.execute("INSERT INTO t VALUES (NULL, NULL), ('nan', NULL), (5, 'alone'), (NULL, 'empty')")
    assert column(con, "FROM lof_score('t', 'x', k := 1, by := 'g')") == SCORES + [None] * 4


@pytest.mark.parametrize("by", ["NULL", "'g'"])
def test_an_empty_source_gives_an_empty_result(con, by):
    con.execute("CREATE TABLE t (x DOUBLE, g VARCHAR)")
    assert column(con, f"FROM kmeans('t', 'x', 2, by := {by})") == []
    assert column(con, f"FROM correlations('t', 'x', by := {by})") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'t', 'agee', 2", "features names the column 'agee', which 't' lacks; it has 'age'"),
        ("'t', 'age', 9", r"9 .* 2"),
        ("'t', 'age', 1.5", "k must be a whole number of 1 or more, not 1.5"),
        ("'t', 'age', 1, metric := NULL", "metric must be one of"),
        ("'t', 'name', 1", "column 'name' is a category.*standardize := true"),
        ("'t', 'big', 1", "column 'big' holds an infinity"),
        ("'t', 'age', 1, prefix := 'old_'", "already has a column 'old_cluster'.*prefix"),
        ("'t', [], 1", "features leaves no column"),
        ("features := 'age', k := 1", "source is required"),
    ],
)
def test_errors_are_one_sentence_after_the_functions_name(con, arguments, message):
    con.execute("CREATE TABLE t AS SELECT unnest([1, 2]) age, 'x' AS name, 'inf'::DOUBLE big, 0 OLD_cluster")
    with pytest.raises(duckdb.Error, match=f"^Invalid Input Error: kmeans: .*{message}") as error:
        con.sql(f"SELECT cluster FROM kmeans({arguments})").fetchall()
    assert "Traceback" not in str(error.value)


@pytest.mark.parametrize("by", ["NULL", "'g'"])
@pytest.mark.parametrize("keep_order", [True, False])
def test_every_label_is_on_its_own_row_at_two_million_rows(con, by, keep_order):
    con.execute("SET threads = 4")
    con.execute(
        "CREATE TABLE t AS SELECT range id, (hash(id) % 3 = 0)::INT far, far * 50 + id % 7 x, id % 5 g "
        "FROM range(2000000)"
    )
    con.execute(f"SET preserve_insertion_order = {keep_order}")
    got = con.sql(f"SELECT id, far, cluster FROM kmeans('t', 'x', 2, by := {by})").fetchnumpy()
    np.testing.assert_array_equal(got["cluster"], got["far"] + 1)
    np.testing.assert_array_equal(got["id"] if keep_order else np.sort(got["id"]), np.arange(2_000_000))


@pytest.mark.parametrize(
    "source", ["FROM stream", "FROM kmeans('t', 'x', 2)", "FROM t WHERE id < 9 UNION ALL FROM t WHERE id >= 9"]
)
@pytest.mark.parametrize(
    "call", ["predict('s', 'model')", "boxplot_score('s', 'x', 't')", "kmeans('s', 'x', 2, prefix := 'p')"]
)
def test_order_is_kept_where_duckdb_cannot_estimate_the_source(con, source, call):
    con.execute("SET threads = 4; CREATE TABLE t AS SELECT range id, id % 7 x FROM range(400000)")
    con.execute("CREATE TABLE model AS FROM train('t', 'x', 'id', 'linear_regression')")
    con.register("stream", con.sql("FROM t").to_arrow_table().to_reader(5000))
    got = con.sql(f"WITH s AS ({source}) SELECT id FROM {call}").fetchnumpy()
    np.testing.assert_array_equal(got["id"], np.arange(400_000))


@pytest.mark.parametrize("name", ["customers", "orders", "ponds", "reviews", "sales_reports"])
def test_the_demo_tables_do_not_depend_on_integer_division(con, name):
    expected = con.sql(f"FROM duckmine_demo('{name}')").fetchall()
    assert con.execute(f"SET integer_division = true; FROM duckmine_demo('{name}')").fetchall() == expected
