"""What holds for every method of `train`."""

import duckdb
import numpy as np
import pytest
from model_cases import SMALL, assert_same_predictions, column, load, load_mixed, numbers, train
from numpy.testing import assert_allclose

from duckmine.models.model import all_methods

every_method = pytest.mark.parametrize("method", SMALL)


def predictions(con, source="rows", extra=""):
    return con.sql(f"SELECT prediction, probabilities FROM predict('{source}', 'm'{extra}) ORDER BY id").fetchall()


def test_every_method_has_its_cases():
    assert set(SMALL) == set(all_methods())


@every_method
def test_row_order_and_threads_change_nothing(con, method):
    load_mixed(con)
    steps = ", {impute: 'knn', standardize: true}"
    con.sql(f"CREATE TABLE m AS {train(method, extra=steps)}")
    before = predictions(con)
    con.execute("SET threads = 1; CREATE TABLE shuffled AS FROM rows ORDER BY hash(id)")
    con.sql(f"CREATE OR REPLACE TABLE m AS {train(method, 'shuffled', steps)}")
    assert_same_predictions(predictions(con), before)
    assert None not in [prediction for prediction, _ in before]
    assert numbers(con, "SELECT sum(importance) FROM importance('m')") == pytest.approx(1)
    assert con.sql("FROM model_summary('m') LIMIT 1").fetchall() == [("rows", 300)]


@every_method
@pytest.mark.parametrize("steps", ["NULL", "{impute: 'regression', standardize: true}"])
def test_each_group_is_as_if_alone(con, method, steps):
    load_mixed(con)
    con.sql("DELETE FROM rows WHERE shop = 0 AND (kind = '$x$' OR color = 'größe')")
    con.sql("UPDATE rows SET shop = NULL WHERE shop = 2")
    con.sql(f"CREATE TABLE grouped AS {train(method, extra=f', {steps}, by := {chr(39)}shop{chr(39)}')}")
    assert column(con, "FROM grouped") == column(con, "SELECT DISTINCT shop FROM model_summary('grouped') ORDER BY 1")
    for shop in ("0", "NULL"):
        con.sql(f"CREATE OR REPLACE VIEW part AS FROM rows WHERE shop IS NOT DISTINCT FROM {shop}")
        con.sql(f"CREATE OR REPLACE TABLE m AS {train(method, 'part', f', {steps}')}")
        together = f"FROM predict('rows', 'grouped', by := 'shop') WHERE shop IS NOT DISTINCT FROM {shop}"
        assert_same_predictions(
            con.sql(f"SELECT prediction, probabilities {together}").fetchall(), predictions(con, "part")
        )


def test_predict_keeps_source_order_with_many_groups_on_several_threads(con):
    con.sql("CREATE TABLE t AS SELECT range id, hash(id) % 2000 g, id % 7 x, g * x y FROM range(300_000)")
    con.sql("CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := 'g') WHERE g > 0")
    found = con.sql("SELECT id, prediction, if(g > 0, y, NULL) y FROM predict('t', 'm', by := 'g')").df()
    assert (found["id"] == np.arange(300_000)).all()
    assert_allclose(found["prediction"], found["y"].astype(float), atol=1e-8)


def test_a_group_too_small_has_no_model_and_an_empty_source_none_at_all(con):
    load(con, "t", g=[1, 1, 1, 2], x=[1, 2, 3, 4], y=[2, 4, 6, 8])
    con.sql("CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := 'g')")
    con.sql('CREATE VIEW other_type AS SELECT g::DOUBLE g, x::DECIMAL(5, 1) AS "X" FROM t')
    assert_allclose(numbers(con, "SELECT prediction FROM predict('other_type', 'm', by := 'g')"), [2, 4, 6, np.nan])
    con.sql("CREATE VIEW empty AS FROM t LIMIT 0")
    assert con.sql("FROM predict('empty', 'm', by := 'g')").fetchall() == []
    con.sql("CREATE TABLE none AS FROM train('empty', 'x', 'y', 'linear_regression', by := 'g')")
    assert column(con, "SELECT prediction FROM predict('t', 'none', by := 'g')") == [None] * 4
    assert con.sql("FROM coefficients('none')").fetchall() == []


@pytest.mark.parametrize(
    "label",
    ["x > 4", "(x // 5)::TINYINT", "x // 5 + 1e-1", "DATE '2020-01-01' + (x // 5)::INTEGER",
     "(x // 5 * 1.5)::DECIMAL(4, 2)",
     "x // 5 + 9223372036854775807::HUGEINT", "to_timestamp(x // 5)"],
)  # fmt: skip
def test_the_prediction_has_the_type_of_the_target(con, label):
    con.sql(f"CREATE TABLE t AS SELECT range x, {label} y FROM range(10)")
    con.sql("CREATE TABLE m AS FROM train('t', 'x', 'y', 'naive_bayes')")
    same = "prediction = y AND typeof(prediction) = typeof(y) AND probabilities[y::VARCHAR] > 0.5"
    assert column(con, f"SELECT {same} FROM predict('t', 'm')") == [True] * 10


def test_lists_dates_and_awkward_names(con):
    con.sql("""CREATE TABLE t AS SELECT [range % 3, range % 5] "a b", DATE '2020-01-01' + range::INTEGER "it's",
        range % 2 "x""y", range + range % 3 + 10 * (range % 2) "select" FROM range(30)""")
    con.sql("""CREATE TABLE m AS FROM train('t', '*', 'select', 'linear_regression', categorical := 'x"y')""")
    assert column(con, "SELECT term FROM coefficients('m')")[1:] == ["a b[1]", "a b[2]", "it's", 'x"y=1']
    con.sql("""CREATE VIEW v AS SELECT * REPLACE ("it's"::TIMESTAMP AS "it's", "x""y"::DOUBLE AS "x""y") FROM t""")
    assert_allclose(numbers(con, """SELECT prediction - "select" FROM predict('v', 'm')"""), 0, atol=1e-8)
    con.sql("""CREATE VIEW gaps AS SELECT * REPLACE (NULL::INTEGER[] AS "a b") FROM t LIMIT 1""")
    assert column(con, "SELECT prediction FROM predict('gaps', 'm')") == [None]
    con.sql("""CREATE VIEW longer AS SELECT * REPLACE ([1, 2, 3] AS "a b") FROM t""")
    with pytest.raises(duckdb.Error, match="lists of 3 numbers, but the model was trained on 2"):
        con.sql("FROM predict('longer', 'm')").fetchall()


@pytest.mark.parametrize("method", ["logistic_regression", "classification_tree"])
def test_text_beside_other_features_in_groups(con, method):
    con.sql("CREATE TABLE t AS SELECT id, id % 2 g, body, [g || 'a'] tags, stars > 3 y FROM duckmine_demo('reviews')")
    options = "{l2: 0.1}" if method == "logistic_regression" else "{min_split: 2, min_leaf: 1, cp: 0}"
    steps = "{text: 'body', stem: true, weight: 'tfidf'}"
    con.sql(
        f"CREATE TABLE m AS FROM train('t', ['body', 'id', 'tags'], 'y', '{method}', {options}, {steps}, by := 'g')"
    )
    assert all(column(con, "SELECT prediction = y FROM predict('t', 'm', by := 'g')"))


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ("['age', 'income']", "k := 4, standardize := true"),
        ("['age', 'visits', 'spend']", "k := 3, metric := 'cosine'"),
        ("['age', 'visits']", "init := 'region'"),
        ("['age', 'visits']", "init := [[20, 1], [60, 9]], standardize := true"),
        ("['bag', 'visits']", "k := 3"),
        ("['tiny']", "k := 3"),
    ],
)
def test_a_kmeans_model_equals_the_function(con, features, options):
    con.sql("CREATE TABLE t AS SELECT *, MAP {region: age} bag, spend * 1e-200 tiny FROM duckmine_demo('customers')")
    con.sql(f"CREATE TABLE m AS FROM train('t', {features}, method := 'kmeans', options := struct_pack({options}))")
    con.sql(f"CREATE TABLE clustered AS FROM kmeans('t', {features}, {options})")
    assert all(column(con, "SELECT prediction = cluster FROM predict('clustered', 'm')"))
    if "age" in features and "cosine" not in options:
        expected = numbers(con, "SELECT cluster, count(*), avg(age) FROM clustered GROUP BY 1 ORDER BY 1")
        assert_allclose(numbers(con, "SELECT cluster, size, value FROM centroids('m') WHERE feature = 'age'"), expected)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("train('rows', 'x', 'kind', 'magic')", "method must be one of .*'naive_bayes'"),
        ("train('rows', 'x', 'kind', 'boosting')", "method"),
        ("train('rows', 'x', method := 'naive_bayes')", "needs a target"),
        ("train('rows', 'x', 'kind', 'kmeans', {k: 2})", "takes no target"),
        ("train('rows', 'x', method := 'kmeans')", "k is required"),
        ("train('rows', 'color', method := 'kmeans', options := {k: 2})", "'color' is a category"),
        ("train('rows', 'x', 'kind', 'linear_regression')", "target 'kind' is VARCHAR"),
        ("train('rows', ['x', 'kind'], 'kind', 'naive_bayes')", "also among the features"),
        ("train('rows', 'x', 'kind', 'naive_bayes', {smooth: 1})", "unknown key 'smooth'.*smoothing"),
        ("train('rows', 'x', 'amount', 'linear_regression', {balance: true})", "unknown key 'balance'"),
        ("train('rows', 'x', 'kind', 'naive_bayes', {smoothing: -1})", "smoothing must be"),
        ("train('rows', 'x', 'kind', 'naive_bayes', preprocess := {scale: true})", "unknown key 'scale'"),
        ("train('rows', 'x', 'kind', 'naive_bayes', preprocess := {stem: true})", "goes with text"),
        ("train('rows', 'x', 'kind', 'naive_bayes', preprocess := {text: 'color'})", "not a feature"),
        (
            "train('odd', 'comma', 'kind', 'naive_bayes')",
            "'comma' is text but holds numbers, and has the value '0,5'.*REPLACE",
        ),
        ("train('odd', 'infinite', 'kind', 'naive_bayes')", "'infinite' holds an infinity"),
        ("train('odd', 'absent', 'kind', 'logistic_regression')", "'absent' has no value.*at least 1 usable rows"),
        ("train('rows', 'x', 'amount', 'naive_bayes')", "'amount' has 30 different values.*regression"),
        ("predict('odd', 'm', by := 'shop')", "column 'x', which 'odd' lacks"),
        ("predict('rows', 'm', by := [])", r"3 rows where one is expected; pass by := \['shop'\]"),
        ("predict('rows', 'rows')", "'rows' is not a model"),
        ("coefficients('m')", "has no coefficients"),
        ("centroids('m')", "has no centroids"),
    ],
)
def test_errors_name_the_cause(con, sql, message):
    load_mixed(con, count=30)
    con.sql(
        "CREATE VIEW odd AS SELECT z || ',5' comma, 'inf'::DOUBLE infinite, NULL::DOUBLE absent, kind, shop FROM rows"
    )
    con.sql("CREATE TABLE m AS FROM train('rows', 'x', 'kind', 'naive_bayes', by := 'shop')")
    with pytest.raises(duckdb.Error, match=f"{sql.partition('(')[0]}: .*{message}"):
        con.sql(f"FROM {sql}").fetchall()


def test_codes_of_which_many_are_not_numbers_are_categories(con):
    con.sql("CREATE TABLE t AS SELECT if(range % 4 = 0, 'PC ', '') || range % 200 ticket, range % 2 y FROM range(400)")
    assert con.sql("SELECT training_rows FROM train('t', 'ticket', 'y', 'naive_bayes')").fetchall() == [(400,)]
