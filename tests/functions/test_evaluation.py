import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import duckmine

CON = duckmine.connect()


def query(sql, **columns):
    CON.register("t", pd.DataFrame(columns))
    return CON.sql(sql).df()


def test_regression_metrics_equal_scikit_learn():
    actual, noise = np.random.default_rng(0).normal(size=(2, 300_000))
    predicted = np.where(np.arange(len(actual)) % 100 == 0, np.nan, actual + noise / 2)
    got = query("FROM regression_metrics('t', 'a', 'p', baseline := 0.5)", a=actual, p=predicted).iloc[0]
    actual, predicted = actual[~np.isnan(predicted)], predicted[~np.isnan(predicted)]
    mse = metrics.mean_squared_error(actual, predicted)
    mae, r2 = metrics.mean_absolute_error(actual, predicted), metrics.r2_score(actual, predicted)
    assert list(got) == pytest.approx([297_000, 3000, mae, mse, mse**0.5, r2, mse / np.mean((actual - 0.5) ** 2)])


def test_regression_metrics_equal_rs_on_algae(con, shared):
    shared("expected/algae_fitted.csv", "expected/algae_fitted_errors.csv")
    for model, *expected in con.sql("FROM algae_fitted_errors").fetchall():
        got = con.execute("SELECT mae, mse, nmse FROM regression_metrics('algae_fitted', 'a1', ?)", [model]).fetchone()
        assert got == pytest.approx(expected)


def test_r2_keeps_its_digits_in_groups_that_lie_far_from_zero():
    actual, predicted = np.random.default_rng(0).integers(0, 80, (2, 300_000)) / 8  # eighths stay exact when shifted
    shifts = np.resize([0, 1.7e9, -1.7e12], len(actual))
    got = query("FROM regression_metrics('t', 'a', 'p', by := 'g')", a=actual + shifts, p=predicted + shifts, g=shifts)
    expected = [metrics.r2_score(actual[shifts == g], predicted[shifts == g]) for g in got.g]
    assert list(got.r2) == pytest.approx(expected, rel=1e-11)


def test_a_constant_actual_has_no_r2():
    assert query("FROM regression_metrics('t', 'a', 'p')", a=[0.1] * 3, p=[0.1, 0.2, 0.3]).r2.isna().all()


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("bcd")), min_size=1))
def test_classification_metrics_equal_scikit_learn(pairs):
    actual, predicted = zip(*pairs, strict=True)
    columns = {"a": [*actual, None], "p": [*predicted, "z"]}
    got = query("FROM classification_metrics('t', 'a', 'p')", **columns)
    expected = metrics.precision_recall_fscore_support(actual, predicted, zero_division=np.nan)
    np.testing.assert_allclose(got[["precision", "recall", "f1", "n"]].T, expected)
    assert set(got.accuracy) == {metrics.accuracy_score(actual, predicted)}
    assert set(got.missing) == {1}
    cells = query("FROM confusion_matrix('t', 'a', 'p')", **columns).to_numpy().tolist()
    assert cells == [[*pair, pairs.count(pair)] for pair in sorted(set(pairs))]


@pytest.mark.parametrize(
    ("actual", "predicted"), [("1", "true"), ("1", "1.0"), ("'a'::ENUM('a')", "'a'"), ("1", "'1'")]
)
def test_labels_of_different_types_are_compared_by_value(con, actual, predicted):
    con.execute(f"CREATE TABLE t AS SELECT {actual} a, {predicted} p")
    assert con.sql("SELECT accuracy FROM classification_metrics('t', 'a', 'p')").fetchall() == [(1,)]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5))))
def test_curves_and_their_areas_equal_scikit_learn(rows):
    actual, score = zip(*rows, (True, 2), (False, 3), strict=True)
    got = query("FROM ranking_metrics('t', 'a', 's')", a=actual, s=score).iloc[0]
    assert got.auc == pytest.approx(metrics.roc_auc_score(actual, score))
    assert got.average_precision == pytest.approx(metrics.average_precision_score(actual, score))
    fpr, tpr, thresholds = metrics.roc_curve(actual, score, drop_intermediate=False)
    np.testing.assert_allclose(
        query("FROM roc_curve('t', 'a', 's')", a=actual, s=score).T, np.array([thresholds, fpr, tpr])[:, 1:]
    )
    precision, recall, _ = metrics.precision_recall_curve(actual, score)
    curve = query("SELECT precision, recall FROM pr_curve('t', 'a', 's')", a=actual, s=score)
    np.testing.assert_allclose(curve.T, [precision[-2::-1], recall[-2::-1]])


def test_tied_scores_form_one_threshold():
    columns = {"a": [1, 0, 0, 0, 0], "s": [0.3] * 5}
    assert query("FROM lift_curve('t', 'a', 's')", **columns).to_numpy().tolist() == [[0.3, 1, 1, 1]]
    got = query("FROM ranking_metrics('t', 'a', 's')", **columns).iloc[0]
    assert (got.average_precision, got.lift, got.auc) == pytest.approx((0.2, 1, 0.5))


def test_the_best_quarter_holds_the_only_hit():
    columns = {"a": [1, 0, 0, 0], "s": [4, 3, 2, 1]}
    assert list(query("FROM lift_curve('t', 'a', 's')", **columns).iloc[0]) == [4, 0.25, 1, 4]
    got = query("FROM ranking_metrics('t', 'a', 's', depth := 0.25)", **columns).iloc[0]
    assert (got.precision, got.recall, got.lift) == (1, 1, 4)


def test_a_null_score_ranks_last_and_a_null_actual_is_missing():
    columns = {"a": ["y", "n", "y", None], "s": [1, 0, np.nan, 5]}
    got = query("FROM ranking_metrics('t', 'a', 's', 'y')", **columns).iloc[0]
    assert (got.n, got.missing, got.auc) == (3, 1, 0.5)
    assert list(query("FROM pr_curve('t', 'a', 's', 'y')", **columns).recall) == [0.5, 0.5, 1]


def test_groups_may_be_null_lack_hits_or_be_named_like_inner_columns():
    columns = {"score": ["g", "g", None, None, "h"], "a": [1, 0, 0, 1, 0], "s": [2, 1, 2, 1, 1]}
    query("SELECT 1", **columns)
    got = CON.sql("SELECT score, auc FROM ranking_metrics('t', 'a', 's', 1, by := 'score')").fetchall()
    assert got == [("g", 1), ("h", None), (None, 0)]


@pytest.mark.parametrize(
    ("actual", "arguments", "message"),
    [
        (["y", "n"], "", "pass the value"),
        ([1, 2], "", "pass the value"),
        (["y", "n"], ", 'maybe'", "never holds"),
        (["y", "n"], ", 'Y'", "has 'y'; spell them alike"),
        ([0, 1], ", 0.6", "never holds"),
    ],
)
def test_positive_must_be_clear(actual, arguments, message):
    with pytest.raises(duckdb.Error, match=f"roc_curve: .*{message}"):
        query(f"FROM roc_curve('t', 'a', 's'{arguments})", a=actual, s=[1, 2])


@pytest.mark.parametrize("kind", ["BOOLEAN", "INTEGER", "DOUBLE", "DECIMAL(2, 1)"])
@pytest.mark.parametrize("positive", ["true", "1"])
def test_true_and_one_are_the_same_hit(con, kind, positive):
    con.sql(f"CREATE TABLE flags AS SELECT (range > 2)::{kind} actual, range score FROM range(5)")
    assert con.sql(f"SELECT auc FROM ranking_metrics('flags', 'actual', 'score', {positive})").fetchall() == [(1,)]


def test_a_group_with_no_actual_has_its_count_of_missing_rows_and_no_curve(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (1, NULL, 1), (2, true, NULL), (2, false, 3), (2, NULL, 9)) v(g, a, s)")
    metrics = con.sql("SELECT g, n, missing, auc FROM ranking_metrics('t', 'a', 's', by := 'g')").fetchall()
    assert metrics == [(1, 0, 1, None), (2, 2, 1, 0)]
    assert con.sql("FROM roc_curve('t', 'a', 's', by := 'g')").fetchall() == [(2, 3, 1, 0), (2, None, 1, 1)]


@pytest.mark.parametrize("function", ["ranking_metrics", "roc_curve", "pr_curve", "lift_curve", "plot_curve"])
def test_a_score_that_is_always_null_is_refused(con, function):
    con.execute("CREATE TABLE t AS SELECT range % 2 = 0 AS a, MAP {'true': range}['Yes'] AS s FROM range(4)")
    with pytest.raises(duckdb.Error, match="column 's' in score is NULL in every row"):
        con.execute(f"FROM {function}('t', 'a', 's')").fetchall()


def test_null_scores_are_counted_and_a_group_without_scores_has_no_auc(con):
    con.execute("CREATE TABLE t AS SELECT range // 4 AS g, range % 2 AS a, if(range < 3, a, NULL) AS s FROM range(8)")
    found = con.sql("SELECT n, unscored, auc FROM ranking_metrics('t', 'a', 's', by := 'g')").fetchall()
    assert found == [(4, 1, 0.5), (4, 4, None)]
