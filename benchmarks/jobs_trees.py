"""Trees, forests, AdaBoost and the isolation forest.

Ours is timed to a stored model. A peer keeps its model in memory, and predicts a few held-out rows to compare.
"""

import numpy as np

from benchmarks.harness import Race, blobs, fetch_matrix, job, load_matrix

HELD_OUT = 5_000


def load_labelled(con, rows, classify):
    """The tables `training` and `held_out`, with 20 features, half of which bear on a noisy `y`."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + HELD_OUT, 20))
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:10] @ 0.7 ** np.arange(7) + random.normal(size=len(x)) / 2
    y = (y > 0).astype(np.int32) if classify else y
    # scikit-learn rounds to float32 and merges values within 1e-7, so exact trees agree only if neither matters.
    x = (1000 * x).astype(np.float32).astype(float)
    load_matrix(con, "held_out", x[rows:], y=y[rows:])
    return load_matrix(con, "training", x[:rows], y=y[:rows])


def threads_of(con):
    return con.sql("SELECT current_setting('threads')").fetchall()[0][0]


def peer(con, model):
    def run():
        x = fetch_matrix(con, "SELECT * EXCLUDE (id, y) FROM training", np.float32)
        model.fit(x, con.sql("SELECT y FROM training").fetchnumpy()["y"])
        held_out = fetch_matrix(con, "SELECT * EXCLUDE (id, y) FROM held_out", np.float32)
        return {"id": np.arange(HELD_OUT), "answer": model.predict(held_out)}

    return run


def holds(con, condition):
    """Whether an aggregate of `y`, our `prediction` and the peer's `answer` is true of the held-out rows."""
    return lambda _: con.sql(f"SELECT {condition} FROM predict('held_out', 'ours') JOIN theirs USING (id)").fetchall()[
        0
    ][0]


SAME_ANSWERS = "avg((abs(prediction - answer) < 1e-9)::INTEGER) > 0.995"


@job("exact tree 1M x 20, depth 10", target=10)
def exact_tree(con):
    from lightgbm import LGBMRegressor
    from sklearn.tree import DecisionTreeRegressor

    features = load_labelled(con, 1_000_000, classify=False)
    binned = LGBMRegressor(
        n_estimators=1, learning_rate=1, max_depth=10, num_leaves=1024, n_jobs=threads_of(con), verbose=-1
    )
    return Race(
        f"FROM train('training', {features}, 'y', 'regression_tree', {{max_depth: 10, min_split: 2, cp: 0}})",
        {"scikit-learn": peer(con, DecisionTreeRegressor(max_depth=10, random_state=0))},
        holds(con, SAME_ANSWERS),
        inexact={"LightGBM, binned": peer(con, binned)},
    )


@job("AdaBoost 50k x 20, 100 stumps", target=20)
def adaboost(con):
    from sklearn.ensemble import AdaBoostClassifier

    features = load_labelled(con, 50_000, classify=True)
    return Race(
        f"FROM train('training', {features}, 'y', 'adaboost', {{rounds: 100}})",
        {"scikit-learn": peer(con, AdaBoostClassifier(n_estimators=100, random_state=0))},
        holds(con, SAME_ANSWERS),
    )


@job("forest 100k x 20, 100 trees", target=2)
def forest(con):
    from sklearnex.ensemble import RandomForestClassifier

    features = load_labelled(con, 100_000, classify=True)
    return Race(
        f"FROM train('training', {features}, 'y', 'classification_forest')",
        {"scikit-learn-intelex": peer(con, RandomForestClassifier(n_jobs=threads_of(con), random_state=0))},
        holds(con, "avg((prediction = y)::INTEGER) > avg((answer = y)::INTEGER) - 0.01"),
    )


@job("isolation forest 500k x 8", target=2)
def isolation_forest(con):
    from coniferest.isoforest import IsolationForest
    from sklearn.metrics import roc_auc_score

    values = blobs(500_000, 8, 5)
    strange = np.arange(len(values)) % 100 == 0
    values[strange] *= 2
    features = load_matrix(con, "points", values)

    def coniferest():
        x = fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points", np.float32)
        model = IsolationForest(n_trees=100, n_jobs=threads_of(con), random_seed=0).fit(x)
        return {"id": np.arange(len(x)), "iforest_score": -model.score_samples(x)}

    def area(table):
        return roc_auc_score(strange, con.sql(f"FROM {table} ORDER BY id").fetchnumpy()["iforest_score"])

    return Race(
        f"SELECT id, iforest_score FROM iforest_score('points', {features})",
        {"coniferest": coniferest},
        lambda _: area("ours") > area("theirs") - 0.02,
    )
