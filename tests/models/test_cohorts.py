"""Small groups are fitted and read in cohorts. Each must get what it gets alone."""

import json

import duckdb
import numpy as np
import pytest
from model_cases import load
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB

from duckmine.models.fitting import many_groups

GROUPS = 120
CASES = [
    "['a', 'b'], 'y', 'linear_regression'",
    "['a', 'gappy', 'kind'], 'y', 'linear_regression'",
    "['a', 'mostly_zero', 'b'], 'gappy', 'linear_regression'",
    "['a', 'kind'], 'y', 'linear_regression', {l2: 2}",
    "['a', 'b', 'mostly_zero'], 'y', 'linear_regression', {stepwise: true}",
    "['size', 'kind', 'gappy'], 'y', 'linear_regression', {l2: 1}, {log: 'size', standardize: true}",
    "['a', 'gappy'], 'y', 'linear_regression', preprocess := {impute: 'mean'}",
    "['size', 'b'], method := 'kmeans', options := {k: 2}, preprocess := {log: 'size', standardize: true}",
    "['a', 'b'], method := 'kmeans', options := {init: [[1, 1], [-1, 0]]}, preprocess := {standardize: true}",
    "['a'], 'hit', 'logistic_regression'",
    "['a', 'mostly_zero'], 'hit', 'logistic_regression'",
    "['a', 'gappy', 'kind'], 'hit', 'logistic_regression', {l2: 1}",
    "['a', 'b'], 'kind', 'logistic_regression', {l2: 0.5}",
    "['a'], 'kind', 'logistic_regression'",
    "['a', 'gappy', 'mostly_zero'], 'kind', 'naive_bayes'",
    "['kind'], 'hit', 'naive_bayes', {smoothing: 0}",
    "['a', 'kind'], 'hit', 'naive_bayes', {balance: true}",
    "['a', 'gappy'], method := 'kmeans', options := {k: 3, standardize: true}",
    "['mostly_zero'], method := 'kmeans', options := {k: 2}",
    "['a', 'mostly_zero'], method := 'kmeans', options := {k: 2, metric: 'cosine'}",
    "['a', 'b'], method := 'kmeans', options := {init: [[1, 1], [-1, 0]], standardize: true}",
    "['a', 'kind'], method := 'kmeans', options := {k: 2, standardize: true}",
]


def load_groups(con, sizes):
    random = np.random.default_rng(0)
    group = random.permutation(np.arange(len(sizes)).repeat(sizes))
    a, b, noise = random.normal(size=(3, len(group)))
    load(
        con,
        "rows",
        id=np.arange(len(group)),
        g=group,
        a=a + group / 100,
        b=b,
        size=np.exp(a),
        y=a - 2 * b + noise,
        hit=a + 2 * noise > 0,
        gappy=np.where(random.random(len(group)) < 0.02, np.nan, noise + b),
        mostly_zero=random.normal(size=len(group)) * (random.random(len(group)) < 0.08),
        kind=random.choice(["p", "q", "Z", None], len(group), p=[0.55, 0.35, 0.09, 0.01]).tolist(),
    )


def parameters(row):
    """A stored model's arrays of doubles, by name."""
    numbers, arrays = np.array(row["numbers"], float), {}
    for name, (column, *shape) in json.loads(row["layout"]).items():
        if column == "numbers":
            arrays[name], numbers = np.split(numbers, [np.prod(shape)])
    return arrays


@pytest.mark.parametrize("arguments", CASES)
def test_a_group_gets_the_model_and_the_predictions_that_it_gets_alone(con, monkeypatch, arguments):
    load_groups(con, np.resize([20, 20, 20, 20, 9, 9, 2, 1], GROUPS))
    con.sql(f"CREATE TABLE models AS FROM train('rows', {arguments}, by := 'g')")
    together = con.table("models").to_arrow_table().to_pylist()
    monkeypatch.setattr(many_groups, "_MOST_ROWS", 0)
    each_alone = con.sql(f"FROM train('rows', {arguments}, by := 'g')").to_arrow_table().to_pylist()
    assert len(together) > GROUPS / 3
    for member, alone in zip(together, each_alone, strict=True):
        for name in alone.keys() - {"numbers", "checksum"}:
            assert member[name] == alone[name], name
        is_separated = "logistic" in arguments and parameters(alone)["parameters.figures"][2]
        for name, expected in parameters(alone).items():
            # Under separation the coefficients run off, and only the fit is settled.
            if not (is_separated and name.endswith(("estimates", "std_errors"))):
                np.testing.assert_allclose(parameters(member)[name], expected, 1e-7, 1e-7, err_msg=name)

    answers = "SELECT prediction, probabilities FROM predict('rows', '{}', by := 'g') WHERE g = {} ORDER BY id"
    for member in together[:2]:
        con.sql(f"CREATE OR REPLACE VIEW own AS FROM models WHERE g = {member['g']}")
        among_all, by_itself = (con.sql(answers.format(name, member["g"])).fetchall() for name in ("models", "own"))
        assert among_all == by_itself

    if "kmeans" not in arguments:
        reasons = f"FROM explain_predictions('rows', '{{}}', 'id', by := 'g') WHERE g = {member['g']} ORDER BY ALL"
        assert con.sql(reasons.format("models")).fetchall() == con.sql(reasons.format("own")).fetchall()

    details = ["centroids"] * ("kmeans" in arguments) + ["coefficients"] * ("regression" in arguments)
    for function in ("model_summary", *details):
        among_all = con.sql(f"FROM {function}('models')").fetchall()
        assert [row[0] for row in among_all] == sorted(row[0] for row in among_all)
        assert [row for row in among_all if row[0] == member["g"]] == con.sql(f"FROM {function}('own')").fetchall()


@pytest.mark.parametrize(
    ("arguments", "target", "peer"),
    [
        ("'linear_regression'", "y", LinearRegression()),
        ("'logistic_regression', {l2: 1}", "hit", LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        ("'naive_bayes'", "hit", GaussianNB(var_smoothing=0)),
    ],
)
def test_thousands_of_groups_on_several_threads_agree_with_scikit_learn(con, arguments, target, peer):
    con.sql("SET threads = 4")
    load_groups(con, np.resize([30, 31], 3000))
    con.sql(f"CREATE TABLE models AS FROM train('rows', ['a', 'b'], '{target}', {arguments}, by := 'g')")
    score = "prediction" if target == "y" else "probabilities['true']"
    con.sql(f"CREATE TABLE scored AS SELECT *, {score} AS score FROM predict('rows', 'models', by := 'g')")
    for group in range(0, 3000, 271):
        a, b, known, found = np.array(
            con.sql(f"SELECT a, b, {target}, score FROM scored WHERE g = {group}").fetchall()
        ).T
        features = np.column_stack([a, b])
        peer.fit(features, known)
        expected = peer.predict(features) if target == "y" else peer.predict_proba(features)[:, 1]
        np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    "edit",
    [
        "list_transform(numbers, lambda x: x + 1) AS numbers",
        "numbers[2:] AS numbers",
        "list_reverse(integers) AS integers",
        "list_reverse(texts) AS texts",
        "list_reverse(classes) AS classes",
        "NULL AS classes",
        "NULL AS checksum",
        "NULL AS layout",
    ],
)
def test_one_edited_model_among_many_is_refused(con, edit):
    load_groups(con, [30] * 20)
    con.sql("CREATE TABLE models AS FROM train('rows', ['a', 'b'], 'hit', 'naive_bayes', by := 'g')")
    con.sql(
        f"CREATE VIEW edited AS FROM models WHERE g <> 7 UNION ALL SELECT * REPLACE ({edit}) FROM models WHERE g = 7"
    )
    with pytest.raises(duckdb.Error, match="damaged"):
        con.sql("FROM predict('rows', 'edited', by := 'g')").fetchall()


def test_models_whose_levels_only_join_to_the_same_text_stay_apart(con):
    con.sql(
        "CREATE TABLE rows AS FROM (VALUES (1, 'a', 'x', 1), (1, 'b', 'x', 2), (1, 'a', 'x', 1), "
        "(2, 'a', 'b', 5), (2, 'a', 'x', 9), (2, 'a', 'b', 5)) rows(g, first, second, y)"
    )
    con.sql("CREATE TABLE models AS FROM train('rows', ['first', 'second'], 'y', 'linear_regression', by := 'g')")
    errors = con.sql("SELECT max(abs(prediction - y)), count(prediction) FROM predict('rows', 'models', by := 'g')")
    assert errors.fetchall() == [(pytest.approx(0, abs=1e-9), 6)]


@pytest.mark.parametrize("method", ["linear_regression", "logistic_regression", "naive_bayes"])
def test_groups_whose_target_or_category_has_no_value(con, method):
    con.sql("CREATE TABLE rows AS SELECT range % 4 AS g, range AS a, NULL::VARCHAR AS kind FROM range(40)")
    training = f"WITH t AS (SELECT *, {{}} AS y FROM rows) SELECT g FROM train('t', {{}}, 'y', '{method}', by := 'g')"
    assert con.sql(training.format("NULL::INTEGER", "'a'")).fetchall() == []
    assert con.sql(training.format("if(g < 2, a % 3, NULL)", "'a'")).fetchall() == [(0,), (1,)]
    assert len(con.sql(training.format("a % 3", "['a', 'kind']")).fetchall()) == 4 * (method == "naive_bayes")


def test_a_cohort_is_not_refused_for_the_memory_of_one_large_group(con):
    con.sql("SET threads = 1; SET memory_limit = '30MB'")
    con.sql(
        "CREATE TABLE rows AS SELECT range // 250 AS g, 'k' || range % 100 AS kind, range % 7 AS y FROM range(10000)"
    )
    assert con.sql("SELECT count(*) FROM train('rows', 'kind', 'y', 'linear_regression', by := 'g')").fetchall() == [
        (40,)
    ]
