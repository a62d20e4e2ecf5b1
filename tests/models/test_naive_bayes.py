import subprocess
import sys

import numpy as np
import pytest
from model_cases import column, load, numbers
from numpy.testing import assert_allclose
from shell_support import PATIENCE
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.semi_supervised import SelfTrainingClassifier


def shares(con, options="NULL", extra="", source="t"):
    con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('t', ['*'], 'y', 'naive_bayes', {options}{extra})")
    return numbers(con, f"SELECT map_values(probabilities) FROM predict('{source}', 'm')")


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_numbers_equal_scikit_learn_across_batches(con, scale):
    random = np.random.default_rng(0)
    y = np.sort(random.integers(3, size=140_000))
    x = random.normal(size=(len(y), 2)) * (1 + y[:, None]) + y[:, None]
    load(con, "t", a=x[:, 0] * scale, b=x[:, 1], constant=0.1, y=y)
    con.sql("CREATE VIEW few AS FROM t LIMIT 500")
    assert_allclose(shares(con, source="few"), GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x[:500]), atol=1e-9)


def test_categories_and_booleans_equal_scikit_learn(con):
    random = np.random.default_rng(1)
    x, y = random.integers([4, 2], size=(200, 2)), random.integers(3, size=200)
    load(con, "t", a=x[:, 0], b=x[:, 1] > 0, y=y)
    expected = CategoricalNB(alpha=0.5).fit(x, y).predict_proba(x)
    assert_allclose(shares(con, "{smoothing: 0.5}", ", categorical := ['a']"), expected)


def test_gaps_and_unseen_levels_leave_the_priors(con):
    load(con, "t", x=[1, 2, 3, 9], color=["red", "red", "blue", "blue"], y=["a", "a", "a", "b"])
    load(con, "fresh", x=[np.nan, np.nan], color=["teal", None])
    assert_allclose(shares(con, source="fresh"), [[0.75, 0.25]] * 2)
    assert_allclose(shares(con, "{balance: true}", source="fresh"), 0.5)


def test_text_is_weighted_by_the_training_rows_alone(con):
    con.sql("CREATE TABLE t AS SELECT body, stars y FROM duckmine_demo('reviews') WHERE id <= 60")
    con.sql("CREATE TABLE fresh AS SELECT body || ' unheard' body FROM duckmine_demo('reviews') WHERE id > 500")
    weights = TfidfVectorizer(token_pattern="[a-z]+", min_df=3)
    peer = MultinomialNB().fit(weights.fit_transform(column(con, "FROM t")), column(con, "SELECT y FROM t"))
    ours = shares(con, extra=", {text: 'body', weight: 'tfidf', min_docs: 3}", source="fresh")
    assert_allclose(ours, peer.predict_proba(weights.transform(column(con, "FROM fresh"))))


def test_a_map_is_a_multinomial(con):
    counts = np.random.default_rng(2).integers(4, size=(50, 3))
    load(con, "wide", a=counts[:, 0], b=counts[:, 1], c=counts[:, 2], y=(y := np.arange(50) % 2))
    con.sql("CREATE TABLE t AS SELECT MAP {'c': c, 'a': a, 'b': b} bag, y FROM wide")
    assert_allclose(shares(con), MultinomialNB().fit(counts, y).predict_proba(counts))


def test_self_training_equals_scikit_learn(con):
    random = np.random.default_rng(3)
    y = np.arange(300) % 2
    x, known = random.normal(size=(300, 2)) + 2 * y[:, None], np.where(np.arange(300) < 20, y, -1)
    load(con, "t", a=x[:, 0], b=x[:, 1], y=np.where(known < 0, np.nan, known))
    peer = SelfTrainingClassifier(GaussianNB(var_smoothing=0), threshold=0.9, max_iter=3).fit(x, known)
    assert_allclose(shares(con, "{self_train: 0.9, self_train_rounds: 3}"), peer.predict_proba(x))


def test_minus_one_is_a_class_and_an_unreached_threshold_changes_nothing(con):
    con.sql("CREATE TABLE t AS FROM (VALUES (0, -1), (2, -1), (1, 1), (3, 1), (1.5, NULL)) v(x, y)")
    assert_allclose(shares(con), shares(con, "{self_train: 0.99}"))
    assert con.sql("SELECT classes, training_rows FROM m").fetchall() == [([-1, 1], 4)]


def test_sms_equals_scikit_learn_however_the_model_travels(con, shared, tmp_path):
    shared("data/sms_spam.parquet", "expected/sms_naive_bayes.csv")
    con.sql("CREATE TABLE t AS SELECT text, label y FROM sms_spam WHERE id % 5 > 0")
    con.sql("CREATE TABLE test AS FROM sms_spam WHERE id % 5 = 0 ORDER BY id")
    spam = shares(con, extra=", {text: 'text', pattern: '[a-z0-9]+'}", source="test")[:, 1]
    assert_allclose(spam, numbers(con, "SELECT p_spam FROM sms_naive_bayes"), rtol=1e-9)
    expected = column(con, "SELECT predicted FROM sms_naive_bayes")
    assert column(con, "SELECT prediction FROM predict('test', 'm')") == expected
    for row in range(0, len(spam), 150):
        one = f"WITH one AS (FROM test LIMIT 1 OFFSET {row}) SELECT probabilities['spam'] FROM predict('one', 'm')"
        assert column(con, one) == [spam[row]]
    con.execute(f"COPY m TO '{tmp_path}/m.parquet'; ATTACH '{tmp_path}/sms.duckdb' AS saved")
    con.execute("CREATE TABLE saved.m AS FROM m; CREATE TABLE saved.test AS FROM test; DETACH saved")
    script = """import duckmine
con = duckmine.connect("sms.duckdb", read_only=True).execute("SET enable_progress_bar = false")
for model in "m", "m.parquet":
    print(*con.execute("SELECT string_agg(prediction, ' ' ORDER BY id) FROM predict('test', ?)", [model]).fetchone())
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True, timeout=PATIENCE
    )
    assert printed.stdout.split() == expected * 2
