"""A model gives its predictions from a table of other models, and after any trip that keeps its numbers."""

import re

import duckdb
import pytest
from model_cases import assert_same_predictions, column
from stored_models import FOLDER

from duckmine.text import options

ROWS = """
SELECT range AS id, id % 7 AS a, (id * id % 11)::DOUBLE AS b, id % 3 = 0 AS flag, 'g' || id % 4 AS g,
       DATE '2020-01-01' + id::INTEGER AS day, [a, b] AS pair, MAP {g: a} AS bag, 'word ' || a AS body,
       10 * id + 3 * a AS y, a > 3 AS hit
FROM range(40)"""
MODELS = [
    "['a', 'flag'], 'y', 'linear_regression'",
    "['flag', 'a'], 'y', 'linear_regression'",
    "['b', 'day'], 'y', 'linear_regression'",
    "['a', 'g'], 'y', 'regression_tree', categorical := 'a'",
    "['pair', 'bag', 'body'], 'y', 'linear_regression', {l2: 1}, {text: 'body'}",
]


@pytest.fixture
def con(con):
    return con.execute(f"CREATE TABLE t AS {ROWS}")


def predictions(con, model, source="t"):
    return con.sql(f"WITH one AS ({model}) SELECT prediction, probabilities FROM predict('{source}', 'one')").fetchall()


@pytest.mark.parametrize("first", MODELS)
def test_every_model_in_a_table_of_many_predicts_as_alone(con, first):
    con.execute(f"CREATE TABLE models AS SELECT -1 AS version, * FROM train('t', {first})")
    for version, model in enumerate(MODELS):
        con.execute(f"INSERT INTO models SELECT {version}, * FROM train('t', {model})")
        alone = predictions(con, f"FROM train('t', {model})")
        assert_same_predictions(predictions(con, f"FROM models WHERE version = {version}"), alone)
        assert_same_predictions(
            predictions(con, f"SELECT * EXCLUDE (features) FROM models WHERE version = {version}"), alone
        )
    assert column(con, "SELECT value FROM model_summary('models') WHERE metric = 'rows'") == [40] * (len(MODELS) + 1)


def test_the_source_needs_only_the_features_of_the_model_that_is_used(con):
    con.execute(f"CREATE TABLE models AS FROM train('t', {MODELS[0]}) LIMIT 0; CREATE VIEW few AS SELECT b, day FROM t")
    con.execute(f"INSERT INTO models FROM train('t', {MODELS[2]})")
    assert_same_predictions(predictions(con, "FROM models", "few"), predictions(con, f"FROM train('t', {MODELS[2]})"))


@pytest.mark.parametrize("source", ["t", "later"])
def test_a_feature_may_become_a_timestamp_between_two_trainings(con, source):
    con.execute("CREATE TABLE later AS SELECT day::TIMESTAMP AS day, 10 * id AS y FROM t")
    con.execute("CREATE TABLE m AS FROM train('t', 'day', 'y', 'linear_regression') LIMIT 0")
    con.execute("INSERT INTO m FROM train('later', 'day', 'y', 'linear_regression')")
    assert predictions(con, "FROM m", source)[37][0] == pytest.approx(370)


def test_a_new_model_joins_a_table_of_format_1(con):
    con.execute(
        f"CREATE TABLE m AS FROM '{FOLDER}/linear_regression.parquet'; CREATE VIEW rows AS FROM '{FOLDER}/rows.parquet'"
    )
    model = "FROM train('rows', ['z', 'day'], 'amount', 'linear_regression')"
    con.execute(f"INSERT INTO m {model}")
    assert_same_predictions(
        predictions(con, "FROM m WHERE format_version > 1", "rows"), predictions(con, model, "rows")
    )
    assert predictions(con, "FROM m WHERE format_version = 1", "rows")


@pytest.mark.parametrize("model", [*MODELS, "['a', 'day'], 'hit', 'naive_bayes', categorical := 'a'"])
def test_a_model_survives_pandas_and_json(con, tmp_path, model):
    con.execute(f"CREATE TABLE m AS FROM train('t', {model}); COPY m TO '{tmp_path}/m.json'")
    con.execute("CREATE VIEW doubles AS SELECT * REPLACE (a::DOUBLE AS a) FROM t")
    con.register("frame", con.sql("FROM m").df())
    for stored in ("frame", f"'{tmp_path}/m.json'"):
        assert_same_predictions(predictions(con, f"FROM {stored}", "doubles"), predictions(con, "FROM m"))


@pytest.mark.parametrize(
    ("first", "second"),
    [("'hit', 'naive_bayes'", "'y', 'linear_regression'"), ("'a', 'naive_bayes'", "'part', 'naive_bayes'")],
)
def test_a_table_whose_type_cannot_hold_the_predictions_gives_a_remedy_that_works(con, first, second):
    con.execute("CREATE VIEW v AS SELECT *, a % 2 / 4 AS part FROM t")
    con.execute(
        f"CREATE TABLE m AS FROM train('v', 'b', {first}) LIMIT 0; INSERT INTO m FROM train('v', 'b', {second})"
    )
    assert con.sql("FROM importance('m')").fetchall()
    with pytest.raises(duckdb.Error, match="the model predicts DOUBLE") as caught:
        predictions(con, "FROM m")
    remedy = re.search(r"pass it as (.*)\.", str(caught.value))[1]
    assert predictions(con, f"{remedy} FROM m") == predictions(con, f"FROM train('v', 'b', {second})")


def test_a_stemmed_model_is_refused_under_another_stemmer(con, monkeypatch):
    model = "FROM train('t', 'body', 'hit', 'naive_bayes', preprocess := {{text: 'body', stem: {}}})"
    with monkeypatch.context() as earlier:
        earlier.setattr(options, "_stemmer_version", lambda: "2.2")
        con.execute(f"CREATE TABLE stemmed AS {model.format(True)}; CREATE TABLE plain AS {model.format(False)}")
    assert predictions(con, "FROM plain")
    with pytest.raises(duckdb.Error, match=r"made with PyStemmer 2\.2, but here is PyStemmer 3"):
        predictions(con, "FROM stemmed")
