from fractions import Fraction

import duckdb
import numpy as np
import pytest
from model_cases import column, load, numbers
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

ALGAE = "['season', 'size', 'speed', 'mxPH', 'mnO2', 'Cl', 'NO3', 'NH4', 'oPO4', 'PO4', 'Chla']"


def fit(con, method, options="NULL", features="['*']"):
    con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('t', {features}, 'y', '{method}_regression', {options})")
    return numbers(con, "SELECT estimate, std_error, statistic, p_value FROM coefficients('m')")


def summary(con):
    return dict(con.sql("FROM model_summary('m')").fetchall())


def load_matrix(con, x, y):
    load(con, "t", y=y, **{f"x{i}": values for i, values in enumerate(x.T)})


def classes_from(x, count, random):
    return (x @ random.normal(size=(x.shape[1], count)) + random.gumbel(size=(len(x), count))).argmax(axis=1)


@pytest.mark.parametrize("name", ["full", "step"])
def test_algae_equals_r(con, shared, name):
    shared(*(f"expected/algae_{file}.csv" for file in ("imputed", "lm_coefficients", "lm_fit", "fitted")))
    con.sql("CREATE TABLE t AS SELECT *, a1 AS y FROM algae_imputed")
    ours = fit(con, "linear", f"{{stepwise: {name == 'step'}}}", ALGAE)
    theirs = f"FROM algae_lm_coefficients WHERE model = '{name}'"
    assert column(con, "SELECT lower(replace(term, '=', '')) FROM coefficients('m')") == column(
        con, f"SELECT lower(term) {theirs}"
    )
    assert_allclose(ours, numbers(con, f"SELECT estimate, std_error, t, p {theirs}"), rtol=1e-9)
    metrics = ["r2", "adj_r2", "sigma", "f", "df_residual", "rss", "step_aic", "aic"]
    expected = numbers(con, f"SELECT {', '.join(metrics)} FROM algae_lm_fit WHERE model = '{name}'")
    assert_allclose([summary(con)[metric] for metric in metrics], expected, rtol=1e-10)
    fitted = numbers(con, f"SELECT lm_{name} FROM algae_fitted")
    assert_allclose(numbers(con, "SELECT prediction FROM predict('t', 'm')"), fitted, rtol=1e-9)


def test_an_aliased_term_is_null_and_predictions_are_exact(con):
    con.sql("CREATE TABLE t AS SELECT range x, x + 5 z, 0.1 constant, 2 * x y FROM range(1, 5)")
    assert_allclose(fit(con, "linear")[:, 0], [0, 2, np.nan, np.nan], atol=1e-12)
    assert_allclose(numbers(con, "SELECT prediction FROM predict('t', 'm')"), [2, 4, 6, 8])
    fit(con, "linear", "{stepwise: true}")
    assert column(con, "SELECT term FROM coefficients('m')") == ["(intercept)", "x"]


@pytest.mark.parametrize("method", ["linear", "logistic"])
def test_scales_and_offsets_change_no_statistic(con, method):
    random = np.random.default_rng(0)
    x = random.integers(-50, 50, size=(9000, 4)).astype(float)
    y = x @ [0.01, 0.02, -0.03, 0.01] + random.logistic(size=len(x))
    load_matrix(con, x, y if method == "linear" else y > 0)
    plain, predictions = fit(con, method), numbers(con, "SELECT prediction FROM predict('t', 'm')")
    con.sql("UPDATE t SET x0 = x0 * 1e200, x1 = x1 * 1e-200, x2 = x2 + 1.7e9")
    scaled = fit(con, method)
    assert_allclose(scaled[1:, 0] * [1e200, 1e-200, 1, 1], plain[1:, 0], rtol=1e-8)
    assert_allclose(scaled[1:, 2], plain[1:, 2], rtol=1e-7)
    assert_allclose(numbers(con, "SELECT prediction FROM predict('t', 'm')"), predictions, atol=1e-6)


def test_a_polynomial_in_years_equals_exact_arithmetic(con):
    years = np.tile(np.arange(1900, 2030), 40)
    x, y = years[:, None] ** np.arange(4), np.random.default_rng(0).integers(100, size=len(years)) + years
    load_matrix(con, x[:, 1:], y)
    system = (x.astype(object).T @ np.column_stack([x, y]).astype(object)) * Fraction(1)
    for pivot in range(4):
        system[pivot] /= system[pivot, pivot]
        for other in set(range(4)) - {pivot}:
            system[other] -= system[pivot] * system[other, pivot]
    assert_allclose(fit(con, "linear")[:, 0], system[:, -1].astype(float), rtol=1e-8)


@pytest.mark.parametrize("l2", [0, 5])
def test_linear_equals_scikit_learn_on_several_threads(con, l2):
    random = np.random.default_rng(1)
    x = random.normal(size=(150_000, 3)) * [1, 0.01, 100]
    load_matrix(con, x, y := x @ [1, 50, 0.02] + random.normal(size=len(x)))
    peer = (Ridge(l2) if l2 else LinearRegression()).fit(x, y)
    assert_allclose(fit(con, "linear", f"{{l2: {l2}}}")[:, 0], [peer.intercept_, *peer.coef_], rtol=1e-8)
    assert summary(con)["r2"] == pytest.approx(peer.score(x, y))
    assert_allclose(con.sql("SELECT prediction FROM predict('t', 'm')").df()["prediction"], peer.predict(x), atol=1e-9)
    spread = np.abs(peer.coef_) * x.std(axis=0)
    assert_allclose(numbers(con, "SELECT importance FROM importance('m') ORDER BY feature"), spread / spread.sum())


@pytest.mark.parametrize("shape", [(500, 3), (9000, 70)], ids=["narrow", "wide"])
@pytest.mark.parametrize(("classes", "l2", "balance"), [(2, 0, False), (2, 3, True), (3, 0, True), (4, 3, False)])
def test_logistic_equals_scikit_learn(con, classes, l2, balance, shape):
    random = np.random.default_rng(2)
    x = random.normal(size=shape)
    load_matrix(con, x, y := classes_from(x, classes, random))
    fit(con, "logistic", f"{{l2: {l2}, balance: {balance}}}")
    options = {"C": 1 / l2 if l2 else np.inf, "class_weight": "balanced" if balance else None}
    peer = LogisticRegression(solver="newton-cg", tol=1e-12, **options).fit(x, y)
    assert_allclose(
        numbers(con, "SELECT map_values(probabilities) FROM predict('t', 'm')"), peer.predict_proba(x), atol=1e-7
    )
    assert summary(con)["separation"] == 0


def test_logistic_on_a_two_by_two_table_gives_the_textbook_figures(con):
    load(con, "t", x=["a"] * 30 + ["b"] * 20, y=[1] * 10 + [0] * 20 + [1] * 15 + [0] * 5)
    expected = [[np.log(10 / 20), (1 / 10 + 1 / 20) ** 0.5], [np.log(6), (1 / 10 + 1 / 20 + 1 / 15 + 1 / 5) ** 0.5]]
    assert_allclose(fit(con, "logistic")[:, :2], expected, rtol=1e-7)
    deviance = -2 * np.dot([10, 20, 15, 5], np.log([1 / 3, 2 / 3, 3 / 4, 1 / 4]))
    assert (summary(con)["deviance"], summary(con)["aic"]) == pytest.approx((deviance, deviance + 4))


def test_logistic_stepwise_keeps_what_matters(con):
    random = np.random.default_rng(3)
    x = np.tile(random.normal(size=200), 2)
    load(con, "t", x=x, noise=np.repeat(["p", "q"], 200), y=x + np.tile(random.logistic(size=200), 2) > 0)
    fit(con, "logistic", "{stepwise: true}")
    assert column(con, "SELECT term FROM coefficients('m')") == ["(intercept)", "x"]


@pytest.mark.parametrize("seed", range(6))
def test_linear_stepwise_drops_what_trying_every_feature_would(con, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(60, 12)) * 0.1**seed + random.normal(size=(60, 1))
    kind = random.integers(4, size=60)
    y = x[:, :5] @ random.normal(0, 0.3, 5) + 0.2 * kind + random.normal(size=60)
    terms = {f"x{i}": x[:, [i]] for i in range(12)} | {"kind": np.eye(4)[kind, 1:]}

    def aic(names):
        matrix = np.hstack([np.ones((60, 1)), *(terms[name] for name in names)])
        return 60 * np.log(np.linalg.lstsq(matrix, y)[1][0]) + 2 * matrix.shape[1]

    kept = set(terms)
    while kept and aic(fewer := min((kept - {name} for name in kept), key=aic)) < aic(kept):
        kept = fewer
    load(con, "t", **{f"x{i}": x[:, i] for i in range(12)}, kind=np.array(list("abcd"))[kind], y=y)
    fit(con, "linear", "{stepwise: true}")
    assert {term.split("=")[0] for term in column(con, "SELECT term FROM coefficients('m')")} == {"(intercept)", *kept}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_logistic_stepwise_drops_what_trying_every_feature_would(con, seed, classes):
    random = np.random.default_rng(seed)
    x = random.standard_t(4, size=(150, 7)) + random.normal(size=(150, 1))
    kind = random.integers(3, size=150)
    y = (x[:, :4] @ random.normal(0, 0.3, (4, classes)) + random.gumbel(size=(150, classes))).argmax(axis=1)
    terms = {f"x{i}": x[:, [i]] for i in range(7)} | {"kind": np.eye(3)[kind, 1:]}

    def aic(names):
        matrix = np.hstack([np.ones((150, 1)), *(terms[name] for name in names)])
        peer = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-10, fit_intercept=False).fit(matrix, y)
        return -2 * peer.predict_log_proba(matrix)[np.arange(150), y].sum() + 2 * matrix.shape[1] * (classes - 1)

    kept = set(terms)
    while kept and aic(fewer := min((kept - {name} for name in kept), key=aic)) < aic(kept):
        kept = fewer
    load(con, "t", **{f"x{i}": x[:, i] for i in range(7)}, kind=np.array(list("abc"))[kind], y=y)
    fit(con, "logistic", "{stepwise: true}")
    found = {term.split(":")[-1].split("=")[0] for term in column(con, "SELECT term FROM coefficients('m')")}
    assert found == {"(intercept)", *kept}


@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 5, 6]], ids=["complete", "quasi"])
def test_separation_is_reported_and_gives_finite_answers(con, x):
    load(con, "t", x=x, y=[0, 0, 0, 1, 1, 1])
    assert np.isfinite(fit(con, "logistic")).all()
    assert summary(con)["separation"] == 1
    shares = numbers(con, "SELECT probabilities['1'] FROM predict('t', 'm')")
    assert_allclose(shares[[0, 1, 4, 5]], [0, 0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("separated", [2000, 20], ids=["complete", "quasi"])
def test_separation_is_reported_among_many_terms(con, separated):
    random = np.random.default_rng(5)
    x, y = random.normal(size=(2000, 70)), random.integers(2, size=2000)
    x[:, 0] = y * (np.arange(2000) < separated)
    load_matrix(con, x, y)
    fit(con, "logistic")
    assert summary(con)["separation"] == 1


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_many_levels_under_l2_equal_scikit_learn(con, classes):
    random = np.random.default_rng(4)
    level, x = np.arange(1200) % 300, random.normal(5, 3, size=1200)
    design = np.column_stack([x, level[:, None] == np.arange(1, 300)])
    y = classes_from(design - design.mean(axis=0), classes, random) if classes else design @ random.normal(size=300)
    load(con, "t", x=x, level=[f"p{each:03}" for each in level], y=y)
    fit(con, "logistic" if classes else "linear", "{l2: 2}")
    if classes:
        expected = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12).fit(design, y).predict_proba(design)
    else:
        expected = Ridge(2).fit(design, y).predict(design)
    answer = "map_values(probabilities)" if classes else "prediction"
    assert_allclose(numbers(con, f"SELECT {answer} FROM predict('t', 'm')"), expected, atol=1e-6)


def test_an_unseen_level_has_the_average_effect(con):
    load(con, "t", x=["b", "a", "b", "a"], y=[5, 1, 7, 3])
    fit(con, "linear")
    load(con, "fresh", x=["teal", "b", None])
    assert_allclose(numbers(con, "SELECT prediction FROM predict('fresh', 'm')"), [4, 6, np.nan])


def test_too_many_coefficients_are_refused_with_the_remedy(con):
    con.sql("CREATE TABLE t AS SELECT 'p' || range % 4000 x, range y FROM range(8000)")
    with pytest.raises(duckdb.Error, match=r"3,999 coefficients.*column 'x' has 4,000 levels.*l2"):
        fit(con, "linear")


@pytest.mark.parametrize("option", ["balance: true", "self_train: 0.9"])
def test_rows_that_count_for_more_than_was_observed_give_no_p_value(con, option):
    con.execute("CREATE TABLE t AS SELECT range // 500 AS x, range % 500 < 5 - 2 * x AS y FROM range(1000)")
    p_value = "WITH m AS (FROM train('t', 'x', 'y', 'logistic_regression', {})) SELECT p_value FROM coefficients('m')"
    assert con.sql(p_value.format("NULL")).fetchall()[1] == (pytest.approx(0.48, abs=0.005),)
    assert con.sql(p_value.format(f"{{{option}}}")).fetchall() == [(None,), (None,)]


def test_balance_does_not_make_stepwise_keep_noise(con):
    con.execute("CREATE TABLE t AS SELECT range // 500 AS x, range % 500 < 5 - 2 * x AS y FROM range(1000)")
    con.execute("CREATE TABLE m AS FROM train('t', 'x', 'y', 'logistic_regression', {balance: true, stepwise: true})")
    assert con.sql("SELECT term FROM coefficients('m')").fetchall() == [("(intercept)",)]
