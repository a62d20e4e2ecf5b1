"""Rows reach Python whole and in place, at a size where batches are joined."""

import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from model_cases import numbers
from numpy.testing import assert_allclose

import duckmine
from duckmine.engine import query_state
from duckmine.runtime import thread_state

ROWS = 300_000


@pytest.fixture
def values(con):
    """The table `t` has them as columns and as the list `v`. Every 1,000th row has a gap, in one of two ways."""
    values = np.random.default_rng(0).normal(size=(ROWS, 3)).astype(np.float32).astype(float)
    given = pa.table({"id": np.arange(ROWS), **dict(zip("abc", values.T.copy(), strict=True))})  # noqa: F841
    con.execute(
        "CREATE TABLE t AS SELECT *, if(id % 2000 = 0, NULL, [a, b, c]) AS v "
        "FROM (SELECT * REPLACE (if(id % 1000 = 0, NULL, b) AS b) FROM given)"
    )
    values[::1000] = np.nan
    return values


def distances_to_mean(con, source, features):
    found = con.sql(f"SELECT centroid_distance FROM kmeans('{source}', {features}, k := 1)").df()
    return found["centroid_distance"]


@pytest.mark.parametrize(
    "setting", ["threads = 1", "threads = 8", "memory_limit = '25MB'", "arrow_output_list_view = true"]
)
@pytest.mark.parametrize("kind", ["FLOAT[3]", "FLOAT[]", "DOUBLE[3]", "DOUBLE[]", None])
def test_every_form_of_the_same_numbers_gives_the_same_answer(con, values, tmp_path, setting, kind):
    con.execute(f"CREATE VIEW typed AS SELECT a, b, c, v::{kind or 'DOUBLE[]'} AS v FROM t")
    con.execute(f"SET temp_directory = '{tmp_path}'; SET arrow_output_version = '1.5'; SET {setting}")
    found = distances_to_mean(con, "typed", "'v'" if kind else "['a', 'b', 'c']")
    assert_allclose(found, np.linalg.norm(values - np.nanmean(values, axis=0), axis=1), rtol=1e-9)


def test_calls_in_one_query_keep_their_rows_apart(con, values):
    con.execute("SET threads = 8; CREATE VIEW swapped AS SELECT a, a + c AS c FROM t")
    both = "SELECT correlation FROM correlations('t', ['a', 'c']) UNION ALL "
    both += "SELECT correlation FROM correlations('swapped', ['a', 'c'])"
    expected = con.sql("SELECT corr(a, c), corr(a, a + c) FROM t").fetchall()[0]
    assert_allclose(numbers(con, both).ravel(), expected, rtol=1e-9)


def test_the_threads_of_closed_databases_leave_only_so_many_states(monkeypatch):
    monkeypatch.setattr(thread_state, "_MOST_KEPT", len(thread_state._kept) + 1)
    before = len(sys._current_exceptions())
    for _ in range(4):
        with duckmine.connect() as con:
            con.execute("SET threads = 8; CREATE TABLE t AS SELECT i AS a, i % 7 AS b FROM range(1_000_000) r(i)")
            assert con.sql("SELECT n FROM correlations('t', ['a', 'b'])").fetchall() == [(1_000_000,)]
    assert len(sys._current_exceptions()) <= before + 3  # and the two sweepers


def test_a_large_result_that_is_left_for_an_hour_says_so(con, monkeypatch):
    con.execute("SET threads = 1; CREATE TABLE t AS SELECT i AS id, i AS x FROM range(1500) r(i)")
    result = con.execute("FROM distances('t', 'x', 'id')")
    assert result.fetchone() == (0, 1, 1)
    monkeypatch.setattr(query_state, "_ABANDONED_SECONDS", -1)
    query_state._sweep()
    with pytest.raises(duckdb.Error, match="the result was not read for an hour"):
        result.fetchall()


@pytest.mark.parametrize("idle_seconds", [3600, -1], ids=["from memory", "from disk"])
def test_a_large_result_comes_whole_and_in_order_on_several_threads(con, monkeypatch, tmp_path, idle_seconds):
    con.execute(f"SET threads = 8; SET temp_directory = '{tmp_path}'")
    con.execute("CREATE TABLE t AS SELECT i AS id, sin(i) AS x FROM range(3000) r(i)")
    reader = con.sql("FROM distances('t', 'x', 'id')").to_arrow_reader(10_000)
    first = reader.read_next_batch()
    monkeypatch.setattr(query_state, "IDLE_SECONDS", idle_seconds)
    query_state._sweep()
    found, (a, b) = pa.Table.from_batches([first, *reader]), np.triu_indices(3000, 1)
    assert np.array_equal(found["a"], a) and np.array_equal(found["b"], b)
    assert_allclose(found["distance"], np.abs(np.sin(a) - np.sin(b)), atol=1e-12)
