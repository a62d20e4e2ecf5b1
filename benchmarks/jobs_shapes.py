"""Shapes that no peer is made for: many small groups, many columns, and searches that could grow quadratically."""

from functools import partial

import numpy as np

from benchmarks.harness import Race, blobs, job, load_matrix

GROUPS, ROWS_IN_GROUP = 50_000, 8
METHODS = {
    "linear regression": "'y', 'linear_regression'",
    "logistic regression": "'hit', 'logistic_regression'",
    "naive Bayes": "'hit', 'naive_bayes'",
    "k-means": "method := 'kmeans', options := {k: 2}",
}


def _without_peer(sql, most_seconds=None):
    return Race(sql, {}, lambda _: True, most_seconds=most_seconds)


def _training_by_group(con, arguments):
    """The groups differ in size, and their rows are shuffled."""
    random, rows = np.random.default_rng(0), GROUPS * ROWS_IN_GROUP
    values = random.normal(size=(rows, 2))
    y = values.sum(axis=1) + random.normal(size=rows)
    features = load_matrix(con, "points", values, y=y, hit=y > 0, part=random.integers(GROUPS, size=rows))
    return f"FROM train('points', {features}, {arguments}, by := 'part')"


def train_by_group(arguments, con):
    return _without_peer(_training_by_group(con, arguments))


def predict_by_group(arguments, con):
    con.execute(f"CREATE TABLE model AS {_training_by_group(con, arguments)}")
    return _without_peer("SELECT prediction FROM predict('points', 'model', by := 'part')")


for name, arguments in METHODS.items():
    job(f"train, {name}, 50,000 groups of about 8 x 2", None)(partial(train_by_group, arguments))
    job(f"predict, {name}, 50,000 groups of about 8 x 2", None)(partial(predict_by_group, arguments))


@job("cluster_profile 1,000 x 500", None)
def wide_profile(con):
    features = load_matrix(con, "points", blobs(1000, 500, 4), cluster=np.arange(1000) % 4)
    return _without_peer(f"FROM cluster_profile('points', {features}, 'cluster')", 1)


@job("standardize 1,000 x 1,000", None)
def wide_standardize(con):
    return _without_peer(f"FROM standardize('points', {load_matrix(con, 'points', blobs(1000, 1000, 4))})", 1)


@job("choose_k 1M x 8, defaults", None)
def large_choose_k(con):
    return _without_peer(f"FROM choose_k('points', {load_matrix(con, 'points', blobs(1_000_000, 8, 6))})", 10)


def stepwise(method, con):
    """A tenth of the features matter."""
    random = np.random.default_rng(0)
    values = random.normal(size=(3000, 200))
    y = values[:, :20].sum(axis=1) / 3 + random.logistic(size=3000)
    features = load_matrix(con, "points", values, y=y > 0 if method == "logistic" else y)
    return _without_peer(f"FROM train('points', {features}, 'y', '{method}_regression', {{stepwise: true}})", 5)


for method in ("linear", "logistic"):
    job(f"stepwise {method} regression 3,000 x 200", None)(partial(stepwise, method))
