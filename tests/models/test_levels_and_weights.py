"""Boosting on tables whose truth is known: many levels, heavy weights, and counts of very different size."""

import duckdb
import numpy as np
import pytest
from model_cases import column, load, numbers
from numpy.testing import assert_allclose


@pytest.mark.parametrize("stores", [32, 33, 50, 200])
def test_each_store_has_its_own_lift_at_any_count_of_stores(con, stores):
    random = np.random.default_rng(stores)
    base, lift = random.normal(0, 10, (2, stores))
    for name in ("t", "new"):
        store, promotion = random.integers(stores, size=120 * stores), random.random(120 * stores) < 0.5
        y = base[store] + lift[store] * promotion + random.normal(0, 0.64, len(store))
        load(con, name, store=np.char.add("s", store.astype(str)), promotion=promotion, y=y)
    con.execute("CREATE TABLE m AS FROM train('t', ['store', 'promotion'], 'y')")
    assert column(con, "SELECT sqrt(avg((y - prediction) ^ 2)) FROM predict('new', 'm')")[0] < 0.7
    con.execute("CREATE OR REPLACE TABLE m AS FROM train('t', ['store', 'promotion'], 'y', options := {rounds: 30})")
    [sql] = column(con, "FROM model_sql('m')")
    assert_allclose(numbers(con, f"SELECT {sql} - prediction FROM (FROM predict('new', 'm') LIMIT 50)"), 0, atol=1e-9)


def test_a_few_heavy_rows_are_learned_as_their_copies_are(con):
    con.execute("""
        CREATE TABLE t AS FROM (VALUES ('a', 10, 1000), ('b', 20, 1000), ('c', 30, 1000), ('d', 40, 1000)) t(x, y, w);
        CREATE TABLE m AS FROM train('t', 'x', 'y', weight := 'w')""")
    assert_allclose(numbers(con, "SELECT prediction FROM predict('t', 'm')"), [10, 20, 30, 40], atol=0.1)


def test_the_baseline_of_an_explanation_is_the_weighted_mean(con):
    con.execute("""
        CREATE TABLE t AS SELECT range id, id % 2 x, 10 * x y, 1 + 8 * x w FROM range(2000);
        CREATE TABLE m AS FROM train('t', 'x', 'y', 'regression_boosting', weight := 'w')""")
    assert_allclose(numbers(con, "SELECT baseline FROM explain_predictions('t', 'm', 'id')"), 9, atol=0.1)


def test_a_small_count_beside_a_huge_one(con):
    is_large = np.arange(4000) % 2 == 0
    load(con, "t", is_large=is_large, y=np.random.default_rng(0).poisson(np.where(is_large, 55_000, 2)))
    con.execute("CREATE TABLE m AS FROM train('t', 'is_large', 'y', options := {loss: 'poisson'})")
    assert_allclose(
        numbers(con, "SELECT DISTINCT prediction FROM predict('t', 'm') ORDER BY 1"), [2, 55_000], rtol=0.05
    )


@pytest.mark.parametrize("method", ["classification_boosting", "classification_forest"])
def test_the_order_of_an_enum_changes_nothing(con, method):
    risks = []
    for order in ("'a', 'b', 'c'", "'c', 'a', 'b'"):
        con.execute(f"""
            CREATE OR REPLACE TABLE t AS
                SELECT range id, hash(id) % 50 x, chr(97 + (hash(id, 1) % 3)::INTEGER)::ENUM({order}) kind,
                       chr(97 + ((x + hash(id, 2) % 30) // 30)::INTEGER)::ENUM({order}) y FROM range(600);
            CREATE OR REPLACE TABLE m AS FROM train('t', ['x', 'kind'], 'y', '{method}')""")
        risks.append(numbers(con, "SELECT probabilities['a'] FROM predict('t', 'm') ORDER BY id"))
    assert_allclose(*risks, atol=1e-9)


@pytest.mark.parametrize("method", ["classification_boosting", "logistic_regression", "naive_bayes"])
@pytest.mark.parametrize("kind", ["ENUM('p', 'secret level', 'q')", "VARCHAR"])
def test_a_model_holds_no_value_that_it_did_not_learn_from(con, method, kind):
    con.execute(f"""
        CREATE TABLE t AS SELECT range x, if(x < 5, 'secret level', ['p', 'q'][1 + x % 2])::{kind} kind,
            if(x < 5, NULL, ['no', 'yes'][1 + (hash(x) % 2)::INTEGER])::ENUM('no', 'secret class', 'yes') y
            FROM range(200);
        CREATE TABLE m AS FROM train('t', ['x', 'kind'], 'y', '{method}')""")
    assert "secret" not in str(con.sql("FROM m").fetchall()) + str(con.table("m").types)
    assert column(con, "SELECT DISTINCT typeof(prediction) FROM predict('t', 'm')") == ["VARCHAR"]


def test_predictions_take_their_groups_from_the_model(con):
    con.execute("""
        CREATE TABLE t AS SELECT range id, id % 2 g, id % 7 x, x * (1 + g) y FROM range(40);
        CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := 'g');
        CREATE TABLE one AS FROM m WHERE g = 0""")
    assert_allclose(numbers(con, "SELECT prediction - y FROM predict('t', 'm')"), 0, atol=1e-9)
    explained = "SELECT baseline + contribution - y FROM explain_predictions('t', 'm', 'id') JOIN t USING (id)"
    assert_allclose(numbers(con, explained), 0, atol=1e-9)
    assert_allclose(numbers(con, "SELECT prediction - x FROM predict('t', 'one')"), 0, atol=1e-9)
    with pytest.raises(duckdb.Error, match="pass reference := 't'"):
        column(con, "FROM importance('m', 't')")
