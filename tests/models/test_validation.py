import duckdb
import numpy as np
import pytest
from model_cases import column, load, load_mixed, numbers
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

from duckmine.kernels.space import splitting
from duckmine.kernels.space.row_order import value_order


def test_folds_are_even_stratified_and_free_of_row_order(con):
    load_mixed(con, count=150_000)
    call = "folds('{}', 7, stratify := ['kind', 'flag'], by := 'shop')"
    con.sql(f"CREATE TABLE dealt AS FROM {call.format('rows')}")
    for keys in ("shop", "shop, kind, flag"):
        sizes = f"SELECT {keys}, fold, count(*) n FROM dealt GROUP BY ALL"
        assert all(column(con, f"SELECT max(n) - min(n) <= 1 AND count(*) = 7 FROM ({sizes}) GROUP BY {keys}"))
    con.execute("CREATE TABLE shuffled AS FROM rows ORDER BY hash(id); SET threads = 1")
    assert column(con, f"SELECT count(*) FROM (FROM dealt EXCEPT FROM {call.format('shuffled')})") == [0]


def test_a_hold_out_has_its_share_also_of_copies_and_follows_the_seed(con):
    con.sql("CREATE TABLE t AS SELECT range % 2 x FROM range(1000)")
    counts = numbers(con, "SELECT count_if(is_test) FROM folds('t', test := 0.3) GROUP BY x")
    assert counts.sum() == 300 and counts.min() > 120
    assert column(con, "SELECT count_if(is_test) FROM folds('t', test := 0.3, stratify := 'x') GROUP BY x") == [150] * 2
    assert column(con, "SELECT fold FROM folds('t')") != column(con, "SELECT fold FROM folds('t', seed := 1)")


def test_rows_together_share_a_fold(con):
    load_mixed(con)
    dealt = "folds('rows', 5, together := ['z', 'shop'], stratify := 'kind')"
    sets = con.sql(f"SELECT count(DISTINCT fold), min(fold) FROM {dealt} GROUP BY z, shop").fetchall()
    assert sorted(sets) == [(1, fold) for fold in range(1, 6) for _ in range(6)]


@pytest.mark.parametrize("row_bits", [10, 60])
def test_packed_keys_order_rows_as_their_whole_draws_do(row_bits):
    """With 60 bits for the row's number, most keys tie in what is left of their draws."""
    random = np.random.default_rng(0)
    fingerprints, copies = random.integers(2**64, size=1000, dtype=np.uint64), random.integers(3, size=1000, dtype="u4")
    keys = np.empty_like(fingerprints)
    splitting._fill_keys(keys, fingerprints, copies, 7, 2, row_bits)
    keys.sort()
    assert not splitting._settle(keys, fingerprints, copies, 7, 2, row_bits)
    parts = np.column_stack([fingerprints >> 32, fingerprints & 0xFFFFFFFF, copies, np.full(1000, 2.0)])
    assert keys.tolist() == value_order(parts, 7).tolist()


def by_fold(con, call):
    rows = con.sql(f"SELECT fold, metric, value FROM cross_validate({call})").fetchall()
    return {fold: {metric: value for own, metric, value in rows if own == fold} for fold, *_ in rows}


def test_regression_metrics_equal_scikit_learn_on_the_folds_of_folds(con):
    load_mixed(con)
    rows = con.sql("FROM folds('rows', 4)").df()
    for fold, figures in by_fold(con, "'rows', ['x', 'z'], 'amount', 'linear_regression', folds := 4").items():
        training, test = rows[rows["fold"] != fold], rows[rows["fold"] == fold].dropna(subset="x")
        fitted = training.dropna(subset="x")
        predicted = LinearRegression().fit(fitted[["x", "z"]], fitted["amount"]).predict(test[["x", "z"]])
        mse = metrics.mean_squared_error(test["amount"], predicted)
        expected = {"n": len(test), "missing": 75 - len(test), "mse": mse}
        expected["mae"] = metrics.mean_absolute_error(test["amount"], predicted)
        expected["nmse"] = mse / ((test["amount"] - training["amount"].mean()) ** 2).mean()
        assert figures == pytest.approx(expected | {"r2": metrics.r2_score(test["amount"], predicted)})


@pytest.mark.parametrize(("target", "positive"), [("kind", None), ("kind", "<b>"), ("flag", None), ("flag", False)])
def test_classification_metrics_equal_scikit_learn_on_own_folds(con, target, positive):
    load_mixed(con, gaps=0)
    rows, extra = con.sql("FROM rows").df(), "" if positive is None else f", positive := {positive!r}"
    found = by_fold(con, f"'rows', ['x', 'z'], '{target}', 'naive_bayes', fold := 'shop'{extra}")
    assert list(found) == [0, 1, 2]
    for fold, figures in found.items():
        training, test = rows[rows["shop"] != fold], rows[rows["shop"] == fold]
        peer = GaussianNB(var_smoothing=0).fit(training[["x", "z"]], training[target])
        predicted, shares = peer.predict(test[["x", "z"]]), peer.predict_proba(test[["x", "z"]])
        judged = [(i, label) for i, label in enumerate(peer.classes_) if positive in (None, label)]
        f1 = np.mean([metrics.f1_score(test[target] == label, predicted == label) for _, label in judged])
        auc = np.mean([metrics.roc_auc_score(test[target] == label, shares[:, i]) for i, label in judged])
        accuracy = metrics.accuracy_score(test[target], predicted)
        expected = {"n": len(test), "missing": 0, "accuracy": accuracy, "f1": f1, "auc": auc}
        assert figures == pytest.approx(expected | {"log_loss": metrics.log_loss(test[target], shares)})


def test_a_class_absent_from_training_shifts_no_other(con):
    load(con, "t", x=[0, 0.1, 0.2, 10, 10.1, 10.2, -50], y=list("bbbccca"))
    found = by_fold(con, "'t', 'x', 'y', 'naive_bayes', folds := 3")
    assert sum(figures["n"] * figures["accuracy"] for figures in found.values()) == pytest.approx(6)


def test_nothing_leaks_from_the_test_fold(con):
    random = np.random.default_rng(0)
    noise = np.where(random.random((400, 5)) < 0.1, np.nan, random.normal(size=(400, 5)))
    body = [" ".join(f"w{word}" for word in random.integers(3000, size=20)) for _ in range(400)]
    load(con, "t", body=body, y=random.random(400) < 0.5, **dict(zip("abcde", noise.T, strict=True)))
    steps = "{impute: 'knn', standardize: true, text: 'body', weight: 'tfidf', ngrams: 2}"
    arguments = f"'t', '*', 'y', 'logistic_regression', {{l2: 0.1}}, {steps}"
    con.sql(f"CREATE TABLE m AS FROM train({arguments})")
    assert numbers(con, "SELECT avg((prediction = y)::INTEGER) FROM predict('t', 'm')") > 0.99
    scores = f"FROM cross_validate({arguments}, folds := 4, repeats := 2) WHERE metric IN ('accuracy', 'auc')"
    assert_allclose(numbers(con, f"SELECT avg(value) {scores} GROUP BY metric"), 0.5, atol=0.07)


def test_a_fold_is_scored_as_by_a_model_trained_without_it(con):
    load_mixed(con)
    arguments = "['x', 'z', 'color'], 'amount', 'linear_regression', {l2: 50}, {impute: 'knn', standardize: true}"
    con.sql(f"CREATE TABLE m AS WITH rest AS (FROM rows WHERE shop > 0) FROM train('rest', {arguments})")
    expected = numbers(con, "SELECT avg(abs(prediction - amount)) FROM predict('rows', 'm') WHERE shop = 0")
    assert by_fold(con, f"'rows', {arguments}, fold := 'shop'")[0]["mae"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("folds('rows', 1e9)", "at least 1000000000 usable rows, but there are 30"),
        ("folds('rows', test := 30)", "test must be a share"),
        ("cross_validate('rows', 'x', 'kind', 'naive_bayes', folds := 31)", "at least 31"),
        ("cross_validate('rows', 'x', 'kind', 'naive_bayes', positive := 'nobody')", "matches no row"),
        ("cross_validate('rows', 'x', method := 'kmeans', options := {k: 2})", "choose_k"),
    ],
)
def test_errors_name_the_cause(con, sql, message):
    load_mixed(con, count=30)
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM {sql}").fetchall()


@pytest.mark.parametrize(("share", "tested"), [(0.1, 10), (0.9, 20)])
def test_a_hold_out_leaves_neither_side_empty(con, share, tested):
    con.sql("CREATE TABLE visits AS SELECT range id, range % 3 site FROM range(30)")
    split = f"folds('visits', test := {share}, together := 'site')"
    assert con.sql(f"SELECT count_if(is_test) FROM {split}").fetchall() == [(tested,)]
