import itertools
import math

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_cases import SMALL, column, load, load_mixed, numbers, train

import duckmine
from duckmine.models.format.reading import ModelTable, read_models
from duckmine.plan.sql import aliased

CONNECTION = duckmine.connect()
FEATURES = ["x", "z", "flag", "color"]
EXPLAINED = [method for method in SMALL if method != "kmeans"]
BY_PROBABILITY = ("classification_tree", "classification_forest")
TREES = {
    "regression_tree": ("'amount'", "{max_depth: 6, cp: 0.001, min_leaf: 4}"),
    "classification_forest": ("'kind'", "{trees: 2, max_depth: 7}"),
    "regression_boosting": ("'amount'", "{rounds: 3, leaves: 12, min_leaf: 4}"),
    "isolation_forest": ("NULL", "{trees: 3}"),
}


def stored_model(con):
    table = ModelTable("m", con.sql("SELECT typeof(m) FROM m").fetchall()[0][0])
    return read_models(table, con.sql(f"SELECT {aliased(table.sent)} FROM m").to_arrow_table())[0]


def parsed_trees(model):
    """From the arrays as the manual describes them: (size, values, fallback, rules, children) for each node."""
    nodes = zip(model["nodes"].tolist(), model["values"], strict=True)
    rules, levels = zip(model["rules"].tolist(), model["thresholds"], strict=True), iter(model["levels"].tolist())

    def parse(node, values):
        own = [
            (rule % 2**32 // 2, rule % 2, threshold, dict(divmod(next(levels), 2) for _ in range(rule >> 32)))
            for rule, threshold in itertools.islice(rules, node % 8)
        ]
        return node // 16, values, node // 8 % 2, own, [parse(*next(nodes)) for _ in range(2 * bool(own))]

    return [parse(*root) for root in nodes]


def side_of(row, fallback, rules):
    for feature, flipped, threshold, sides in rules:
        if sides and row[feature] in sides:
            return sides[row[feature]]
        if not sides and not math.isnan(row[feature]):
            return int(row[feature] >= threshold) ^ flipped
    return fallback


def expectation(node, row, known):
    _, values, fallback, rules, children = node
    if not children:
        return values
    if rules[0][0] in known:
        return expectation(children[side_of(row, fallback, rules)], row, known)
    return sum(child[0] * expectation(child, row, known) for child in children) / sum(child[0] for child in children)


def shapley_by_subsets(worth, count):
    values = [0] * count
    for size in range(count):
        for others in itertools.combinations(range(count), size):
            for feature in set(range(count)) - set(others):
                gain = worth({*others, feature}) - worth(set(others))
                values[feature] += gain / (count * math.comb(count - 1, size))
    return np.array(values)


def contributions(con, source, features, extra=""):
    """(rows, features), and each row's baseline."""
    picked = ", ".join(f"max(contribution) FILTER (feature = '{name}')" for name in features)
    rows = f"explain_predictions('{source}', 'm', 'id'{extra})"
    found = numbers(con, f"SELECT {picked}, any_value(baseline) FROM {rows} GROUP BY id ORDER BY id")
    return found[:, :-1], found[:, -1]


@pytest.mark.parametrize("method", TREES)
def test_trees_equal_the_sum_over_all_subsets_with_categories_and_missing_values(con, method):
    load_mixed(con, gaps=0.2)
    load_mixed(con, "fresh", 24, seed=1, gaps=0.3)
    con.execute("UPDATE fresh SET color = 'teal' WHERE id % 7 = 0; UPDATE fresh SET z = 40 WHERE id % 5 = 0")
    con.sql(f"CREATE TABLE m AS FROM train('rows', {FEATURES}, {TREES[method][0]}, '{method}', {TREES[method][1]})")
    model = stored_model(con)
    trees, codes = parsed_trees(model), {level: code for code, level in enumerate(model.levels[3])} | {None: np.nan}
    found, baselines = contributions(con, "fresh", FEATURES, ", class := '<b>'" * bool(model.labels))
    output = model.labels.index("<b>") if model.labels else 0
    rows = con.sql("SELECT coalesce(x, 'nan'), z, flag::INT, color FROM fresh ORDER BY id").fetchall()
    for (*row, color), ours, baseline in zip(rows, found, baselines, strict=True):
        row.append(codes.get(color, -1))

        def worth(known, row=row):
            total = sum(expectation(tree, row, known) for tree in trees)[output]
            return total + model["baseline"][0] if "boosting" in method else total / len(trees)

        expected, start = shapley_by_subsets(worth, 4), worth(set())
        if method == "isolation_forest":  # the depths' Shapley values, as shares of the change in the score
            mean_depth = 2 * (math.log(255) + np.euler_gamma) - 2 * 255 / 256
            start, score = 2 ** (-start / mean_depth), 2 ** (-worth({0, 1, 2, 3}) / mean_depth)
            expected *= (score - start) / expected.sum()
        assert ours == pytest.approx(expected, abs=1e-11)
        assert baseline == pytest.approx(start)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(2, 60))
def test_full_grown_trees_equal_the_sum_over_all_subsets(seed, width, rows):
    random = np.random.default_rng(seed)
    values, names = random.integers(5, size=(rows, width)) * 1.0, [f"x{i}" for i in range(width)]
    con, options = CONNECTION, "{cp: 0, min_split: 2}"
    con.execute("DROP TABLE IF EXISTS t")
    load(con, "t", id=np.arange(rows), y=random.normal(size=rows), **dict(zip(names, values.T, strict=True)))
    con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('t', {names}, 'y', 'regression_tree', {options})")
    [tree], found = parsed_trees(stored_model(con)), contributions(con, "t", names)[0]
    expected = shapley_by_subsets(lambda known: expectation(tree, values[0], known)[0], width)
    assert found[0] == pytest.approx(expected, abs=1e-11)


def assert_adds_up(con, method, source="rows", extra="", by=""):
    rows = con.sql(f"""
        SELECT any_value(baseline) + sum(contribution), any_value(class),
               any_value(prediction), any_value(probabilities)
        FROM explain_predictions('{source}', 'm', 'id'{extra}{by}) JOIN predict('{source}', 'm'{by}) USING (id)
        GROUP BY id""").fetchall()
    assert len(rows) == len(con.table(source)) and any(row[0] is not None for row in rows)
    for total, label, prediction, shares in rows:
        if prediction is None or shares is None:
            expected = prediction
        elif method in BY_PROBABILITY:
            expected = shares[label]
        else:
            logs = dict(zip(shares, np.log(list(shares.values())), strict=True))
            expected = (logs[label] - np.mean(list(logs.values()))) * (2 if len(logs) == 2 else 1)
        assert total == (expected if expected is None else pytest.approx(expected, abs=1e-8))
        if shares and not extra:
            assert label == (list(shares)[1] if len(shares) == 2 else str(prediction))


@pytest.mark.parametrize("method", EXPLAINED)
def test_contributions_add_up_to_the_score_whatever_the_steps_and_groups(con, method):
    load_mixed(con, "plain")
    con.execute("""CREATE TABLE rows AS SELECT * REPLACE (if(shop = 0 AND kind = '$x$', '<b>', kind) AS kind),
        'boxes ' || coalesce(color, '') || ' n' || z body, MAP {'k' || id % 4: z} bag, [z, id % 5] pair FROM plain""")
    wide = train(method, extra=", {text: 'body', weight: 'tfidf'}").replace("'color'", "'color', 'body', 'bag', 'pair'")
    steps = train(method, extra=", {log: 'z', impute: 'knn', standardize: true}")
    for sql in (train(method), steps, wide.replace("{l2: 0}", "{l2: 1}")):
        for by in ("", ", by := 'shop'"):
            con.sql(f"CREATE OR REPLACE TABLE m AS {sql[:-1]}{by})")
            assert_adds_up(con, method, by=by)
    if SMALL[method][0] == "kind":
        assert_adds_up(con, method, extra=", class := ' O''BRIEN'", by=by)


def test_counts_and_large_categories_add_up_on_several_threads(con):
    con.execute("""SET threads = 4; CREATE TABLE rows AS
        SELECT range id, hash(id) % 90 shop, sin(id) x, (shop % 7 + 3 * (x > 0)::INT + id % 2)::INT y
        FROM range(9000)""")
    for target, method, options in [("y", "regression", "loss: 'poisson'"), ("y", "classification", "leaves: 5")]:
        arguments = f"'{target}', '{method}_boosting', {{rounds: 5, {options}}}, categorical := 'shop'"
        con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('rows', ['shop', 'x'], {arguments})")
        assert_adds_up(con, "boosting")


def test_a_tree_hundreds_deep_on_a_wide_table_adds_up(con):
    columns = ", ".join(f"(id % 250 = {i})::INT x{i}" for i in range(250))
    con.sql(f"CREATE TABLE rows AS SELECT range id, 1.05 ^ (id % 250) y, {columns} FROM range(250)")
    options = "{cp: 0, min_split: 2, max_depth: 300}"
    con.sql(f"CREATE TABLE m AS FROM train('rows', '*', 'y', 'regression_tree', {options}, exclude := 'id')")
    assert column(con, "SELECT value FROM model_summary('m') WHERE metric = 'splits'")[0] > 200
    assert_adds_up(con, "regression_tree")


def test_a_linear_term_is_its_coefficient_times_the_distance_from_the_mean(con):
    load_mixed(con, gaps=0)
    con.sql(f"CREATE TABLE m AS {train('linear_regression')}")
    [slope] = column(con, "SELECT estimate FROM coefficients('m') WHERE term = 'x'")
    x, amount = numbers(con, "SELECT x, amount FROM rows ORDER BY id").T
    found, baselines = contributions(con, "rows", FEATURES)
    assert found[:, 0] == pytest.approx(slope * (x - x.mean()))
    assert baselines == pytest.approx(amount.mean())


@pytest.mark.parametrize("method", ["logistic_regression", "naive_bayes"])
def test_additive_terms_are_centred_on_the_training_rows(con, method):
    load_mixed(con, gaps=0)
    options = "{smoothing: 0}" if method == "naive_bayes" else "NULL"
    con.sql(f"CREATE TABLE m AS FROM train('rows', {FEATURES}, 'kind', '{method}', {options})")
    found, _ = contributions(con, "rows", FEATURES, ", class := '<b>'")
    assert found.mean(axis=0) == pytest.approx(0, abs=1e-9) and found.std(axis=0).min() > 0.001


def test_it_speaks_of_the_users_columns_and_values(con):
    con.execute("""CREATE TABLE rows AS SELECT range id, DATE '2020-01-01' + id::INT AS day,
        (id / 8)::DECIMAL(6, 2) pay, id % 2 = 0 AS "it's", [id, id % 3] pair,
        ['Refund, refund!', 'thanks'][1 + id % 2] body, id % 7 y FROM range(40)""")
    steps = "{log: 'pay', standardize: true, impute: 'mean', text: 'body', weight: 'tfidf'}"
    con.sql(f"CREATE TABLE m AS FROM train('rows', '*', 'y', 'linear_regression', {{l2: 1}}, {steps}, exclude := 'id')")
    con.execute("""CREATE TABLE fresh AS SELECT 'a' AS key, '2020-01-05' AS day, NULL pay, 'Yes' AS "IT'S",
        [4, 1.5] pair, 'refund REFUND novel' body""")
    rows = con.sql(
        "SELECT feature, value, rank, abs(contribution), id FROM explain_predictions('fresh', 'm', 'key')"
    ).fetchall()
    assert {row[0]: row[1] for row in rows} == {
        **{"day": "2020-01-05", "pay": None, "it's": "Yes", "pair[1]": "4", "pair[2]": "1.5"},
        **{"body[refund]": "2", "body": "(absent terms)"},
    }
    assert [row[2] for row in rows] == list(range(1, 8)) and {row[4] for row in rows} == {"a"}
    assert [row[3] for row in rows] == sorted((row[3] for row in rows), reverse=True)
    assert column(con, "SELECT feature FROM explain_predictions('fresh', 'm', 'key', 2)") == [
        row[0] for row in rows[:2]
    ]


def test_the_first_class_has_the_opposite_log_odds_and_may_be_written_in_any_type(con):
    load_mixed(con)
    con.sql("CREATE TABLE m AS FROM train('rows', ['x', 'z'], 'flag', options := {rounds: 3})")
    second, baseline = contributions(con, "rows", ["x", "z"])
    for written in ("false", "'No'", "0"):
        first, own = contributions(con, "rows", ["x", "z"], f", class := {written}")
        assert first == pytest.approx(-second) and own == pytest.approx(-baseline)


def test_a_later_model_of_other_features_is_explained(con):
    load_mixed(con)
    con.sql("CREATE TABLE models AS SELECT 1 v, * FROM train('rows', 'z', 'amount', 'linear_regression')")
    con.sql("INSERT INTO models SELECT 2, * FROM train('rows', ['x', 'color'], 'amount', 'regression_tree')")
    con.sql("CREATE VIEW m AS FROM models WHERE v = 2")
    assert_adds_up(con, "regression_tree")


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("kmeans", "'id'", "no score to explain"),
        ("naive_bayes", "'id', class := 'other'", "does not predict; pass one of its labels, '.x.'"),
        ("naive_bayes", "'id', class := [1]", "class must be one label"),
        ("regression_tree", "'id', class := 1", "class is for classifiers"),
        ("regression_tree", "'key'", "id names the column 'key'"),
    ],
)
def test_errors(con, method, arguments, message):
    load_mixed(con)
    con.sql(f"CREATE TABLE m AS {train(method)}")
    with pytest.raises(duckdb.Error, match=f"explain_predictions: .*{message}"):
        con.sql(f"FROM explain_predictions('rows', 'm', {arguments})").fetchall()


def test_the_top_values_are_those_of_their_own_columns_whatever_the_types(con):
    con.sql("""CREATE TABLE rows AS SELECT range id, id % 5 / 4 AS share, id % 7 AS visits, 'k' || id % 3 AS kind,
        if(id % 4 = 0, 'nan'::DOUBLE, id / 2) AS half, 8 * share + visits + id % 3 + id % 4 AS y FROM range(200)""")
    con.sql("CREATE TABLE m AS FROM train('rows', '*', 'y', options := {rounds: 30}, exclude := 'id')")
    texts = "{share: share::VARCHAR, visits: visits::VARCHAR, kind: kind, half: nullif(half, 'nan')::VARCHAR}"
    expected = column(con, f"SELECT {texts} FROM rows ORDER BY id")
    found = con.sql("SELECT id, feature, value FROM explain_predictions('rows', 'm', 'id', top := 3)").fetchall()
    assert len(found) == 600 and {feature for _, feature, _ in found} == set(expected[0])
    assert [value for _, _, value in found] == [expected[id][feature] for id, feature, _ in found]
