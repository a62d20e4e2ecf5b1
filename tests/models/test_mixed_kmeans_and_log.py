import duckdb
import numpy as np
import pandas as pd
import pytest
from model_cases import SMALL, assert_same_predictions, column, load_mixed, numbers, train
from sklearn.cluster import KMeans

import duckmine

MIXED = "['color', 'x', 'kind', 'z']"


def test_categories_are_flags_beside_z_scores(con):
    load_mixed(con, gaps=0)
    rows = con.sql("FROM rows").df()
    flags = pd.get_dummies(rows[["color", "kind"]], prefix_sep="=") * 1.0
    points = pd.concat([(rows[["x", "z"]] - rows[["x", "z"]].mean()) / rows[["x", "z"]].std(), flags], axis=1)
    peer = KMeans(3, init=points.groupby(rows.shop).mean(), tol=0).fit(points)
    found = numbers(
        con, f"SELECT cluster, centroid_distance FROM kmeans('rows', {MIXED}, init := 'shop', standardize := true)"
    )
    assert (found[:, 0] == peer.labels_ + 1).all() and found[:, 1] == pytest.approx(peer.transform(points).min(axis=1))

    con.sql(f"CREATE TABLE m AS FROM train('rows', {MIXED}, NULL, 'kmeans', {{init: 'shop', standardize: true}})")
    assert column(con, "SELECT prediction FROM predict('rows', 'm')") == list(peer.labels_ + 1)
    centroids = con.sql("FROM centroids('m')").df().pivot(index="cluster", columns="feature", values="value")
    means = pd.concat([rows[["x", "z"]], flags], axis=1).groupby(peer.labels_).mean()
    assert centroids[means.columns].to_numpy() == pytest.approx(means.to_numpy())

    con.sql("UPDATE rows SET color = 'teal'")
    points[[name for name in flags if name.startswith("color")]] = 0.0
    assert column(con, "SELECT prediction FROM predict('rows', 'm')") == list(peer.predict(points) + 1)


def test_mixed_rows_beyond_memory_get_the_same_clusters(tmp_path):
    with duckmine.connect(str(tmp_path / "rows.duckdb"), config={"threads": 4}) as con:
        con.sql(
            """CREATE TABLE t AS SELECT sin(range) + range % 3 x, 'c' || range % 500 shop, 'k' || range % 3 kind
            FROM range(300_000)"""
        )
        answers = []
        for limit in ("2GB", "30MB"):
            con.execute(f"SET memory_limit = '{limit}'")
            answers.append(column(con, "SELECT cluster FROM kmeans('t', '*', 3, standardize := true)"))
    assert answers[0] == answers[1] and len(set(answers[0])) == 3


@pytest.mark.parametrize("method", SMALL)
def test_the_log_step_is_a_column_of_logarithms_before_the_other_steps(con, method):
    load_mixed(con)
    con.execute("UPDATE rows SET x = exp(x); CREATE TABLE logged AS SELECT * REPLACE (ln(1 + x) AS x) FROM rows")
    predictions = []
    for source, step in (("rows", "log: ['X'], "), ("logged", "")):
        steps = ", {" + step + "impute: 'mean', standardize: true}"
        con.sql(f"CREATE OR REPLACE TABLE m AS {train(method, source, steps)}")
        predictions.append(con.sql(f"SELECT prediction, probabilities FROM predict('{source}', 'm')").fetchall())
    assert_same_predictions(*predictions)


def test_conditions_and_centroids_are_in_the_sources_units(con):
    con.sql("CREATE TABLE t AS SELECT [0, 99][1 + range % 2] x, range % 2 y FROM range(40)")
    con.sql("CREATE TABLE tree AS FROM train('t', 'x', 'y', 'regression_tree', preprocess := {log: 'x'})")
    assert column(con, "SELECT condition FROM tree_nodes('tree')")[1] == "x < 9"
    con.sql("CREATE TABLE m AS FROM train('t', 'x', NULL, 'kmeans', {k: 2}, {log: 'x', standardize: true})")
    assert np.sort(numbers(con, "SELECT value FROM centroids('m')")) == pytest.approx([0, 99])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'x', 'amount', preprocess := {log: 'x'}", "column 'x' has the value -.*needs values above -1"),
        ("'x', 'amount', preprocess := {log: 'amount'}", "'amount' in log, which is not a feature"),
        ("'color', 'amount', preprocess := {log: 'color'}", "'color' in log, which is no amount"),
        ("['x', 'color'], NULL, 'kmeans', {k: 2}", "'color' is a category.*add standardize: true"),
    ],
)
def test_errors(con, arguments, message):
    load_mixed(con)
    with pytest.raises(duckdb.Error, match=f"train: .*{message}"):
        con.sql(f"FROM train('rows', {arguments})").fetchall()


def test_starting_centres_are_in_the_sources_units_whatever_the_steps(con):
    con.sql("CREATE TABLE t AS SELECT [10, 100, 1000, 10000][1 + range % 4] x, 'a' kind FROM range(40)")
    for steps in ("{log: 'x'}", "{standardize: true}", "{log: 'x', standardize: true}"):
        options = "{init: [[10000, 1], [100, 1], [10, 1], [1000, 1]], max_iter: 1, standardize: true}"
        con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('t', ['kind', 'x'], NULL, 'kmeans', {options}, {steps})")
        assert column(con, "SELECT prediction FROM predict('t', 'm') LIMIT 4") == [3, 2, 4, 1]


def test_silhouettes_see_mixed_rows_as_kmeans_does(con):
    load_mixed(con, gaps=0)
    con.sql(f"CREATE TABLE found AS FROM kmeans('rows', {MIXED}, 3, standardize := true)")
    mean = f"SELECT avg(silhouette) FROM silhouette('found', {MIXED}, 'cluster', standardize := true)"
    chosen = f"SELECT silhouette FROM choose_k('rows', {MIXED}, 3, standardize := true) WHERE k = 3"
    assert column(con, mean) == pytest.approx(column(con, chosen))
