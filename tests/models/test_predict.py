import duckdb
import numpy as np
import pytest
from model_cases import assert_same_predictions, load
from numpy.testing import assert_allclose

from duckmine.engine import prepared

ROWS = 300_000


@pytest.fixture
def rows(con):
    """A gap in one stretch of the rows only, so that some batches reach Python and others do not."""
    x, z, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    y, z[5000:5100] = x - 2 * z + noise, np.nan
    load(con, "t", id=np.arange(ROWS), x=x, z=z, y=y, everyone=np.zeros(ROWS, int), label=np.where(y > 0, "up", "down"))


def predictions(con, model, extra=""):
    query = f"SELECT prediction, probabilities FROM predict('t', '{model}'{extra})"
    return con.sql(f"FROM ({query}) POSITIONAL JOIN (SELECT id FROM t) WHERE id % 97 = 0 OR id = 5000").fetchall()


@pytest.mark.parametrize(("method", "target"), [("linear_regression", "y"), ("logistic_regression", "label")])
def test_a_linear_score_in_sql_equals_that_of_python(con, rows, method, target):
    con.execute(f"CREATE TABLE m AS FROM train('t', ['x', 'z'], '{target}', '{method}', by := 'everyone')")
    in_sql, in_python = predictions(con, "m"), predictions(con, "m", ", by := 'everyone'")
    assert_same_predictions([row[:2] for row in in_sql], [row[:2] for row in in_python])
    assert (None, None, 5000) in in_sql


@pytest.mark.parametrize("kind", ["BOOLEAN", "INTEGER", "VARCHAR"])
def test_the_usual_pairs_of_labels_get_the_same_map_as_any_other(con, rows, kind):
    con.execute(f"CREATE VIEW v AS SELECT *, (y > 0)::INTEGER::{kind} AS hit FROM t")
    con.execute("CREATE TABLE m AS FROM train('v', ['x', 'z'], 'hit', 'logistic_regression', by := 'everyone')")
    cast, built = predictions(con, "m"), predictions(con, "m", ", by := 'everyone'")
    assert_same_predictions([row[:2] for row in cast], [row[:2] for row in built])


def test_a_linear_model_refuses_an_infinity(con, rows):
    con.execute("CREATE TABLE m AS FROM train('t', ['x', 'z'], 'y', 'linear_regression')")
    con.execute("UPDATE t SET z = 'inf' WHERE id = 200_000")
    with pytest.raises(duckdb.Error, match="column 'z' holds an infinity"):
        predictions(con, "m")


def test_a_model_that_has_left_the_cache_is_read_again(con, rows, monkeypatch):
    con.execute("CREATE TABLE m AS FROM train('t', ['x', 'z'], 'label', 'naive_bayes')")
    expected = predictions(con, "m")
    monkeypatch.setattr(prepared, "_MOST_CACHED", 0)
    prepared._cache.clear()
    assert predictions(con, "m") == expected


@pytest.mark.parametrize("extra", ["", ", by := 'everyone'"])
def test_a_probability_far_in_the_tail_has_no_floor(con, extra):
    con.execute("CREATE TABLE t AS SELECT i AS x, i % 7 < i // 10 AS y, 0 AS everyone FROM range(70) r(i)")
    con.execute(f"CREATE TABLE m AS FROM train('t', 'x', 'y', 'logistic_regression'{extra})")
    (intercept,), (slope,) = con.sql(f"SELECT estimate FROM coefficients('m'{extra})").fetchall()
    scores = np.array([-1e200, -1000, -650, 650, 1000, 1e200])
    load(con, "far", x=(scores - intercept) / slope, everyone=np.zeros(len(scores), int))
    found = con.sql(f"SELECT map_values(probabilities) FROM predict('far', 'm'{extra})").fetchall()
    assert_allclose([shares for (shares,) in found], np.exp(np.minimum(0, np.outer(scores, [-1, 1]))), rtol=1e-9)


def test_the_classes_of_a_json_target_are_predicted_as_text(con):
    con.execute("CREATE TABLE t AS SELECT range AS x, if(x < 20, '[1]', '{\"a\":2}')::JSON AS y FROM range(40)")
    con.execute("CREATE TABLE m AS FROM train('t', 'x', 'y', 'classification_tree')")
    assert con.sql("SELECT count(*) FROM predict('t', 'm') WHERE prediction = y::VARCHAR").fetchall() == [(40,)]
