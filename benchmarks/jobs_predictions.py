"""Predicting with a model that is cheap to apply, so that moving the rows counts most."""

import numpy as np

from benchmarks import floors
from benchmarks.everyday import FEATURES, load_points, sized_job
from benchmarks.harness import Race, close_to_peer, fetch_matrix, job

ROWS = 1_000_000


def _prediction_race(con, method, target, estimator):
    con.execute(f"CREATE TABLE model AS FROM train('points', {load_points(con, ROWS)}, '{target}', '{method}')")
    estimator.fit(fetch_matrix(con, FEATURES), fetch_matrix(con, f"SELECT {target} FROM points")[:, 0])

    def scikit_learn():
        return {"prediction": estimator.predict(fetch_matrix(con, FEATURES))}

    return Race("SELECT prediction FROM predict('points', 'model')", {"scikit-learn": scikit_learn}, close_to_peer(con))


@job("predict, linear regression 1M x 8", target=1)
def linear_prediction(con):
    from sklearn.linear_model import LinearRegression

    return _prediction_race(con, "linear_regression", "y", LinearRegression())


@job("predict, naive Bayes 1M x 8", target=1)
def naive_bayes_prediction(con):
    from sklearn.naive_bayes import GaussianNB

    return _prediction_race(con, "naive_bayes", "label", GaussianNB(var_smoothing=0))


@job("predict, logistic regression 1M x 8", target=1)
def logistic_prediction(con):
    from sklearn.linear_model import LogisticRegression

    return _prediction_race(
        con, "logistic_regression", "hit", LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    )


@sized_job("predict, k-means {} x 8, k 16")
def cluster_prediction(con, rows):
    from sklearn.cluster import KMeans

    features = load_points(con, rows)
    con.execute(f"CREATE TABLE model AS FROM train('points', {features}, method := 'kmeans', options := {{k: 16}})")
    centers = fetch_matrix(con, "SELECT value FROM centroids('model') ORDER BY cluster, feature").reshape(16, 8)
    estimator = KMeans(16, init=centers, n_init=1).fit(centers)

    def scikit_learn():
        return {"prediction": estimator.predict(fetch_matrix(con, FEATURES)) + 1}

    sql = "SELECT prediction FROM predict('points', 'model')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con), floor=floors.streaming("points", features))


@job("predict, linear regression 1M x 3 numbers and 2 categories", target=1)
def prediction_with_categories(con):
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    load_points(con, ROWS)
    con.execute(
        "CREATE TABLE mixed AS SELECT x0, x1, x2, 'a' || id % 12 AS a, 'level ' || hash(id) % 40 AS b, y FROM points;"
        "CREATE TABLE model AS FROM train('mixed', ['*'], 'y', 'linear_regression')"
    )
    encoder = make_column_transformer((OneHotEncoder(drop="first"), ["a", "b"]), remainder="passthrough")
    rows = con.sql("FROM mixed").df()
    pipeline = make_pipeline(encoder, LinearRegression(tol=1e-14)).fit(rows.drop(columns="y"), rows["y"])

    def scikit_learn():
        return {"prediction": pipeline.predict(con.sql("SELECT * EXCLUDE y FROM mixed").df())}

    return Race("SELECT prediction FROM predict('mixed', 'model')", {"scikit-learn": scikit_learn}, close_to_peer(con))
