"""Training, predicting and imputing."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import floors
from benchmarks.harness import Race, blobs, fetch_matrix, job, load_matrix


def _largest_difference(con, ours, theirs):
    return np.abs(fetch_matrix(con, ours) - fetch_matrix(con, theirs)).max()


def _load_regression(con, rows, columns):
    random = np.random.default_rng(0)
    values = random.standard_normal((rows, columns), np.float32).astype(float)
    targets = values @ random.normal(size=columns) + random.normal(size=rows)
    return load_matrix(con, "points", values, y=targets)


def _coefficients(features, method, extra=""):
    return f"WITH model AS (FROM train('points', {features}, 'y', '{method}'{extra})) FROM coefficients('model')"


@job("linear regression 5M x 20, against one read of the table", target=0.33)
def linear_against_reading(con):
    features = _load_regression(con, 5_000_000, 20)

    def read():
        return {"rows": [len(con.sql("SELECT * EXCLUDE (id) FROM points").to_arrow_table())]}

    def agree(_):
        moments = np.zeros((22, 22))
        for start in range(0, 5_000_000, 500_000):
            rows = fetch_matrix(con, f"SELECT 1, * EXCLUDE (id) FROM points WHERE id // 500_000 = {start // 500_000}")
            moments += rows.T @ rows
        expected = np.linalg.solve(moments[:-1, :-1], moments[:-1, -1])
        return np.allclose(fetch_matrix(con, "SELECT estimate FROM ours")[:, 0], expected, atol=1e-9)

    return Race(_coefficients(features, "linear_regression"), {"reading the table": read}, agree)


def _coefficient_race(con, sql, estimators, tolerance):
    def peer(estimator):
        def run():
            rows = fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points")
            estimator.fit(rows[:, :-1], rows[:, -1])
            return {"estimate": np.append(estimator.intercept_, estimator.coef_)}

        return run

    def agree(_):
        return _largest_difference(con, "SELECT estimate FROM ours", "FROM theirs") < tolerance

    return Race(sql, {name: peer(estimator) for name, estimator in estimators.items()}, agree)


@job("linear regression 1M x 20", target=2)
def linear(con):
    from sklearn.linear_model import Ridge

    features = _load_regression(con, 1_000_000, 20)
    # Ridge with no penalty solves the normal equations, several times faster than LinearRegression.
    peers = {"scikit-learn": Ridge(0, copy_X=False)}
    race = _coefficient_race(con, _coefficients(features, "linear_regression"), peers, 1e-9)
    return replace(race, floor=floors.summarising("points", f"{features} || ['y']"))


def _load_classes(con, rows, columns, classes):
    random = np.random.default_rng(0)
    values = blobs(rows, columns, 8)
    scores = values @ random.normal(size=(columns, classes)) / 3 + random.gumbel(size=(rows, classes))
    return load_matrix(con, "points", values, y=scores.argmax(axis=1))


@job("logistic regression 1M x 20", target=2)
def logistic(con):
    from sklearn.linear_model import LogisticRegression

    sql = _coefficients(_load_classes(con, 1_000_000, 20, 2), "logistic_regression")
    solvers = {
        f"scikit-learn {name}": LogisticRegression(C=np.inf, solver=name) for name in ("lbfgs", "newton-cholesky")
    }
    return _coefficient_race(con, sql, solvers, 0.01)


def wide_logistic(con, rows, columns, classes):
    """scikit-learn's default stops early, and gives no standard errors. The coefficients are compared as log odds."""
    from sklearn.linear_model import LogisticRegression

    sql = _coefficients(_load_classes(con, rows, columns, classes), "logistic_regression")

    def peer():
        table = fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points")
        fit = LogisticRegression(C=np.inf).fit(table[:, :-1], table[:, -1])
        lines = np.column_stack([fit.intercept_, fit.coef_])
        return {"estimate": np.sort(lines if classes == 2 else lines[1:] - lines[0], axis=None)}

    def agree(_):
        return _largest_difference(con, "SELECT estimate FROM ours ORDER BY 1", "FROM theirs") < 0.02

    return Race(sql, {"scikit-learn": peer}, agree)


job("logistic regression 20k x 300", 1)(partial(wide_logistic, rows=20_000, columns=300, classes=2))
job("logistic regression 100k x 50, 10 classes", 1)(partial(wide_logistic, rows=100_000, columns=50, classes=10))


@job("naive Bayes 1M x 20, trained and applied", target=2)
def naive_bayes(con):
    from sklearn.naive_bayes import GaussianNB

    model = f"FROM train('points', {_load_classes(con, 1_000_000, 20, 3)}, 'y', 'naive_bayes')"

    def scikit_learn():
        rows = fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points")
        values, classes = np.ascontiguousarray(rows[:, :-1]), rows[:, -1].astype(int)
        return {"prediction": GaussianNB(var_smoothing=0).fit(values, classes).predict(values)}

    def agree(_):
        return _largest_difference(con, "FROM ours", "FROM theirs") == 0

    sql = f"WITH model AS ({model}) SELECT prediction FROM predict('points', 'model')"
    return Race(sql, {"scikit-learn": scikit_learn}, agree)


def _linear_by_group(con, rows, columns, groups):
    from sklearn.linear_model import LinearRegression

    features = _load_regression(con, rows, columns)
    con.execute(f"UPDATE points SET id = id % {groups}")

    def fetched():
        return fetch_matrix(con, "SELECT * EXCLUDE (id, y), y FROM points ORDER BY id").reshape(groups, -1, columns + 1)

    def scikit_learn():
        fits = (LinearRegression().fit(own[:, :-1], own[:, -1]) for own in fetched())
        return {"estimate": np.concatenate([[fit.intercept_, *fit.coef_] for fit in fits])}

    def normal_equations():
        table = np.insert(fetched(), 0, 1, axis=2)
        products = table.mT @ table
        return {"estimate": np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:]).ravel()}

    def agree(_):
        return _largest_difference(con, "SELECT estimate FROM ours", "FROM theirs") < 1e-6

    peers = {"numpy, all groups at once": normal_equations, "scikit-learn": scikit_learn}
    return Race(_coefficients(features, "linear_regression", ", by := 'id'"), peers, agree)


@job("linear regression, 10,000 groups of 20 x 2", target=2)
def linear_by_many_groups(con):
    return _linear_by_group(con, 200_000, 2, 10_000)


@job("linear regression, 100 groups of 5,000 x 10", target=2)
def linear_by_few_groups(con):
    return _linear_by_group(con, 500_000, 10, 100)


def _imputation_race(con, rows, method, impute, same_fills):
    """A twentieth of the cells are missing. Unless the fills are to be the same, ours must be as near the truth."""
    truth = blobs(rows, 10, 16)
    gaps = np.random.default_rng(1).random(truth.shape) < 0.05
    features = load_matrix(con, "points", np.where(gaps, np.nan, truth))

    def scikit_learn():
        filled = impute(fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points"))
        return {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(filled.T)}

    def agree(_):
        ours, theirs = ((fetch_matrix(con, f"FROM {name}") - truth)[gaps] for name in ("ours", "theirs"))
        return np.allclose(ours, theirs, atol=1e-12) if same_fills else np.linalg.norm(ours) <= np.linalg.norm(theirs)

    sql = f"SELECT * EXCLUDE (id) FROM impute('points', {features}, '{method}')"
    return Race(sql, {"scikit-learn": scikit_learn}, agree)


@job("kNN imputation 30k x 10", target=10)
def knn_imputation(con):
    from sklearn.impute import KNNImputer

    # scikit-learn weights and scales in its own way, so its fills are not the same.
    return _imputation_race(con, 30_000, "knn", KNNImputer(n_neighbors=10, weights="distance").fit_transform, False)


@job("median imputation 1M x 10", target=2)
def median_imputation(con):
    from sklearn.impute import SimpleImputer

    return _imputation_race(con, 1_000_000, "median", SimpleImputer(strategy="median", copy=False).fit_transform, True)
