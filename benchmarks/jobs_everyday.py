"""Preparation and evaluation: jobs where the peer is one quick call, so moving the rows counts most."""

import numpy as np

from benchmarks.harness import Race, blobs, close_to_peer, fetch_matrix, job, load_matrix

ROWS = 1_000_000


def _columns(matrix):
    return {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(matrix.T)}


def _fetch(con, columns):
    return con.sql(f"SELECT {columns} FROM points").fetchnumpy().values()


def _load_points(con, rows=ROWS):
    values = blobs(rows, 8, 4)
    y = values @ np.linspace(-1, 1, 8) + np.random.default_rng(1).normal(size=rows)
    return load_matrix(con, "points", values, y=y, hit=y > 0, label=np.digitize(y, [-1, 1]))


def _load_guesses(con):
    guess, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    y = guess + noise
    labels = {"label": np.digitize(y, [-1, 1]), "guessed_label": np.digitize(guess, [-1, 1])}
    load_matrix(con, "points", np.empty((ROWS, 0)), y=y, guess=guess, hit=y > 1, **labels)


_FEATURES = "SELECT COLUMNS('^x') FROM points"


@job("standardize 1M x 8", target=1)
def standardize(con):
    from sklearn.preprocessing import StandardScaler

    sql = f"SELECT COLUMNS('^x') FROM standardize('points', {_load_points(con)})"

    def scikit_learn():
        return _columns(StandardScaler(copy=False).fit_transform(fetch_matrix(con, _FEATURES)))

    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@job("regression metrics 1M", target=1)
def regression_metrics(con):
    from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

    _load_guesses(con)

    def scikit_learn():
        pair = list(_fetch(con, "y, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (mean_absolute_error, mean_squared_error, r2_score)}

    sql = "SELECT mae, mse, r2 FROM regression_metrics('points', 'y', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@job("classification metrics 1M", target=1)
def classification_metrics(con):
    from sklearn.metrics import precision_recall_fscore_support

    _load_guesses(con)

    def scikit_learn():
        return _columns(np.column_stack(precision_recall_fscore_support(*_fetch(con, "label, guessed_label"))))

    sql = "SELECT precision, recall, f1, n FROM classification_metrics('points', 'label', 'guessed_label')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@job("ranking metrics 1M", target=1)
def ranking_metrics(con):
    from sklearn.metrics import average_precision_score, roc_auc_score

    _load_guesses(con)

    def scikit_learn():
        pair = list(_fetch(con, "hit, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (roc_auc_score, average_precision_score)}

    sql = "SELECT auc, average_precision FROM ranking_metrics('points', 'hit', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@job("ROC curve 1M", target=1)
def roc(con):
    from sklearn.metrics import roc_curve

    _load_guesses(con)

    def scikit_learn():
        fpr, tpr, thresholds = roc_curve(*_fetch(con, "hit, guess"), drop_intermediate=False)
        return {"threshold": thresholds[1:], "fpr": fpr[1:], "tpr": tpr[1:]}

    ordered = "FROM ours WHERE isfinite(threshold) ORDER BY threshold DESC"
    return Race("FROM roc_curve('points', 'hit', 'guess')", {"scikit-learn": scikit_learn}, close_to_peer(con, ordered))


@job("stratified folds 1M", target=1)
def folds(con):
    from sklearn.model_selection import StratifiedKFold

    _load_guesses(con)

    def scikit_learn():
        (labels,), fold = _fetch(con, "label"), np.empty(ROWS, np.int32)
        for number, (_, test) in enumerate(StratifiedKFold(10, shuffle=True).split(labels, labels), 1):
            fold[test] = number
        return {"label": labels, "fold": fold}

    def agree(_):
        sizes = "SELECT count(*) FROM {} GROUP BY label, fold ORDER BY label, fold"
        return np.ptp([fetch_matrix(con, sizes.format(name)) for name in ("ours", "theirs")], axis=0).max() <= 1

    return Race("SELECT label, fold FROM folds('points', stratify := 'label')", {"scikit-learn": scikit_learn}, agree)


@job("cross-validated linear regression 200k x 8", target=1)
def cross_validation(con):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    features = _load_points(con, 200_000)
    con.execute("UPDATE points SET id = id % 10")

    def scikit_learn():
        y, fold = _fetch(con, "y, id")
        return {"r2": cross_val_score(Ridge(0), fetch_matrix(con, _FEATURES), y, cv=PredefinedSplit(fold))}

    sql = f"FROM cross_validate('points', {features}, 'y', 'linear_regression', fold := 'id')"
    scores = "SELECT value FROM ours WHERE metric = 'r2' ORDER BY fold"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con, scores))
