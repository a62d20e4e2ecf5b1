"""Metrics, curves, folds and cross-validation."""

from functools import partial

import numpy as np

from benchmarks import floors
from benchmarks.everyday import FEATURES, as_columns, fetch_columns, load_guesses, load_points, sized_job
from benchmarks.harness import Race, close_to_peer, fetch_matrix


@sized_job("regression metrics {}")
def regression_metrics(con, rows):
    from sklearn.metrics import mean_absolute_error, mean_squared_error, r2_score

    load_guesses(con, rows)

    def scikit_learn():
        pair = list(fetch_columns(con, "y, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (mean_absolute_error, mean_squared_error, r2_score)}

    sql = "SELECT mae, mse, r2 FROM regression_metrics('points', 'y', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("classification metrics {}")
def classification_metrics(con, rows):
    from sklearn.metrics import precision_recall_fscore_support

    load_guesses(con, rows)

    def scikit_learn():
        return as_columns(np.column_stack(precision_recall_fscore_support(*fetch_columns(con, "label, guessed_label"))))

    sql = "SELECT precision, recall, f1, n FROM classification_metrics('points', 'label', 'guessed_label')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("confusion matrix {}")
def confusion(con, rows):
    from sklearn.metrics import confusion_matrix

    load_guesses(con, rows)

    def scikit_learn():
        return {"count": confusion_matrix(*fetch_columns(con, "label, guessed_label")).ravel()}

    sql = "SELECT count FROM confusion_matrix('points', 'label', 'guessed_label')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("ranking metrics {}")
def ranking_metrics(con, rows):
    from sklearn.metrics import average_precision_score, roc_auc_score

    load_guesses(con, rows)

    def scikit_learn():
        pair = list(fetch_columns(con, "hit, guess"))
        return {metric.__name__: [metric(*pair)] for metric in (roc_auc_score, average_precision_score)}

    sql = "SELECT auc, average_precision FROM ranking_metrics('points', 'hit', 'guess')"
    return Race(sql, {"scikit-learn": scikit_learn}, close_to_peer(con))


@sized_job("ROC curve {}")
def roc(con, rows, digits=None):
    from sklearn.metrics import roc_curve

    load_guesses(con, rows)
    if digits:
        con.execute(f"UPDATE points SET guess = round(guess, {digits}); CREATE OR REPLACE TABLE points AS FROM points")

    def scikit_learn():
        fpr, tpr, thresholds = roc_curve(*fetch_columns(con, "hit, guess"), drop_intermediate=False)
        return {"threshold": thresholds[1:], "fpr": fpr[1:], "tpr": tpr[1:]}

    return Race("FROM roc_curve('points', 'hit', 'guess')", {"scikit-learn": scikit_learn}, close_to_peer(con))


sized_job("ROC curve {}, tied scores", ["1M"])(partial(roc, digits=2))


@sized_job("precision-recall curve {}")
def precision_recall(con, rows):
    from sklearn.metrics import precision_recall_curve

    load_guesses(con, rows)

    def scikit_learn():
        precision, recall, thresholds = precision_recall_curve(*fetch_columns(con, "hit, guess"))
        return {"threshold": thresholds, "precision": precision[:-1], "recall": recall[:-1]}

    ascending = close_to_peer(con, "FROM ours ORDER BY threshold")
    return Race("FROM pr_curve('points', 'hit', 'guess')", {"scikit-learn": scikit_learn}, ascending)


def _folds_race(con, rows, column, arguments, splitter, counted):
    """Each side gives `column` and its fold. They agree if `counted`, a count by fold, differs by at most 1."""
    load_guesses(con, rows)

    def scikit_learn():
        (values,), fold = fetch_columns(con, column), np.empty(rows, np.int32)
        for number, (_, test) in enumerate(splitter(values), 1):
            fold[test] = number
        return {column: values, "fold": fold}

    def agree(_):
        return np.ptp([fetch_matrix(con, counted.format(name)) for name in ("ours", "theirs")], axis=0).max() <= 1

    sql = f"SELECT {column}, fold FROM folds('points', {arguments})"
    floor = floors.adding_an_integer("points", [column], kept=[column])
    return Race(sql, {"scikit-learn": scikit_learn}, agree, floor=floor)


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

    load_guesses(con, rows)

    def scikit_learn():
        (ids,), is_test = fetch_columns(con, "id"), np.zeros(rows, bool)
        is_test[train_test_split(ids, test_size=0.3)[1]] = True
        return {"id": ids, "is_test": is_test}

    def agree(_):
        return len({con.sql(f"SELECT count_if(is_test) FROM {name}").fetchall()[0] for name in ("ours", "theirs")}) == 1

    sql = "SELECT id, is_test FROM folds('points', test := 0.3)"
    floor = floors.adding_an_integer("points", ["id"], kept=["id"])
    return Race(sql, {"scikit-learn": scikit_learn}, agree, floor=floor)


def _validation_race(con, rows, estimator, target, arguments, tolerance=1e-6):
    """Both sides get the same ten folds."""
    from sklearn.model_selection import PredefinedSplit, cross_val_score

    features = load_points(con, rows)
    con.execute("UPDATE points SET id = id % 10")

    def scikit_learn():
        y, fold = fetch_columns(con, f"{target}, id")
        return {"score": cross_val_score(estimator, fetch_matrix(con, FEATURES), y, cv=PredefinedSplit(fold))}

    def agree(_):
        scores = fetch_matrix(con, "SELECT value FROM ours WHERE metric IN ('r2', 'accuracy') ORDER BY fold")
        return np.allclose(scores, fetch_matrix(con, "FROM theirs"), rtol=0, atol=tolerance)

    sql = f"FROM cross_validate('points', {features}, '{target}', {arguments}, fold := 'id')"
    return Race(sql, {"scikit-learn": scikit_learn}, agree)


@sized_job("cross-validated linear regression {} x 8", ("200k", "10k"), is_cheap=False)
def validated_linear_regression(con, rows):
    from sklearn.linear_model import Ridge

    return _validation_race(con, rows, Ridge(0), "y", "'linear_regression'")


@sized_job("cross-validated logistic regression {} x 8", ("200k", "10k"), is_cheap=False)
def validated_logistic_regression(con, rows):
    from sklearn.linear_model import LogisticRegression

    peer = LogisticRegression(C=np.inf, solver="newton-cholesky")
    return _validation_race(con, rows, peer, "hit", "'logistic_regression'", 0.002)


@sized_job("cross-validated naive Bayes {} x 8", ("200k", "10k"), is_cheap=False)
def validated_naive_bayes(con, rows):
    from sklearn.naive_bayes import GaussianNB

    return _validation_race(con, rows, GaussianNB(), "label", "'naive_bayes'", 0.002)


@sized_job("cross-validated tree {} x 8", ("10k",), is_cheap=False)
def validated_tree(con, rows):
    from sklearn.tree import DecisionTreeRegressor

    peer = DecisionTreeRegressor(max_depth=6, min_samples_split=20, min_samples_leaf=7)
    return _validation_race(con, rows, peer, "y", "'regression_tree', {max_depth: 6, cp: 0}", 0.002)
