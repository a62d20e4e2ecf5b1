"""Standardising, box statistics and imputing."""

import numpy as np

from benchmarks import floors
from benchmarks.everyday import FEATURES, as_columns, fetch_columns, load_guesses, load_points, sized_job
from benchmarks.harness import Race, blobs, close_to_peer, fetch_matrix, load_matrix


@sized_job("standardize {} x 8")
def standardize(con, rows):
    from sklearn.preprocessing import StandardScaler

    sql = f"SELECT COLUMNS('^x') FROM standardize('points', {load_points(con, rows)})"

    def scikit_learn():
        return as_columns(StandardScaler(copy=False).fit_transform(fetch_matrix(con, FEATURES)))

    by_n = f"SELECT COLUMNS(*) * sqrt({rows} / ({rows} - 1)) FROM ours"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con, by_n))


def _box(values):
    """Of an odd number of values, these quartiles are Tukey's hinges."""
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    return q1, median, q3, (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))


@sized_job("box_stats {}")
def box_stats(con, rows):
    load_guesses(con, rows + 1)

    def numpy():
        (y,) = fetch_columns(con, "y")
        *hinges, outside = _box(y)
        inside = y[~outside]
        return as_columns(np.array([[len(y), y.min(), inside.min(), *hinges, inside.max(), y.max(), outside.sum()]]))

    floor = floors.summarising("points", ["y"])
    return Race("FROM box_stats('points', 'y')", {"numpy": numpy}, close_to_peer(con), floor=floor)


@sized_job("boxplot_score {}")
def boxplot_score(con, rows):
    load_guesses(con, rows + 1)

    def numpy():
        (y,) = fetch_columns(con, "y")
        q1, median, q3, outside = _box(y)
        return {"boxplot_score": np.abs(y - median) / (q3 - q1), "is_outlier": outside}

    sql = "SELECT boxplot_score, is_outlier FROM boxplot_score('points', 'y')"
    return Race(sql, {"numpy": numpy}, close_to_peer(con), floor=floors.adding_a_number_and_a_flag("points", ["y"]))


def _load_gaps(con, rows, columns):
    values = blobs(rows, columns, 4)
    values[np.random.default_rng(1).random(values.shape) < 0.02] = np.nan
    features = load_matrix(con, "with_nan", values)
    con.execute("CREATE TABLE points AS SELECT nullif(COLUMNS(*), 'nan'::DOUBLE) FROM with_nan")
    return features


@sized_job("mean imputation {} x 10")
def mean_imputation(con, rows):
    from sklearn.impute import SimpleImputer

    features = _load_gaps(con, rows, 10)
    sql = f"SELECT COLUMNS('^x') FROM impute('points', {features}, 'mean')"

    def scikit_learn():
        return as_columns(SimpleImputer(copy=False).fit_transform(fetch_matrix(con, FEATURES)))

    floor = floors.adding_ten_numbers("points", features)
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con), floor=floor)


@sized_job("imputation of categories {} x 3")
def mode_imputation(con, rows):
    from sklearn.impute import SimpleImputer

    _load_gaps(con, rows, 3)
    con.execute("CREATE OR REPLACE TABLE points AS SELECT 'level ' || round(COLUMNS('^x') * 3) FROM points")

    def scikit_learn():
        imputer = SimpleImputer(missing_values=None, strategy="most_frequent", copy=False)
        return as_columns(imputer.fit_transform(fetch_matrix(con, "FROM points", object)))

    def agree(_):
        return (fetch_matrix(con, "FROM ours", object) == fetch_matrix(con, "FROM theirs", object)).all()

    return Race("FROM impute('points', '*')", {"scikit-learn": scikit_learn}, agree)


@sized_job("regression imputation {} x 8")
def regression_imputation(con, rows):
    from sklearn.linear_model import Ridge

    features = load_points(con, rows)
    con.execute("UPDATE points SET y = NULL WHERE hash(id) % 10 = 0")

    def scikit_learn():
        values, y = fetch_matrix(con, FEATURES), fetch_matrix(con, "SELECT y FROM points")[:, 0]
        gaps = np.isnan(y)
        y[gaps] = Ridge(0, copy_X=False).fit(values[~gaps], y[~gaps]).predict(values[gaps])
        return {"y": y}

    sql = f"SELECT y FROM impute('points', 'y', 'regression', predictors := {features})"
    floor = floors.adding_a_number("points", f"{features} || ['y']")
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con), floor=floor)
