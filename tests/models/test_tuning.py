"""`tune` and `trials`, and what `cross_validate` has for weights, time and probabilities."""

import json

import duckdb
import numpy as np
import pytest
from model_cases import column, load, load_mixed, numbers
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.calibration import calibration_curve

FEATURES = "['x', 'z', 'color']"


@pytest.mark.parametrize(("metric", "best"), [(None, min), ("auc", max)])
def test_the_trials_are_those_of_cross_validate_and_the_model_that_of_train(con, metric, best):
    load_mixed(con, gaps=0)
    methods, grid = ["classification_boosting", "logistic_regression"], "{rounds: [2, 20], leaves: [2, 4], l2: [1, 30]}"
    con.execute(f"CREATE TABLE m AS FROM tune('rows', {FEATURES}, 'kind', {methods}, {grid}, ?, 3)", [metric])
    trials = con.sql("FROM trials('m')").fetchall()
    assert [trial[0] for trial in trials] == list(range(1, 11))
    for _, method, options, name, mean, error in trials:
        scores = f"cross_validate('rows', {FEATURES}, 'kind', '{method}', {json.loads(options)}, folds := 3)"
        expected = numbers(con, f"SELECT avg(value), stddev(value) / sqrt(3) FROM {scores} WHERE metric = '{name}'")
        assert_allclose([mean, error], expected)
    assert trials[0][3:5] == (metric or "log_loss", best(trial[4] for trial in trials))
    con.execute(
        f"CREATE TABLE best AS FROM train('rows', {FEATURES}, 'kind', '{trials[0][1]}', {json.loads(trials[0][2])})"
    )
    assert con.sql("FROM predict('rows', 'm')").fetchall() == con.sql("FROM predict('rows', 'best')").fetchall()


def test_each_group_gets_its_own_options(con):
    con.execute("""SET threads = 4; CREATE TABLE t AS SELECT range % 2 AS g, range AS x,
        if(g = 0, sin(x / 20), hash(x) % 100) AS y FROM range(900) UNION ALL SELECT 2, 1, 1""")
    con.execute("CREATE TABLE m AS FROM tune('t', 'x', 'y', grid := {rounds: [1, 50]}, by := 'g')")
    best = con.sql("SELECT g, options FROM trials('m') WHERE rank = 1").fetchall()
    assert best == [(0, '{"rounds": 50}'), (1, '{"rounds": 1}')]
    assert column(con, "SELECT count(prediction) FROM predict('t', 'm', by := 'g')") == [900]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("grid := {depth: [1]}", "unknown key 'depth'"),
        ("grid := {leaves: [1, 4]}", "leaves must be"),
        ("grid := {leaves: []}", "1 to 1,000 candidates"),
        ("grid := {l2: [1]}, options := {l2: 2}", "in both"),
        ("['regression_tree', 'adaboost']", "different kinds of target"),
        ("['regression_tree', 'linear_regression']", "cannot score rows with missing values"),
        ("metric := 'auc'", "metric must be one of"),
    ],
)
def test_refusals(con, arguments, message):
    load_mixed(con)
    with pytest.raises(duckdb.Error, match=f"tune: .*{message}"):
        con.execute(f"FROM tune('rows', {FEATURES}, 'amount', {arguments})").fetchall()


def test_a_model_from_train_has_no_trials(con):
    with pytest.raises(duckdb.Error, match="trials: the model is not from tune"):
        con.execute(
            "WITH t AS (SELECT range x, x y FROM range(9)), m AS (FROM train('t', 'x', 'y')) FROM trials('m')"
        ).fetchall()


def figures(con, arguments):
    return (
        con.sql(f"SELECT fold, metric, value FROM cross_validate({arguments})")
        .df()
        .pivot(index="fold", columns="metric")["value"]
    )


@pytest.mark.parametrize("target", ["amount", "kind"])
def test_weighted_folds_in_time_equal_models_of_the_earlier_rows(con, target):
    load_mixed(con, count=400)
    con.execute("""CREATE TABLE t AS SELECT *, DATE '2020-01-01' + (id // 10)::INTEGER AS day, 0.5 + id % 3 AS w
        FROM rows ORDER BY hash(id)""")
    arguments = f"{FEATURES}, '{target}', options := {{rounds: 9, min_leaf: 5}}, weight := 'w'"
    found = figures(con, f"'t', {arguments}, folds := 3, time := 'day'")
    for fold in (1, 2, 3):
        scored = con.sql(f"""WITH past AS (FROM t WHERE id < {100 * fold}), m AS (FROM train('past', {arguments}))
            SELECT {target}, prediction, map_values(probabilities), w::DOUBLE
            FROM predict('t', 'm') WHERE id // 100 = {fold}""")
        actual, predicted, chances, weights = map(list, zip(*scored.fetchall(), strict=True))
        expected = {"n": 100}
        if target == "amount":
            functions = {"mae": metrics.mean_absolute_error, "mse": metrics.mean_squared_error, "r2": metrics.r2_score}
            expected |= {name: each(actual, predicted, sample_weight=weights) for name, each in functions.items()}
        else:
            expected["accuracy"] = metrics.accuracy_score(actual, predicted, sample_weight=weights)
            expected["f1"] = metrics.f1_score(actual, predicted, sample_weight=weights, average="macro")
            expected["auc"] = metrics.roc_auc_score(actual, chances, sample_weight=weights, multi_class="ovr")
            expected["log_loss"] = metrics.log_loss(actual, chances, sample_weight=weights)
        assert found.loc[fold, list(expected)].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("times", ["greatest(range, 96)", "least(range, 3)"])
def test_rows_of_one_time_stay_together(con, times):
    con.execute(f"CREATE TABLE t AS SELECT range AS x, x AS y, {times} AS day FROM range(100)")
    found = figures(con, "'t', 'x', 'y', 'regression_tree', folds := 3, time := 'day'")["n"].tolist()
    assert found == column(con, "SELECT count(*) FROM t GROUP BY day ORDER BY day OFFSET 1")


def test_the_calibration_curve_is_scikit_learns(con):
    random = np.random.default_rng(0)
    chances = np.append(random.random(500) ** 3, [0, 0.5, 1])
    hits = random.random(len(chances)) < chances
    load(con, "t", kind=np.where(hits, "yes", "no"), p=chances)
    con.execute("INSERT INTO t VALUES (NULL, 0.5), ('yes', NULL)")
    n, *found = numbers(con, "SELECT n, observed, predicted FROM calibration_curve('t', 'kind', 'p', 'yes', 8)").T
    assert n.sum() == len(chances)
    assert_allclose(found, calibration_curve(hits, chances, n_bins=8))
    with pytest.raises(duckdb.Error, match="outside 0 to 1"):
        con.execute("UPDATE t SET p = 100 * p; FROM calibration_curve('t', 'kind', 'p', 'yes')").fetchall()


@pytest.mark.parametrize(
    ("loss", "name", "peer"),
    [
        (
            "loss: 'quantile', quantile: 0.9",
            "pinball_loss",
            lambda *given: metrics.mean_pinball_loss(*given, alpha=0.9),
        ),
        ("loss: 'poisson'", "poisson_deviance", metrics.mean_poisson_deviance),
        ("loss: 'absolute'", "mae", metrics.mean_absolute_error),
    ],
)
def test_the_default_metric_follows_the_loss(con, loss, name, peer):
    con.execute("CREATE TABLE t AS SELECT range AS id, id % 9 AS x, x * (hash(id) % 5)::INTEGER AS y FROM range(300)")
    arguments = f"'x', 'y', options := {{{loss}, rounds: 9}}"
    con.execute(f"CREATE TABLE m AS FROM tune('t', {arguments}, grid := {{leaves: [3]}}, folds := 2, time := 'id')")
    scored = """WITH past AS (FROM t WHERE id < {0}), m AS (FROM train('past', {1}))
        SELECT y, prediction FROM predict('t', 'm') WHERE id >= {0} AND id < {0} + 100"""
    with_leaves = arguments.replace("9}", "9, leaves: 3}")
    expected = np.mean([peer(*numbers(con, scored.format(start, with_leaves)).T) for start in (100, 200)])
    assert con.sql("SELECT metric, mean FROM trials('m')").fetchall() == [(name, pytest.approx(expected))]
