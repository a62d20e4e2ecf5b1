"""Forests and AdaBoost, and what holds for every tree method."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.tree import DecisionTreeClassifier
from test_trees import predictions, train

from duckmine.encode.feature_set import FeatureSet
from duckmine.kernels.trees.arrays import Trees, flatten
from duckmine.kernels.trees.descent import leaves_reached, routes_of, sum_over_trees
from duckmine.kernels.trees.growth import grow, presort
from duckmine.kernels.trees.state import Limits
from duckmine.models.format.reading import ModelTable, read_models
from duckmine.models.inputs.preparation import Damaged
from duckmine.models.methods.stored_trees import trees_of
from duckmine.models.sql.expression import ModelSql
from duckmine.plan.sql import aliased

METHODS = {
    "regression_tree": "cp: 0.0005, folds: 2",
    "classification_tree": "cp: 0.0005, balance: true",
    "regression_forest": "trees: 35, max_depth: 4",
    "classification_forest": "trees: 35, max_depth: 2, balance: true",
    "adaboost": "rounds: 35, max_depth: 2",
}
MIXED = """
    SELECT nullif(hash(range, 1) % 9, 0)::INT a, nullif('l''' || hash(range, 2) % {levels}, 'l''0') b,
           nullif(coalesce(a, 4) + (hash(range, 3) % 4)::INT, 5) / 7 c,
           ((coalesce(a, 4) + (hash(b) % 5)::INT + (hash(range, 4) % 3)::INT) // 6)::INT y
    FROM range({rows})
"""


def load_split(con, classes):
    random = np.random.default_rng(classes)
    x = pd.DataFrame(random.normal(size=(3_000, 5)).astype(np.float32), columns=list("abcde"))
    y = x.a * x.b + x.c + random.normal(size=3_000) / 2
    y = pd.qcut(y, classes, labels=False) if classes else y
    con.from_df(x.assign(y=y)[:1_000]).create("data")
    con.from_df(x[1_000:]).create("new")
    return x[:1_000], y[:1_000], x[1_000:], y[1_000:]


def predicted(con, source="new"):
    return con.sql(f"SELECT prediction FROM predict('{source}', 'model')").df().prediction


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_forest_is_as_accurate_as_scikit_learns(con, classes):
    x, y, new_x, new_y = load_split(con, classes)
    train(con, "classification_forest" if classes else "regression_forest", "trees: 50")
    theirs = (RandomForestClassifier if classes else RandomForestRegressor)(50, random_state=0).fit(x, y)
    score = accuracy_score if classes else r2_score
    assert score(new_y, predicted(con)) > score(new_y, theirs.predict(new_x)) - 0.015
    importance = dict(con.sql("SELECT feature, importance FROM importance('model')").fetchall())
    assert [importance[name] for name in "abcde"] == pytest.approx(theirs.feature_importances_, abs=0.03)


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (4, 1), (3, 2)])
def test_adaboost_equals_scikit_learns(con, classes, depth):
    x, y, _, _ = load_split(con, classes)
    train(con, "adaboost", f"rounds: 30, max_depth: {depth}")
    theirs = AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), n_estimators=30, random_state=0).fit(x, y)
    assert predictions(con) == theirs.predict(x).tolist()
    pairs = zip(theirs.estimators_, theirs.estimator_weights_, strict=True)
    odds = np.exp(sum(np.eye(classes)[tree.predict(x.to_numpy())] * vote for tree, vote in pairs))
    ours = np.stack(con.sql("SELECT map_values(probabilities) p FROM predict('data', 'model')").df().p)
    assert ours == pytest.approx(odds / odds.sum(axis=1, keepdims=True), abs=1e-8)


@pytest.mark.parametrize(
    ("rows", "labels", "share"),
    [
        ("(1, 'a'), (2, 'a'), (3, 'b'), (4, 'b')", "aabb", 1),
        ("(1, 'a'), (1, 'b')", "aa", 0.5),
        ("(1, 'a'), (1, 'a'), (1, 'a'), (1, 'b')", "aaaa", 0.75),
        ("(1, 'a'), (2, 'a')", "aa", 1),
    ],
)
def test_adaboost_stops_at_no_error_or_at_chance(con, rows, labels, share):
    con.execute(f"CREATE TABLE data AS FROM (VALUES {rows}) t(x, y)")
    train(con, "adaboost")
    assert con.sql("SELECT value FROM model_summary('model') WHERE metric = 'trees'").fetchall()[0] == (1,)
    assert predictions(con) == list(labels)
    assert con.sql("SELECT probabilities['a'] FROM predict('data', 'model')").fetchall()[0][0] == pytest.approx(share)


@pytest.mark.parametrize("method", METHODS)
def test_sql_equals_predict_with_gaps_and_unseen_levels(con, method):
    con.execute(f"CREATE TABLE data AS {MIXED.format(levels=15, rows=400)}")
    con.execute(f"CREATE TABLE new AS {MIXED.format(levels=20, rows=2_000)}")
    train(con, method, METHODS[method])
    assert np.corrcoef(predictions(con, "new"), con.table("new").df().y)[0, 1] > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_same_model_at_any_row_order_and_thread_count(con, method, monkeypatch):
    con.execute(f"CREATE TABLE data AS {MIXED.format(levels=30, rows=130_000)}")
    con.execute("CREATE TABLE shuffled AS FROM data ORDER BY hash(rowid); SET threads = 1")
    options = METHODS[method].replace("35", "3")
    train(con, method, options)
    expected = con.table("model").to_arrow_table()["checksum"]
    con.execute("SET threads = 4")
    monkeypatch.setattr("duckmine.kernels.trees.growth._BUDGET", 50_000)
    train(con, method, options, source="shuffled")
    assert con.table("model").to_arrow_table()["checksum"] == expected


@pytest.mark.parametrize("method", METHODS)
def test_each_group_is_predicted_as_if_alone(con, method):
    con.execute(f"CREATE TABLE mixed AS SELECT *, (y < 2 AND a % 2 = 0) g FROM ({MIXED.format(levels=9, rows=600)})")
    train(con, method, METHODS[method], source="mixed", extra=", by := 'g'")
    together = con.sql("SELECT prediction FROM predict('mixed', 'model', by := 'g') WHERE g").fetchall()
    con.execute("CREATE TABLE data AS SELECT * EXCLUDE (g) FROM mixed WHERE g")
    train(con, method, METHODS[method])
    assert [value for (value,) in together] == predictions(con)


def test_balance_finds_more_of_a_rare_class_in_a_forest(con):
    con.execute("""
        CREATE TABLE everything AS
        SELECT range % 20 = 0 y, hash(range) / 2 ^ 64 + y::INT / 2 x, hash(range, 1) / 2 ^ 64 z FROM range(4000);
        CREATE VIEW data AS FROM everything LIMIT 2000;
        CREATE VIEW new AS FROM (FROM everything OFFSET 2000) WHERE y
    """)
    found = []
    for balance in ("false", "true"):
        train(con, "classification_forest", f"trees: 20, min_leaf: 20, balance: {balance}")
        found.append(predicted(con).sum())
    assert found[0] < found[1]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("classification_forest", "trees: 1e12", "lower trees"),
        ("adaboost", "rounds: 1e12", "lower rounds"),
        ("regression_forest", "max_features: 4", "max_features is 4, but there are 3"),
    ],
)
def test_absurd_options_are_refused(con, method, options, message):
    con.execute(f"CREATE TABLE data AS {MIXED.format(levels=5, rows=50)}")
    with pytest.raises(duckdb.Error, match=message):
        train(con, method, options)


def test_too_many_terms_with_negative_values_are_refused(con):
    con.execute("CREATE TABLE data AS SELECT MAP {'t' || range: -1} x, range % 2 y FROM range(20000)")
    con.execute("SET memory_limit = '500MB'")
    with pytest.raises(duckdb.Error, match="min_docs"):
        train(con, "classification_tree")


@pytest.mark.parametrize("method", ["classification_tree", "regression_forest", "adaboost"])
def test_an_edited_model_is_refused_or_stays_within_its_arrays(con, method):
    """The edits are made behind the checksum, as a program that writes models might make them."""
    con.execute(f"CREATE TABLE data AS {MIXED.format(levels=6, rows=100)}")
    train(con, method, METHODS[method].replace("35", "2"))
    table = ModelTable("model", con.sql("SELECT typeof(model) FROM model").fetchall()[0][0])
    (model,) = read_models(table, con.sql(f"SELECT {aliased(table.sent)} FROM model").to_arrow_table())
    random, accepted = np.random.default_rng(0), 0
    rows = random.choice([-1, 0, 1, 2, 4, np.nan], (20, 3))
    for _ in range(400):
        name = random.choice([name for name, array in model.parameters.items() if array.size])
        array = model[name].copy()
        place = random.integers(array.size)
        if array.dtype.kind == "i":
            array.flat[place] ^= np.int64(1) << random.choice([0, 1, 2, 3, 4, 20, 31, 32, 33, 63])
        else:
            array.flat[place] = random.choice([np.nan, np.inf, -1, 0.5])
        edited = replace(model, parameters=model.parameters | {name: array if random.random() < 0.9 else array[1:]})
        try:
            model.method.check(edited)
        except Damaged:
            continue
        accepted += 1
        routes = routes_of(trees_of(edited))
        exits = routes.steps["exits"]
        onward = (np.arange(len(exits))[:, None] < exits) & (exits < len(exits))
        assert np.where(exits < 0, ~exits < len(edited["nodes"]), onward).all()
        assert (routes.steps["feature"] < 3).all()
        assert (np.diff(routes.first_levels) >= 0).all()
        assert routes.first_levels[-1] == len(routes.levels)
        features = FeatureSet(rows, model.names, [None] * 3, np.ones(20, bool))
        assert np.isfinite(model.method.scorer([edited])(features, np.zeros(20, np.int64))).all()
        assert ModelSql(edited).prediction()
    assert 0 < accepted < 300


@pytest.mark.parametrize(("given", "count"), [("'sqrt'", 2), ("'log2'", 2), ("0.6", 3), ("1.0", 5), ("0.01", 1)])
def test_max_features_may_be_a_share_or_a_rule(con, given, count):
    con.sql("CREATE TABLE t AS SELECT [hash(range, i) % 9 FOR i IN range(5)] x, range % 7 y FROM range(60)")
    forest = "SELECT integers FROM train('t', 'x', 'y', 'regression_forest', {{trees: 2, max_features: {}}})"
    assert con.sql(forest.format(given)).fetchall() == con.sql(forest.format(count)).fetchall()


@pytest.mark.parametrize("terms", [20, 400])
def test_terms_take_the_same_way_as_columns(terms):
    """With gaps, unseen levels, negative amounts, and rows of different models in turn."""
    random = np.random.default_rng(terms)
    values = random.integers(-1, 3, size=(500, 3 + terms)) * (random.random((500, 3 + terms)) < 0.03).astype(float)
    values[:, :3] = np.where(random.random((500, 3)) < 0.1, np.nan, random.integers(5, size=(500, 3)))
    training = presort(values[:300], np.arange(3 + terms) == 0, random.integers(3, size=300), 3)
    grown = [flatten(grow(training, np.ones(300), Limits(2, 1, depth, 5, 0.0, True))) for depth in (99, 0, 3) * 15]
    trees, values[-50:, 0] = Trees(*map(np.concatenate, zip(*grown, strict=True))), -1
    values[:40, 3:][values[:40, 3:] == 2] = np.nan
    first_tree = np.append(random.integers(3, size=50), np.arange(450) // 150)
    tree_count = np.array([1, 32, 40])[first_tree]
    sums = [
        sum_over_trees(routes_of(trees), trees.values, *features, first_tree, tree_count)
        for features in ((values, None), (values[:, :3], csr_array(values[:, 3:])))
    ]
    np.testing.assert_equal(*sums)
    each = np.array([tree.values[leaves_reached(tree, values)] for tree in grown])
    own = (np.arange(45)[:, None] >= first_tree) & (np.arange(45)[:, None] < first_tree + tree_count)
    assert sums[0] == pytest.approx((each * own[:, :, None]).sum(axis=0))
