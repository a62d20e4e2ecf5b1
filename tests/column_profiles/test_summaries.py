"""The counts and extremes of `column_profile`, against SQL's own."""

import pytest

MIXED = """
SELECT 'C-' || range AS code, (hash(range) % 1000)::INTEGER AS n, nullif(hash(range, 1) % 99_999 / 8, 5) AS amount,
       if(range % 3 = 0, NULL, 'kind ' || hash(range, 2) % 7) AS kind, n AS again, range % 4 = 0 OR n < 100 AS hit,
       DATE '2020-01-01' + n AS day, NULL::VARCHAR AS nothing, [n, 1] AS pair
FROM range({})"""


def profile(con, rows, options=""):
    con.execute(f"CREATE OR REPLACE TABLE t AS {rows}")
    found = con.sql(f"FROM column_profile('t'{options})").to_arrow_table().to_pylist()
    return {row["feature"]: row for row in found}


@pytest.mark.parametrize("count", [1, 2, 1001, 5000])
def test_the_figures_are_exact(con, count):
    found = profile(con, MIXED.format(count))
    assert list(found) == con.table("t").columns
    for name in ("code", "n", "amount", "kind", "hit", "day"):
        median = f"median({name})" if name in ("n", "amount") else f"quantile_disc({name}, 0.5)::VARCHAR"
        counts = f"1 - count({name}) / count(*), count(DISTINCT {name})"
        query = f"SELECT {counts}, min({name})::VARCHAR, max({name})::VARCHAR, {median} FROM t"
        ((missing, distinct, *values),) = con.sql(query).fetchall()
        row = found[name]
        assert (row["missing"], row["distinct"]) == (pytest.approx(missing), distinct)
        if name in ("n", "amount"):
            assert [float(row[each]) for each in ("min", "max", "median")] == pytest.approx(list(map(float, values)))
        else:
            assert [row["min"], row["max"]] == values[:2]
            assert row["median"] == (None if row["type"] == "VARCHAR" else values[2])
    (commonest,), *_ = con.sql("SELECT n FROM t GROUP BY n ORDER BY count(*) DESC, n").fetchall()
    assert found["n"]["commonest"] == (None if count == 2 else str(commonest))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("9007199254740993", "9007199254740993"),
        ("0.1::FLOAT", "0.1"),
        ("-0.0::DOUBLE", "0"),
        ("12345678.9", "12345679"),
        ("TIMESTAMPTZ '2024-03-01 12:30:00+02'", "2024-03-01 10:30:00"),
        ("TIME '09:05'", "09:05:00"),
        ("INTERVAL '-49 hours'", "-2 days 01:00:00"),
        ("' '", "' '"),
        ("repeat('é', 40)", "é" * 23 + "…"),
    ],
)
def test_values_are_short_text(con, value, text):
    assert profile(con, f"SELECT {value} AS x")["x"]["commonest"] == text


def test_nan_is_missing_and_long_ids_stay_distinct(con):
    found = profile(con, "SELECT if(range < 2, 'nan'::DOUBLE, 1) AS x, 9007199254740993 + range AS y FROM range(8)")
    assert (found["x"]["missing"], found["x"]["distinct"], found["y"]["distinct"]) == (0.25, 1, 8)


def test_no_table_is_refused(con):
    every_type = profile(con, "SELECT *, NULL AS nothing, '[1]'::JSON AS json FROM test_all_types()")
    assert list(every_type) == con.table("t").columns
    for target in ("varchar", "double", "struct", "nothing", "date"):
        assert len(profile(con, "FROM t", f", target := '{target}'")) == len(every_type)
    assert profile(con, "FROM t LIMIT 0") == {}
    assert list(profile(con, "SELECT range AS y FROM range(5)", ", target := 'y'")) == ["y"]


def test_a_wide_table(con):
    columns = ", ".join(f"hash(range, {place}) % 50 AS x{place}" for place in range(600))
    found = profile(con, f"SELECT {columns}, x7 AS twin FROM range(200)")
    assert [name for name, row in found.items() if row["warnings"]] == ["twin"]


@pytest.mark.slow
def test_row_order_threads_and_the_memory_limit_change_nothing(con, tmp_path):
    expected = profile(con, MIXED.format(300_000), ", target := 'hit'")
    con.execute(f"COPY (FROM t ORDER BY hash(code)) TO '{tmp_path}/t.parquet' (ROW_GROUP_SIZE 10_000); DROP TABLE t")
    con.execute(f"SET threads = 3; SET temp_directory = '{tmp_path}'; SET memory_limit = '40MB'")
    found = con.sql(f"FROM column_profile('{tmp_path}/t.parquet', target := 'hit')").to_arrow_table().to_pylist()
    for row, expected_row in zip(found, expected.values(), strict=True):
        assert row.pop("strength") == pytest.approx(expected_row.pop("strength"), abs=0.025)  # other rows and bins
        assert [each[:40] for each in row.pop("warnings")] == [each[:40] for each in expected_row.pop("warnings")]
        assert row == expected_row
