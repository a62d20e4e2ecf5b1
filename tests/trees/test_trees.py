"""Single trees: against rpart, scikit-learn and a brute-force search."""

import itertools
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from duckmine.kernels.trees import growth as cart_growth
from duckmine.kernels.trees.arrays import flatten, right_offsets
from duckmine.kernels.trees.descent import leaves_reached
from duckmine.kernels.trees.pruning import PrunableTree, cross_validated_risks, root_risk
from duckmine.kernels.trees.state import Limits
from duckmine.kernels.trees.tails import NO_TAILS

FULL = "min_split: 2, cp: 0"
ALGAE = ["season", "size", "speed", "mxPH", "mnO2", "Cl", "NO3", "NH4", "oPO4", "PO4", "Chla"]


def train(con, method, options="", source="data", features="['*']", extra=""):
    options = f", options := {{{options}}}" if options else ""
    con.execute(f"CREATE OR REPLACE TABLE model AS FROM train('{source}', {features}, 'y', '{method}'{options}{extra})")


def predictions(con, source="data"):
    """From `predict`, once `model_sql` is seen to give exactly the same."""
    found = [value for (value,) in con.sql(f"SELECT prediction FROM predict('{source}', 'model')").fetchall()]
    (sql,) = con.sql("SELECT sql FROM model_sql('model')").fetchall()[0]
    assert [value for (value,) in con.sql(f"SELECT {sql} FROM {source}").fetchall()] == found
    return found


def nodes(con, columns):
    return con.sql(f"SELECT {columns} FROM tree_nodes('model')").fetchall()


@pytest.fixture(params=["with_missing", "imputed"])
def algae(request, con, shared):
    """The table `data`, and R's answers for it as `r_nodes`, `r_cp` and `r_fitted`."""
    shared("data/algae.csv", *(f"expected/algae_{n}.csv" for n in ("imputed", "fitted", "rpart_nodes", "rpart_cp")))
    name, source = request.param, "algae_imputed" if request.param == "imputed" else "algae"
    con.execute(f"""
        CREATE TABLE data AS SELECT {", ".join(ALGAE)}, a1 AS y FROM {source} WHERE id NOT IN (62, 199) ORDER BY id;
        CREATE TABLE r_nodes AS FROM algae_rpart_nodes WHERE model = '{name}';
        CREATE TABLE r_cp AS FROM algae_rpart_cp WHERE model = '{name}';
        CREATE TABLE r_fitted AS SELECT rpart_{name} AS fitted FROM algae_fitted ORDER BY id
    """)


def test_algae_tree_equals_rparts(con, algae):
    train(con, "regression_tree")
    theirs = con.sql("SELECT node, replace(condition, ' ', ''), n, is_leaf FROM r_nodes").fetchall()
    assert nodes(con, "node, replace(condition, ' ', ''), size, is_leaf") == theirs
    assert np.ravel(nodes(con, "prediction")) == pytest.approx(con.table("r_nodes").df()["value"], abs=1e-10)
    assert predictions(con) == pytest.approx(con.table("r_fitted").df()["fitted"], abs=1e-10)
    ours, theirs = (con.sql(f"SELECT cp, nsplit, rel_error FROM {t}").df() for t in ("tree_cp('model')", "r_cp"))
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), abs=1e-12)


def test_algae_cross_validation_equals_rparts_on_its_folds(con, algae):
    data, weights = con.table("data").df(), np.ones(198)
    values = data[ALGAE].assign(**{name: pd.Categorical(data[name]).codes for name in ALGAE[:3]}).to_numpy(float)
    training = cart_growth.presort(values, np.arange(11) < 3, data["y"].to_numpy(), 0)
    limits, risk = Limits(20, 7, 30, 11, 0.0, True), root_risk(training, weights)
    prices = PrunableTree(training, weights, limits, 0.01 * risk).prices
    ours = np.column_stack(cross_validated_risks(training, weights, limits, prices, np.arange(198) % 10)) / risk
    assert ours == pytest.approx(con.sql("SELECT xerror, xstd FROM r_cp").df().to_numpy(), abs=1e-10)


def test_iris_tree_is_rparts(con, shared):
    shared("data/iris.csv")
    names = [name for name in con.table("iris").columns if name != "id"]
    con.execute(f"CREATE TABLE data AS SELECT {', '.join(names[:4])}, {names[4]} AS y FROM iris")
    train(con, "classification_tree")
    assert nodes(con, "node, size") == [(1, 150), (2, 50), (3, 100), (6, 54), (7, 46)]
    table = con.sql("SELECT cp, nsplit, rel_error FROM tree_cp('model')").df().to_numpy()
    assert table == pytest.approx(np.array([[0.5, 0, 1], [0.44, 1, 0.5], [0.01, 2, 0.06]]))


def impurity(targets, weights, classes):
    outputs = np.eye(classes)[targets.astype(int)] if classes else targets[:, None]
    return weights @ ((outputs - np.average(outputs, axis=0, weights=weights)) ** 2).sum(axis=1)


def gain(goes_left, targets, weights, classes):
    parts = sum(impurity(targets[side], weights[side], classes) for side in (goes_left, ~goes_left))
    return impurity(targets, weights, classes) - parts


def all_splits(column, is_category):
    distinct = np.unique(column)
    if is_category:
        subsets = (subset for size in range(1, len(distinct)) for subset in itertools.combinations(distinct[1:], size))
        return [np.isin(column, subset) for subset in subsets]
    return [column < value for value in distinct[1:]]


def best_agreement(column, is_category, goes_left, weights):
    known = ~np.isnan(column)
    splits = [split for split in all_splits(column[known], is_category) if 2 <= split.sum() <= len(split) - 2]
    return max((weights[known] @ (way == goes_left[known]) for s in splits for way in (s, ~s)), default=0)


def sides_by(rule, levels, column):
    """0 for left, 1 for right, NaN for undecided."""
    if rule["level_count"]:
        side_of = dict(divmod(entry, 2) for entry in levels[rule["first_level"] :][: rule["level_count"]])
        return np.array([side_of.get(value, np.nan) for value in column], float)
    return np.where(np.isnan(column), np.nan, (column >= rule["threshold"]) != rule["flipped"])


@pytest.mark.parametrize("seed", range(24))
def test_every_node_has_the_best_split_and_surrogate(seed, monkeypatch):
    random, classes, count = np.random.default_rng(seed), [0, 2, 4][seed % 3], 70
    # A category's best subset among those that min_leaf allows is not sure to be found, here or in rpart.
    categorical, min_leaf = np.array([False, seed % 2, False, seed % 2], bool), 1 if seed % 2 else 3
    values = (random.integers(3, size=(count, 4)) + random.integers(3, size=(count, 1))).astype(float)
    values[random.random(values.shape) < 0.15 * (seed % 4 > 1)] = np.nan
    targets = random.integers(classes or 5, size=count).astype(float)
    weights = random.integers(4, size=count) * (1.0 if seed < 12 else random.random(count))
    monkeypatch.setattr(cart_growth, "_BUDGET", 100)
    training = cart_growth.presort(values, categorical, targets, classes)
    tree = cart_growth.grow(training, weights, Limits(4, min_leaf, 99, 4, 0.0, True))
    to_right, reached = right_offsets(tree.nodes["rule_count"]), leaves_reached(flatten(tree), values)
    members = {0: np.flatnonzero(weights)}
    for index, node in enumerate(tree.nodes):
        rows = members[index]
        x, y, w = values[rows], targets[rows], weights[rows]
        mean = np.average(np.eye(classes)[y.astype(int)] if classes else y, axis=0, weights=w)
        assert (node["size"], np.ldexp(tree.values[index], -training.exponent)) == (len(rows), pytest.approx(mean))
        gains = [
            gain(split, y[known], w[known], classes)
            for feature, known in enumerate(~np.isnan(x.T))
            for split in all_splits(x[known, feature], categorical[feature])
            if min_leaf <= split.sum() <= len(split) - min_leaf and len(rows) >= 4
        ]
        if not node["rule_count"]:
            assert max(gains, default=0) < 1e-9
            assert (reached[rows] == index).all()
            continue
        rules = tree.rules[node["first_rule"] :][: node["rule_count"]]
        first, *surrogates = [sides_by(rule, tree.levels, x[:, rule["feature"]]) for rule in rules]
        known = ~np.isnan(first)
        assert gain(first[known] == 0, y[known], w[known], classes) == pytest.approx(max(gains))
        agreed = {rule["feature"]: w @ (sides == first) for rule, sides in zip(rules[1:], surrogates, strict=True)}
        assert (np.diff([*agreed.values()]) < 1e-9).all()
        majority = max(w @ (first == 0), w @ (first == 1))
        for feature in {0, 1, 2, 3} - {rules[0]["feature"]}:
            if feature in agreed or not categorical[feature]:
                best = best_agreement(x[known, feature], categorical[feature], first[known] == 0, w[known])
                assert agreed.get(feature, majority) == pytest.approx(max(best, majority))
        for sides in [*surrogates, node["fallback"]]:
            first = np.where(np.isnan(first), sides, first)
        members[index + 1], members[index + to_right[index]] = rows[first == 0], rows[first == 1]


@pytest.mark.parametrize("limits", [Limits(2, 1, 99, 9, 0.0, False), Limits(6, 2, 99, 120, 0.0, True)])
@pytest.mark.parametrize("as_terms", [False, True])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_rebuilding_sparse_runs_gives_the_same_tree(classes, as_terms, limits):
    random = np.random.default_rng(classes)
    values = random.integers(1, 4, size=(300, 120)) * (random.random((300, 120)) < 0.02).astype(float)
    values[:, :3] = np.where(random.random((300, 3)) < 0.1, np.nan, random.integers(5, size=(300, 3)))
    values[:, 3], values[:, 4] = np.nan, values[:, 1] > 2
    categorical, targets = np.arange(120) == 0, random.integers(classes or 9, size=300)
    sparse = cart_growth.presort(values, categorical, targets, classes)
    dense, weights = replace(sparse, tails=NO_TAILS), random.integers(3, size=300) * 1.0
    if as_terms:
        sparse = cart_growth.presort(values[:, :4], categorical[:4], targets, classes, csr_array(values[:, 4:]))
    assert (len(sparse.tails.starts), sparse.terms is not None) == (121, as_terms)
    trees = [flatten(cart_growth.grow(each, weights, limits)) for each in (sparse, dense)]
    assert len(trees[0].nodes) > 50
    np.testing.assert_equal(*trees)
    assert (leaves_reached(trees[0], sparse.values, sparse.terms) == leaves_reached(trees[0], values)).all()


@pytest.mark.parametrize("seed", range(24))
def test_sorting_only_where_the_best_cut_can_be_gives_the_same_trees(seed, monkeypatch):
    random, classes, count = np.random.default_rng(seed), [0, 2, 5][seed % 3], 3_000
    base = random.normal(size=(count, 1))
    noise = random.normal(size=(count, 6))
    ties = [np.round(base + noise[:, :1]), np.maximum(noise[:, 1:2], 1), base > 2, base * 0, np.round(30 * base)]
    values = np.hstack([random.integers(15, size=(count, 1)), base, base, noise, base + noise / 50, *ties])
    values[random.random(values.shape) < 0.1 * (seed % 4 == 3) * (np.arange(20) % 3 == 0)] = np.nan
    targets = base[:, 0] * (seed % 5 > 0) + noise[:, 0] + random.standard_cauchy(count) / 4
    targets = np.clip(np.floor(targets - seed % 2), 0, classes - 1) if classes else targets
    min_leaf = [1, 1, 4, 60][seed // 6]
    # Rounding orders levels of equal means, which can matter if min_leaf rules out the best subset.
    training = cart_growth.presort(values, (np.arange(20) == 0) & (min_leaf == 1), targets, classes)
    limits, trees = Limits(2 * min_leaf, min_leaf, 99, 1 + seed % 7, 0.0, False), []
    weights = random.integers(4, size=(2, count)) ** 2.0
    for cost, budget in zip((0, 99), random.permutation([20_000, 2**24]).tolist(), strict=True):
        monkeypatch.setattr(cart_growth, "_BUDGET", budget)
        monkeypatch.setattr(cart_growth, "_COST_OF_SORTING", cost)
        trees.append(flatten(cart_growth.grow(training, weights, limits, [5, 6])))
    assert len(trees[0].nodes) > 20
    np.testing.assert_equal(*trees)
    alone = flatten(cart_growth.grow(training, weights[1], limits, [6])).nodes
    np.testing.assert_equal(trees[0].nodes[-len(alone) :], alone)


@pytest.mark.parametrize("method", ["classification_tree", "classification_forest", "adaboost"])
def test_terms_stay_sparse_and_row_order_does_not_matter(con, method):
    con.execute("""
        CREATE TABLE data AS
        SELECT MAP {'t' || range: 1, 'u' || hash(range) % 7: 2} x, hash(range) % 7 = 0 OR range % 50 = 0 y
        FROM range(4000);
        CREATE TABLE shuffled AS FROM data ORDER BY hash(x);
        SET memory_limit = '100MB'
    """)
    options, checksums = "trees: 3" if "forest" in method else "", set()
    for source in ("data", "shuffled"):
        train(con, method, options, source)
        checksums.update(con.sql("SELECT checksum FROM model").fetchall())
    assert len(checksums) == 1
    assert con.sql("SELECT avg((prediction = y)::INT) FROM predict('data', 'model')").fetchall()[0][0] > 0.97


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_equals_scikit_learns_tree(con, classes):
    random = np.random.default_rng(classes)
    data = pd.DataFrame(random.normal(size=(3_000, 4)).astype(np.float32), columns=list("abcd"))
    y = data.a * data.b + data.c + random.normal(size=3_000)
    y = pd.qcut(y, classes, labels=False) if classes else y
    con.from_df(data.assign(y=y)).create("data")
    train(
        con, "classification_tree" if classes else "regression_tree", "cp: 0, min_split: 2, min_leaf: 40, max_depth: 5"
    )
    theirs = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(min_samples_leaf=40, max_depth=5)
    assert predictions(con) == pytest.approx(theirs.fit(data, y).predict(data))


@pytest.mark.parametrize("prune", ["1se", "min"])
def test_pruning_keeps_the_row_that_the_rule_picks(con, prune):
    random = np.random.default_rng(3)
    x = random.random(400)
    con.from_df(pd.DataFrame({"x": x, "y": 2 * x + random.normal(size=400) / 2})).create("data")
    train(con, "regression_tree", f"cp: 0.001, prune: '{prune}'")
    table = con.sql("FROM tree_cp('model')").df()
    best = table.loc[table.xerror.idxmin()]
    row = table[table.xerror <= best.xerror + best.xstd * (prune == "1se")].iloc[0]
    assert table.nsplit[table.chosen].tolist() == [row.nsplit]
    assert 0 < row.nsplit < table.nsplit.max()
    pruned = predictions(con)
    train(con, "regression_tree", f"cp: {row.cp!s}")
    assert predictions(con) == pruned


@pytest.mark.parametrize("classes", [2, 5])
def test_thousands_of_levels(con, classes):
    con.execute(f"CREATE TABLE data AS SELECT 'v' || range % 3000 AS x, hash(x) % {classes} AS y FROM range(9000)")
    train(con, "classification_tree")
    assert predictions(con) == con.table("data").df().y.tolist()
    assert len(nodes(con, "node")) == 2 * classes - 1


@pytest.mark.parametrize("levels", [61, 62, 63, 64, 65])
def test_each_level_gets_its_own_mean_near_the_width_of_an_integer(con, levels):
    con.sql(f"CREATE TABLE t AS SELECT 'level ' || range % {levels} x, hash(x) % 5 y FROM range({4 * levels})")
    con.sql("CREATE TABLE m AS FROM train('t', 'x', 'y', 'regression_tree', {min_leaf: 1, cp: 0})")
    con.sql("INSERT INTO t VALUES ('unseen', NULL), (NULL, NULL)")
    *known, unseen, missing = con.sql("SELECT prediction, y FROM predict('t', 'm')").fetchall()
    assert [prediction for prediction, _ in known] == pytest.approx([y for _, y in known])
    assert unseen == missing


def test_gaps_and_unseen_levels_follow_surrogates_and_then_the_majority(con):
    con.execute("""
        CREATE TABLE data AS SELECT if(range < 20, 'red', 'blue') colour, range % 45 x, colour y FROM range(50);
        CREATE TABLE new AS FROM (VALUES ('red', 40), ('teal', 3), (NULL, 3), ('teal', 40), (NULL, NULL)) t(colour, x)
    """)
    train(con, "classification_tree")
    assert predictions(con, "new") == ["red", "red", "red", "blue", "blue"]
    assert nodes(con, "parent, condition") == [(None, "root"), (1, "colour IN ('blue')"), (1, "colour IN ('red')")]


@pytest.mark.parametrize("pair", [(1e-9, 3e-9), (1.0, np.nextafter(1, 2)), (0.0, 5e-324), (-1.7e308, 1.7e308)])
def test_any_two_doubles_are_split(con, pair):
    con.from_df(pd.DataFrame({"x": pair, "y": ["a", "b"]})).create("data")
    train(con, "classification_tree", "min_split: 2")
    assert predictions(con) == ["a", "b"]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_huge_and_tiny_targets(con, scale):
    con.execute(f"CREATE TABLE data AS SELECT range x, (x // 25) * {scale} y FROM range(100)")
    train(con, "regression_tree", "prune: 'min'")
    assert predictions(con) == con.table("data").df().y.tolist()


@pytest.mark.parametrize(
    "columns", ["1 x, range y", "range x, 0.1 y", "NULL::DOUBLE x, range y", "NULL::TEXT x, range y"]
)
def test_nothing_to_split_on_gives_one_leaf(con, columns):
    con.execute(f"CREATE TABLE data AS SELECT {columns} FROM range(100)")
    train(con, "regression_tree", f"{FULL}, prune: '1se'")
    assert nodes(con, "node, is_leaf") == [(1, True)]
    assert predictions(con) == pytest.approx([con.table("data").df().y.mean()] * 100)


def test_a_very_deep_tree(con):
    con.execute("CREATE TABLE data AS SELECT range x, x % 2 y FROM range(600)")
    train(con, "classification_tree", f"{FULL}, max_depth: 1e9")
    assert predictions(con) == [0, 1] * 300
    assert nodes(con, "count(DISTINCT node), max(node)") == [(1199, 1199)]


@pytest.mark.parametrize(
    ("x", "condition"),
    [
        ("range >= 30", "x = false"),
        ("DATE '2024-01-01' + range::INT", "x < '2024-01-31'"),
        ("TIMESTAMP '2024-01-01' + to_hours(range)", "x < '2024-01-02 05:30:00'"),
        ("[0, range]", "x[2] < 29.5"),
        ("if(range < 30, MAP {'a': 1}, MAP {'a': 1, 'b': 3})", "x[b] < 1.5"),
    ],
)
def test_conditions_read_in_the_columns_own_terms(con, x, condition):
    con.execute(f"CREATE TABLE data AS SELECT {x} x, range >= 30 y FROM range(60)")
    train(con, "classification_tree")
    assert nodes(con, "condition, prediction")[1] == (condition, False)


def test_errors(con):
    con.execute("CREATE TABLE data AS SELECT range x, range y FROM range(1001)")
    with pytest.raises(duckdb.Error, match="1,001 classes"):
        train(con, "classification_tree")
    train(con, "regression_forest", "trees: 2")
    with pytest.raises(duckdb.Error, match="tree is 3, but the model has 2"):
        con.sql("FROM tree_nodes('model', tree := 3)").fetchall()
    with pytest.raises(duckdb.Error, match="no pruning table"):
        con.sql("FROM tree_cp('model')").fetchall()
