"""Gradient boosting: against brute force and scikit-learn, at any order, thread count and weight."""

import duckdb
import numpy as np
import pytest
from conftest import SHARED
from hypothesis import given
from hypothesis import strategies as st
from model_cases import column, load, load_mixed, numbers
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import duckmine
from duckmine.engine import rows as engine_rows
from duckmine.kernels.boosting import quick_scorer

CON = duckmine.connect()
FEATURES = "['x', 'z', 'flag', 'color', 'zip', 'bag']"


def load_all_kinds(con, count, name="t"):
    load_mixed(con, f"{name}_plain", count)
    con.execute(f"""CREATE TABLE {name} AS SELECT *, 'z' || hash(id) % 60 AS zip, MAP {{'k' || id % 7: z - 4}} AS bag
        FROM {name}_plain""")


def best_split(values, targets, min_leaf):
    """The greatest fall in squared error, and the rows that go left."""
    best = 0, None
    for own in values.T:
        for cut in np.unique(own[~np.isnan(own)]):
            for left in (own < cut, (own < cut) | np.isnan(own)):
                if min_leaf <= left.sum() <= len(left) - min_leaf:
                    fall = sum(side.sum() * (targets[side].mean() - targets.mean()) ** 2 for side in (left, ~left))
                    best = max(best, (fall, left), key=lambda each: each[0])
    return best


@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(1, 8))
def test_the_first_tree_is_that_of_a_brute_force_search(seed, leaves, min_leaf):
    random = np.random.default_rng(seed)
    values, targets = random.integers(20, size=(90, 3)).astype(float), random.normal(size=90)
    values[random.random(values.shape) < 0.1] = np.nan
    groups = [np.arange(90)]
    while len(groups) < leaves:
        splits = [best_split(values[rows], targets[rows], min_leaf) for rows in groups]
        chosen = max(range(len(groups)), key=lambda index: splits[index][0])
        if (left := splits[chosen][1]) is None:
            break
        groups[chosen : chosen + 1] = groups[chosen][left], groups[chosen][~left]
    expected = np.zeros(90)
    for rows in groups:
        expected[rows] = targets[rows].mean()
    CON.execute("DROP TABLE IF EXISTS t")
    load(CON, "t", a=values[:, 0], b=values[:, 1], c=values[:, 2], y=targets)
    options = f"{{rounds: 1, learning_rate: 1, leaves: {leaves}, min_leaf: {min_leaf}}}"
    query = f"WITH m AS (FROM train('t', '*', 'y', options := {options})) SELECT prediction FROM predict('t', 'm')"
    assert_allclose(numbers(CON, query), expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson", "binary", "three classes"])
def test_many_rounds_equal_scikit_learns_on_the_same_bins(con, loss):
    random = np.random.default_rng(0)
    x = random.integers(30, size=(2000, 4)).astype(float)
    y = random.poisson(1 + x[:, 0] / 8 + (x[:, 1] > x[:, 2]))
    settings = {"max_iter": 10, "max_leaf_nodes": 6, "min_samples_leaf": 1, "l2_regularization": 2}
    if loss in ("squared", "poisson"):
        options = f", loss: '{loss}'"
        # scikit-learn's l2 is in the target's units, and ours in those of its mean.
        settings["l2_regularization"] *= y.mean() if loss == "poisson" else 1
        peer = HistGradientBoostingRegressor(loss=loss.replace("squared", "squared_error"), **settings).fit(x, y)
    else:
        y, options = np.minimum(y // 3, 1 if loss == "binary" else 2), ""
        peer = HistGradientBoostingClassifier(**settings)
        if loss != "binary":  # its hessian lacks the factor k / (k - 1)
            peer.set_params(learning_rate=0.1 / 1.5, l2_regularization=2 / 1.5)
        peer.fit(x, y)
    load(con, "t", v=list(x), y=y)
    method = "regression" if options else "classification"
    con.execute(f"""CREATE TABLE m AS
        FROM train('t', 'v', 'y', '{method}_boosting', {{rounds: 10, leaves: 6, min_leaf: 1, l2: 2{options}}})""")
    found = column(con, f"SELECT {'prediction' if options else 'map_values(probabilities)'} FROM predict('t', 'm')")
    assert_allclose(found, peer.predict(x) if options else peer.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "share"), [("{loss: 'absolute'}", 0.5), ("{loss: 'quantile', quantile: 0.9}", 0.9)]
)
def test_a_quantile_has_its_share_of_new_rows_below_it(con, options, share):
    random = np.random.default_rng(0)
    x = random.random(24_000)
    load(con, "t", id=np.arange(len(x)), x=x, y=1000 * (5 * x + (0.2 + x) * random.exponential(size=len(x))))
    con.execute(f"CREATE TABLE m AS WITH few AS (FROM t LIMIT 8000) FROM train('few', 'x', 'y', options := {options})")
    query = "SELECT avg((y < prediction)::INTEGER) FROM predict('t', 'm') WHERE id >= 8000 GROUP BY x < 0.5"
    assert_allclose(numbers(con, query), share, atol=0.03)


@pytest.mark.parametrize("target", ["amount", "kind", "flag"])
@pytest.mark.parametrize(
    ("count", "options"), [(600, "NULL"), (40_000, "{rounds: 5, row_share: 0.7, feature_share: 0.6}")]
)
def test_no_order_and_no_thread_count_changes_a_prediction(con, target, count, options):
    load_all_kinds(con, count)
    con.execute("INSERT INTO t FROM t LIMIT 100; CREATE TABLE shuffled AS FROM t ORDER BY hash(rowid)")
    features, found = FEATURES.replace(f"'{target}', ", ""), []
    for source, threads in (("t", 1), ("shuffled", 5)):
        con.execute(f"SET threads = {threads}")
        con.execute(
            f"CREATE OR REPLACE TABLE m AS FROM train('{source}', {features}, '{target}', options := {options})"
        )
        found.append(con.sql("SELECT prediction, probabilities FROM predict('t', 'm')").fetchall())
    assert found[0] == found[1]


def test_rows_that_do_not_fit_in_memory_give_the_same_model(con, monkeypatch):
    load_all_kinds(con, 150_000)
    query = f"SELECT numbers[:2000], integers FROM train('t', {FEATURES}, 'amount', options := {{learning_rate: 0.5}})"
    whole = con.execute("SET memory_limit = '200MB'").sql(query).fetchall()
    monkeypatch.setattr(engine_rows, "WORKING_COPIES", 100)
    monkeypatch.setattr(engine_rows.Rows, "table", None)
    assert repr(con.sql(query).fetchall()) == repr(whole)


def test_the_quick_scorer_equals_a_descent(con, monkeypatch):
    load_all_kinds(con, 900)
    options = "{rounds: 40, min_leaf: 2, leaves: 64}"
    con.execute(f"CREATE TABLE m AS FROM train('t', {FEATURES}, 'kind', options := {options}, by := 'shop')")
    con.execute("UPDATE t SET color = 'teal', zip = if(id % 2, NULL, 'new'), bag = NULL WHERE id % 5 = 0")
    query = "SELECT probabilities FROM predict('t', 'm', by := 'shop', prefix := '')"
    quick = con.sql(query).fetchall()
    monkeypatch.setattr(quick_scorer, "MOST_LEAVES", 0)
    assert con.sql(query.replace("''", "'p_'").replace("SELECT ", "SELECT p_")).fetchall() == quick


@pytest.mark.parametrize("target", ["amount", "kind"])
def test_a_weight_of_two_counts_as_two_rows(con, target):
    load_mixed(con)
    con.execute("""CREATE TABLE weighted AS SELECT *, nullif(id % 5, 4) AS w FROM rows;
        CREATE TABLE repeated AS FROM weighted, range(coalesce(w, 0))""")
    found = []
    for source, weight in (("weighted", "'w'"), ("repeated", "NULL")):
        con.execute(f"""CREATE OR REPLACE TABLE m AS
            FROM train('{source}', ['x', 'z', 'color'], '{target}',
                       options := {{rounds: 8, leaves: 5}}, weight := {weight})""")
        found.append(
            numbers(
                con, "SELECT coalesce(probabilities['<b>'], try_cast(prediction AS DOUBLE)) FROM predict('rows', 'm')"
            )
        )
    assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("weight", ["1e-9", "1e9"])
def test_the_unit_of_the_weights_does_not_matter_to_the_defaults(con, weight):
    load_mixed(con, count=600, gaps=0)
    con.execute(f"CREATE VIEW t AS SELECT *, {weight} AS w FROM rows")
    query = "WITH m AS (FROM train('t', ['x', 'z'], 'amount'{})) SELECT prediction FROM predict('t', 'm')"
    assert np.abs(numbers(con, query.format(", weight := 'w'")) - numbers(con, query.format(""))).mean() < 0.2


@pytest.mark.parametrize(("source", "weight"), [("counts", "'n'"), ("repeated", "NULL")])
def test_a_table_of_few_cells_gives_their_shares(con, source, weight):
    con.execute("""CREATE TABLE counts AS SELECT g::VARCHAR || 'x' AS g, hit, if(hit, 100 + 200 * g, 900 - 200 * g) AS n
        FROM range(4) a(g), unnest([true, false]) b(hit); CREATE TABLE repeated AS FROM counts, range(n)""")
    con.execute(f"CREATE TABLE m AS FROM train('{source}', 'g', 'hit', weight := {weight})")
    found = numbers(con, "SELECT probabilities['true'] FROM predict('counts', 'm') WHERE hit ORDER BY g")
    assert_allclose(found, [0.1, 0.3, 0.5, 0.7], atol=0.02)


def test_a_large_category_is_learned_and_does_not_leak(con):
    random = np.random.default_rng(0)
    effects, levels = random.normal(size=400), random.integers(400, size=16_000)
    noise = random.integers(5000, size=len(levels))
    load(con, "t", id=np.arange(len(levels)), a=levels, b=noise, y=effects[levels] + random.normal(size=len(levels)))
    con.execute("""CREATE TABLE m AS WITH half AS (FROM t LIMIT 8000)
        FROM train('half', ['a', 'b'], 'y', categorical := ['a', 'b'])""")
    seen, new = numbers(
        con, "SELECT avg((prediction - y) ^ 2) FROM predict('t', 'm') GROUP BY id < 8000 ORDER BY min(id)"
    )
    assert 0.9 < seen < new < 1.1
    assert numbers(con, "SELECT importance FROM importance('m')")[0] > 0.9
    assert column(con, "SELECT condition FROM tree_nodes('m')")[1].startswith("mean_target(")


@pytest.mark.parametrize("target", ["amount", "kind", "flag"])
def test_its_sql_equals_predict_with_large_categories_and_gaps(con, target):
    load_all_kinds(con, 400)
    con.execute(
        f"CREATE TABLE m AS FROM train('t', ['x', 'color', 'zip'], '{target}', options := {{rounds: 3, min_leaf: 5}})"
    )
    con.execute("UPDATE t SET zip = if(id % 2, NULL, 'new'), color = 'teal' WHERE id % 5 = 0")
    [sql] = column(con, "FROM model_sql('m')")
    assert all(column(con, f"SELECT prediction = {sql} FROM predict('t', 'm')"))


def test_a_gap_can_be_the_signal(con):
    con.execute(
        "CREATE TABLE t AS SELECT if(range % 3 = 0, NULL, DATE '2020-01-01') AS day, day IS NULL AS y FROM range(90)"
    )
    con.execute("CREATE TABLE m AS FROM train('t', 'day', 'y')")
    assert all(column(con, "SELECT prediction = y FROM predict('t', 'm')"))
    nodes = con.sql("SELECT condition, prediction, sign(step) FROM tree_nodes('m') OFFSET 1").fetchall()
    assert nodes == [("day IS NOT NULL", False, -1), ("day IS NULL", True, 1)]


def test_text_and_a_wide_table(con):
    con.execute("CREATE TABLE r AS SELECT body, stars >= 4 AS liked FROM duckmine_demo('reviews')")
    scores = "cross_validate('r', 'body', 'liked', preprocess := {text: 'body'}, folds := 2)"
    assert numbers(con, f"SELECT avg(value) FROM {scores} WHERE metric = 'auc'") > 0.9
    values = np.random.default_rng(0).normal(size=(300, 1200))
    load(con, "wide", **{f"c{i}": own for i, own in enumerate(values.T)}, y=values[:, 1111] > 0)
    assert column(con, "WITH m AS (FROM train('wide', '*', 'y')) FROM importance('m')")[0] == "c1111"


@pytest.mark.parametrize(
    ("target", "more", "method"),
    [
        ("range % 2 = 0", "", "classification_boosting"),
        ("['a', 'b'][1 + range % 2]::ENUM('a', 'b')", "", "classification_boosting"),
        ("range % 3", ", categorical := 'y'", "classification_boosting"),
        ("range % 3", "", "regression_boosting"),
    ],
)
def test_the_default_method_follows_the_target(con, target, more, method):
    con.execute(f"CREATE TABLE t AS SELECT range AS x, {target} AS y FROM range(30)")
    assert column(con, f"SELECT method FROM train('t', 'x', 'y'{more})") == [method]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'bit'", "only the values 0 and 1; pass method := 'classification_boosting'.*'regression_boosting'"),
        ("NULL", "target is required"),
        ("'y', options := {loss: 'poisson'}", "'poisson' needs a target of 0 or more"),
        ("'y', options := {quantile: 0.9}", "quantile goes with loss"),
        ("'y', weight := 'y'", "negative value"),
        ("'y', 'linear_regression', weight := 'bit'", "'linear_regression' takes no weight"),
    ],
)
def test_refusals(con, arguments, message):
    con.execute("CREATE TABLE t AS SELECT range AS x, range % 2 AS bit, range - 5 AS y FROM range(30)")
    with pytest.raises(duckdb.Error, match=f"train: .*{message}"):
        con.execute(f"FROM train('t', 'x', {arguments})").fetchall()


@pytest.mark.parametrize("name", ["credit", "caravan", "crashes", "jobs"])
def test_the_defaults_are_as_good_as_catboosts_on_real_tables(con, shared, name):
    shared(f"data/tables/{name}.parquet")
    con.execute(f"CREATE VIEW training AS SELECT * EXCLUDE (is_test) FROM {name} WHERE NOT is_test")
    con.execute("CREATE TABLE m AS FROM train('training', '*', 'target', 'classification_boosting')")
    scored = f"SELECT target::VARCHAR, map_values(probabilities) FROM predict('{name}', 'm') WHERE is_test"
    theirs = f"SELECT loss FROM '{SHARED}/data/tables/peers.csv' WHERE name = '{name}' AND peer = 'catboost'"
    assert log_loss(*zip(*con.sql(scored).fetchall(), strict=True)) < 1.02 * numbers(con, theirs)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_huge_and_tiny_units_change_only_the_units(con, unit):
    load_mixed(con)
    con.execute(f"CREATE VIEW scaled AS SELECT x * {unit} AS x, z, amount * {unit} AS amount FROM rows")
    query = """WITH m AS (FROM train('{0}', ['x', 'z'], 'amount', options := {{rounds: 9}}))
        SELECT prediction FROM predict('{0}', 'm')"""
    assert_allclose(numbers(con, query.format("scaled")) / unit, numbers(con, query.format("rows")), atol=1e-6)


def noisy_line(con, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, 3300))
    load(con, "line", id=np.arange(len(a)), a=a, b=b, y=3 * a + random.normal(size=len(a)))
    return "SELECT sqrt(avg((prediction - y) ^ 2)) FROM predict('line', 'm') WHERE id >= 300"


@pytest.mark.parametrize("copies", [2, 7])
def test_copies_of_rows_are_not_learned_by_heart(con, copies):
    error = noisy_line(con)
    con.execute(f"CREATE TABLE t AS FROM line, range({copies}) WHERE id < 300")
    con.execute("CREATE TABLE m AS FROM train('t', ['a', 'b'], 'y')")
    assert numbers(con, error) < 1.2
    assert numbers(con, "SELECT value FROM model_summary('m') WHERE metric = 'held_out_loss'") > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_one_heavy_row_does_not_stop_the_fit(con, seed):
    error = noisy_line(con, seed)
    con.execute("CREATE TABLE t AS SELECT *, if(id = 0, 10_000, 1) AS w FROM line WHERE id < 300")
    con.execute("CREATE TABLE m AS FROM train('t', ['a', 'b'], 'y', weight := 'w')")
    assert numbers(con, error) < 1.5


@pytest.mark.parametrize(("levels", "rows", "options"), [(3, 30, "{rounds: 100}"), (200, 1600, "NULL")])
def test_a_target_that_one_category_decides_is_learned(con, levels, rows, options):
    con.execute(f"CREATE TABLE t AS SELECT 'g' || range % {levels} AS g, sin(range % {levels}) AS y FROM range({rows})")
    con.execute(f"CREATE TABLE m AS FROM train('t', 'g', 'y', options := {options})")
    assert numbers(con, "SELECT avg(abs(prediction - y)) FROM predict('t', 'm')") < 0.1
