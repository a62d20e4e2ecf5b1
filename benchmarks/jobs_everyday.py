"""Preparation and evaluation: jobs where the peer is one quick call, so moving the rows counts most."""

from functools import partial

import numpy as np

from benchmarks.harness import Race, blobs, close_to_peer, fetch_matrix, job, load_matrix

_FEATURES = "SELECT COLUMNS('^x') FROM points"
_SIZES = {"1M": 1_000_000, "200k": 200_000, "10k": 10_000}


def sized_job(name, sizes=("1M", "10k")):
    """Declare `build(con, rows)` at a large size, and at a small one, where fixed costs count."""

    def decorate(build):
        for size in sizes:
            job(name.format(size), target=1)(partial(build, rows=_SIZES[size]))
        return build

    return decorate


def _columns(matrix):
    return {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(matrix.T)}


def _fetch(con, columns):
    return con.sql(f"SELECT {columns} FROM points").fetchnumpy().values()


def _load_points(con, rows):
    values = blobs(rows, 8, 4)
    y = values @ np.linspace(-1, 1, 8) + np.random.default_rng(1).normal(size=rows)
    return load_matrix(con, "points", values, y=y, hit=y > 0, label=np.digitize(y, [-1, 1]))


def _load_guesses(con, rows):
    random = np.random.default_rng(0)
    guess, noise = random.normal(size=(2, rows))
    y = guess + noise
    labels = {"label": np.digitize(y, [-1, 1]), "guessed_label": np.digitize(guess, [-1, 1])}
    customer = random.integers(rows // 10, size=rows)
    load_matrix(con, "points", np.empty((rows, 0)), y=y, guess=guess, hit=y > 1, customer=customer, **labels)


@sized_job("standardize {} x 8")
def standardize(con, rows):
    from sklearn.preprocessing import StandardScaler

    sql = f"SELECT COLUMNS('^x') FROM standardize('points', {_load_points(con, rows)})"

    def scikit_learn():
        return _columns(StandardScaler(copy=False).fit_transform(fetch_matrix(con, _FEATURES)))

    by_n = f"SELECT COLUMNS(*) * sqrt({rows} / ({rows} - 1)) FROM ours"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con, by_n))


def _box(values):
    """Of an odd number of values, these quartiles are Tukey's hinges."""
    q1, median, q3 = np.quantile(values, [0.25, 0.5, 0.75])
    return q1, median, q3, (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))


@sized_job("box_stats {}")
def box_stats(con, rows):
    _load_guesses(con, rows + 1)

    def numpy():
        (y,) = _fetch(con, "y")
        *hinges, outside = _box(y)
        inside = y[~outside]
        return _columns(np.array([[len(y), y.min(), inside.min(), *hinges, inside.max(), y.max(), outside.sum()]]))

    return Race("FROM box_stats('points', 'y')", {"numpy": numpy}, close_to_peer(con))


@sized_job("boxplot_score {}")
def boxplot_score(con, rows):
    _load_guesses(con, rows + 1)

    def numpy():
        (y,) = _fetch(con, "y")
        q1, median, q3, outside = _box(y)
        return {"boxplot_score": np.abs(y - median) / (q3 - q1), "is_outlier": outside}

    sql = "SELECT boxplot_score, is_outlier FROM boxplot_score('points', 'y')"
    return Race(sql, {"numpy": numpy}, close_to_peer(con))


def _load_gaps(con, rows, columns):
    values = blobs(rows, columns, 4)
    values[np.random.default_rng(1).random(values.shape) < 0.02] = np.nan
    features = load_matrix(con, "with_nan", values)
    con.execute("CREATE TABLE points AS SELECT nullif(COLUMNS(*), 'nan'::DOUBLE) FROM with_nan")
    return features


@sized_job("mean imputation {} x 10")
def mean_imputation(con, rows):
    from sklearn.impute import SimpleImputer

    sql = f"SELECT COLUMNS('^x') FROM impute('points', {_load_gaps(con, rows, 10)}, 'mean')"

    def scikit_learn():
        return _columns(SimpleImputer(copy=False).fit_transform(fetch_matrix(con, _FEATURES)))

    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("imputation of categories {} x 3")
def mode_imputation(con, rows):
    from sklearn.impute import SimpleImputer

    _load_gaps(con, rows, 3)
    con.execute("CREATE OR REPLACE TABLE points AS SELECT 'level ' || round(COLUMNS('^x') * 3) FROM points")

    def scikit_learn():
        imputer = SimpleImputer(missing_values=None, strategy="most_frequent", copy=False)
        return _columns(imputer.fit_transform(fetch_matrix(con, "FROM points", object)))

    def agree(_):
        return (fetch_matrix(con, "FROM ours", object) == fetch_matrix(con, "FROM theirs", object)).all()

    return Race("FROM impute('points', '*')", {"scikit-learn": scikit_learn}, agree)


@sized_job("regression imputation {} x 8")
def regression_imputation(con, rows):
    from sklearn.linear_model import Ridge

    features = _load_points(con, rows)
    con.execute("UPDATE points SET y = NULL WHERE hash(id) % 10 = 0")

    def scikit_learn():
        values, y = fetch_matrix(con, _FEATURES), fetch_matrix(con, "SELECT y FROM points")[:, 0]
        gaps = np.isnan(y)
        y[gaps] = Ridge(0, copy_X=False).fit(values[~gaps], y[~gaps]).predict(values[gaps])
        return {"y": y}

    sql = f"SELECT y FROM impute('points', 'y', 'regression', predictors := {features})"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("regression metrics {}")
def regression_metrics(con, rows):
    from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

    _load_guesses(con, rows)

    def scikit_learn():
        pair = list(_fetch(con, "y, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (mean_absolute_error, mean_squared_error, r2_score)}

    sql = "SELECT mae, mse, r2 FROM regression_metrics('points', 'y', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("classification metrics {}")
def classification_metrics(con, rows):
    from sklearn.metrics import precision_recall_fscore_support

    _load_guesses(con, rows)

    def scikit_learn():
        return _columns(np.column_stack(precision_recall_fscore_support(*_fetch(con, "label, guessed_label"))))

    sql = "SELECT precision, recall, f1, n FROM classification_metrics('points', 'label', 'guessed_label')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("confusion matrix {}")
def confusion(con, rows):
    from sklearn.metrics import confusion_matrix

    _load_guesses(con, rows)

    def scikit_learn():
        return {"count": confusion_matrix(*_fetch(con, "label, guessed_label")).ravel()}

    sql = "SELECT count FROM confusion_matrix('points', 'label', 'guessed_label')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("ranking metrics {}")
def ranking_metrics(con, rows):
    from sklearn.metrics import average_precision_score, roc_auc_score

    _load_guesses(con, rows)

    def scikit_learn():
        pair = list(_fetch(con, "hit, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (roc_auc_score, average_precision_score)}

    sql = "SELECT auc, average_precision FROM ranking_metrics('points', 'hit', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("ROC curve {}")
def roc(con, rows, digits=None):
    from sklearn.metrics import roc_curve

    _load_guesses(con, rows)
    if digits:
        con.execute(f"UPDATE points SET guess = round(guess, {digits}); CREATE OR REPLACE TABLE points AS FROM points")

    def scikit_learn():
        fpr, tpr, thresholds = roc_curve(*_fetch(con, "hit, guess"), drop_intermediate=False)
        return {"threshold": thresholds[1:], "fpr": fpr[1:], "tpr": tpr[1:]}

    return Race("FROM roc_curve('points', 'hit', 'guess')", {"scikit-learn": scikit_learn}, close_to_peer(con))


sized_job("ROC curve {}, tied scores", ["1M"])(partial(roc, digits=2))


@sized_job("precision-recall curve {}")
def precision_recall(con, rows):
    from sklearn.metrics import precision_recall_curve

    _load_guesses(con, rows)

    def scikit_learn():
        precision, recall, thresholds = precision_recall_curve(*_fetch(con, "hit, guess"))
        return {"threshold": thresholds, "precision": precision[:-1], "recall": recall[:-1]}

    ascending = close_to_peer(con, "FROM ours ORDER BY threshold")
    return Race("FROM pr_curve('points', 'hit', 'guess')", {"scikit-learn": scikit_learn}, ascending)


def _folds_race(con, rows, column, arguments, splitter, counted):
    """Each side gives `column` and its fold. They agree if `counted`, a count by fold, differs by at most 1."""
    _load_guesses(con, rows)

    def scikit_learn():
        (values,), fold = _fetch(con, column), np.empty(rows, np.int32)
        for number, (_, test) in enumerate(splitter(values), 1):
            fold[test] = number
        return {column: values, "fold": fold}

    def agree(_):
        return np.ptp([fetch_matrix(con, counted.format(name)) for name in ("ours", "theirs")], axis=0).max() <= 1

    return Race(f"SELECT {column}, fold FROM folds('points', {arguments})", {"scikit-learn": scikit_learn}, agree)


@sized_job("plain folds {}")
def plain_folds(con, rows):
    from sklearn.model_selection import KFold

    counted = "SELECT count(*) FROM {} GROUP BY fold"
    return _folds_race(con, rows, "id", "10", KFold(10, shuffle=True).split, counted)


@sized_job("stratified folds {}")
def stratified_folds(con, rows):
    from sklearn.model_selection import StratifiedKFold

    splitter = StratifiedKFold(10, shuffle=True)
    counted = "SELECT count(*) FROM {} GROUP BY label, fold ORDER BY label, fold"
    return _folds_race(con, rows, "label", "stratify := 'label'", lambda y: splitter.split(y, y), counted)


@sized_job("folds of rows together {}")
def folds_together(con, rows):
    from sklearn.model_selection import GroupKFold

    splitter = GroupKFold(10, shuffle=True)
    counted = "SELECT count(DISTINCT customer) FROM {} GROUP BY fold"
    return _folds_race(con, rows, "customer", "together := 'customer'", lambda g: splitter.split(g, groups=g), counted)


@sized_job("hold-out {}")
def hold_out(con, rows):
    from sklearn.model_selection import train_test_split

    _load_guesses(con, rows)

    def scikit_learn():
        (ids,), is_test = _fetch(con, "id"), np.zeros(rows, bool)
        is_test[train_test_split(ids, test_size=0.3)[1]] = True
        return {"id": ids, "is_test": is_test}

    def agree(_):
        return len({con.sql(f"SELECT count_if(is_test) FROM {name}").fetchall()[0] for name in ("ours", "theirs")}) == 1

    return Race("SELECT id, is_test FROM folds('points', test := 0.3)", {"scikit-learn": scikit_learn}, agree)


def _validation_race(con, rows, estimator, target, arguments, tolerance=1e-6):
    """Both sides get the same ten folds."""
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    features = _load_points(con, rows)
    con.execute("UPDATE points SET id = id % 10")

    def scikit_learn():
        y, fold = _fetch(con, f"{target}, id")
        return {"score": cross_val_score(estimator, fetch_matrix(con, _FEATURES), y, cv=PredefinedSplit(fold))}

    def agree(_):
        scores = fetch_matrix(con, "SELECT value FROM ours WHERE metric IN ('r2', 'accuracy') ORDER BY fold")
        return np.allclose(scores, fetch_matrix(con, "FROM theirs"), rtol=0, atol=tolerance)

    sql = f"FROM cross_validate('points', {features}, '{target}', {arguments}, fold := 'id')"
    return Race(sql, {"scikit-learn": scikit_learn}, agree)


@sized_job("cross-validated linear regression {} x 8", ("200k", "10k"))
def validated_linear_regression(con, rows):
    from sklearn.linear_model import Ridge

    return _validation_race(con, rows, Ridge(0), "y", "'linear_regression'")


@sized_job("cross-validated logistic regression {} x 8", ("200k", "10k"))
def validated_logistic_regression(con, rows):
    from sklearn.linear_model import LogisticRegression

    peer = LogisticRegression(C=np.inf, solver="newton-cholesky")
    return _validation_race(con, rows, peer, "hit", "'logistic_regression'", 0.002)


@sized_job("cross-validated naive Bayes {} x 8", ("200k", "10k"))
def validated_naive_bayes(con, rows):
    from sklearn.naive_bayes import GaussianNB

    return _validation_race(con, rows, GaussianNB(), "label", "'naive_bayes'", 0.002)


@sized_job("cross-validated tree {} x 8", ("10k",))
def validated_tree(con, rows):
    from sklearn.tree import DecisionTreeRegressor

    peer = DecisionTreeRegressor(max_depth=6, min_samples_split=20, min_samples_leaf=7)
    return _validation_race(con, rows, peer, "y", "'regression_tree', {max_depth: 6, cp: 0}", 0.002)
