import re
import sqlite3

import duckdb
import numpy as np
import pytest
from databases import DATABASES
from model_cases import SMALL, assert_same_predictions, column, load, load_mixed, train
from stored_models import DIALECT_CASES, DIALECT_FOLDER, dialect_text, load_dialect_case

from duckmine.models.sql.dialects import DIALECTS
from duckmine.plan.sql import literal
from duckmine.publishing.scoring_query import scoring_query
from duckmine.runtime.errors import UserError


@pytest.fixture(params=DATABASES)
def assert_equals_predict(request, con):
    """Checks the model `m` on a table, in the dialect's own database."""

    def check(name, label=None):
        [sql] = column(con, f"FROM model_sql('m', '{request.param}', class := {literal(label)})")
        found = DATABASES[request.param](con.table(name), sql)
        wanted = "prediction" if label is None else f"probabilities[{literal(label)}]"
        expected = column(con, f"SELECT {wanted} FROM predict('{name}', 'm') ORDER BY id")
        if any(isinstance(value, float) for value in expected):
            np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=1e-9, atol=1e-9)
        else:
            assert found == expected

    check.dialect = request.param
    return check


@pytest.mark.parametrize("method", SMALL)
def test_gaps_unseen_levels_and_awkward_labels(con, assert_equals_predict, method):
    load_mixed(con)
    load_mixed(con, "fresh", 100, seed=1, gaps=0.3)
    con.execute("UPDATE fresh SET color = 'teal' WHERE id % 7 = 0; UPDATE fresh SET x = 'nan' WHERE id % 9 = 0")
    for steps in ("NULL", "{impute: 'median', standardize: true}", "{log: 'z', impute: 'mean'}"):
        con.sql(f"CREATE OR REPLACE TABLE m AS {train(method, extra=f', {steps}')}")
        assert_equals_predict("fresh")


def test_titanic_with_its_gaps(con, shared, assert_equals_predict):
    shared("data/titanic.csv")
    con.sql("CREATE TABLE t AS SELECT PassengerId id, Pclass, Sex, Age, Fare, Embarked, Survived FROM titanic")
    for method, (target, options) in SMALL.items():
        features = "['Age', 'Fare']" + (" || ['Pclass', 'Sex', 'Embarked'], 'Survived'" if target else ", NULL")
        marked = ", categorical := 'Pclass'" if target else ""
        con.sql(f"CREATE OR REPLACE TABLE m AS FROM train('t', {features}, '{method}', {options}{marked})")
        assert_equals_predict("t")


def test_dates_fractional_categories_and_awkward_names(con, assert_equals_predict):
    con.sql("""CREATE TABLE t AS SELECT range id, DATE '2020-01-01' + (id % 17)::INTEGER "a b", id % 3 / 2 "x""y",
        TIMESTAMP '2020-01-01' + to_hours(id * id) "it's", (id % 7 / 4)::DECIMAL(5, 2) "select",
        sin(id) y FROM range(60)""")
    con.sql(
        """CREATE TABLE m AS FROM train('t', '*', 'y', 'linear_regression', categorical := 'x"y', exclude := 'id')"""
    )
    assert_equals_predict("t")


def test_a_sum_of_1500_terms_is_nested(con):
    random = np.random.default_rng(0)
    load(con, "t", v=list(random.normal(size=(20, 1500))), y=random.normal(size=20))
    con.sql("CREATE TABLE m AS FROM train('t', 'v', method := 'kmeans', options := {k: 2, metric: 'cosine'})")
    [sql] = column(con, "FROM model_sql('m')")
    assert all(column(con, f"SELECT prediction = {sql} FROM predict('t', 'm')"))


@pytest.mark.parametrize("method", SMALL)
def test_a_scoring_query_equals_predict_in_each_group(con, method):
    load_mixed(con)
    con.sql("UPDATE rows SET shop = NULL WHERE shop = 2")
    con.sql(f"CREATE TABLE m AS {train(method, extra=', by := [' + repr('shop') + ']')} WHERE shop IS DISTINCT FROM 1")
    live = con.sql(scoring_query(con, "rows", "rows", "m", ["shop"], "")).select("prediction, probabilities")
    predicted = con.sql("SELECT prediction, probabilities FROM predict('rows', 'm', by := 'shop')")
    assert live.types == predicted.types
    assert_same_predictions(live.fetchall(), predicted.fetchall())


@pytest.mark.parametrize("steps", ["NULL", "{standardize: true}", "{log: 'z', impute: 'mean'}"])
@pytest.mark.parametrize("method", SMALL)
def test_a_scoring_query_without_groups_equals_predict(con, method, steps):
    load_mixed(con)
    load_mixed(con, "fresh", 100, seed=1, gaps=0.3)
    con.execute("UPDATE fresh SET color = 'teal' WHERE id % 7 = 0; UPDATE fresh SET x = 'nan' WHERE id % 9 = 0")
    con.sql(f"CREATE TABLE m AS {train(method, extra=f', {steps}')}")
    live, predicted = con.sql(scoring_query(con, "fresh", "fresh", "m", [], "")), con.sql("FROM predict('fresh', 'm')")
    assert (live.columns, live.types) == (predicted.columns, predicted.types)
    assert_same_predictions(*(each.select("prediction, probabilities").fetchall() for each in (live, predicted)))


@pytest.mark.parametrize(
    ("trained", "scored", "extra"),
    [
        ("range % 3", "[2, 1.6, 'nan'::DOUBLE]", ", categorical := 'x'"),
        ("range % 3", "[2, 1.6, 'nan'::DOUBLE]", ""),
        ("range % 3 = 0", "[0.4, 1]", ""),
        ("range::FLOAT / 10", "[0.1234567890123, 1e300]::DOUBLE[]", ""),
        ("(range % 3)::VARCHAR || '.0'", "[-0e0, 2, 'nan'::DOUBLE]", ", categorical := 'x'"),
        ("['a', 'b', 'c'][range % 3 + 1]", "['B', 'b']", ""),
        ("DATE '2020-01-01' + range::INTEGER", "[TIMESTAMP '2020-01-03 12:00']", ""),
        ("TIMESTAMP '2020-01-01' + to_hours(range)", "[DATE '2020-01-02']", ""),
        ("[range, range % 2]", "[[1, 'nan'::FLOAT], [2, 0.5], NULL]", ""),
        ("range", "[NULL]::VARCHAR[]", ""),
    ],
)
def test_a_scoring_query_equals_predict_on_columns_of_other_types(con, trained, scored, extra):
    con.sql(f"CREATE TABLE t AS SELECT {trained} x, range * range y, 1 shop, 'a' town FROM range(9)")
    con.sql(f"CREATE TABLE m AS FROM train('t', 'x', 'y', 'linear_regression', by := ['shop', 'town']{extra})")
    con.sql(f"CREATE TABLE fresh AS FROM unnest({scored}) a(x), unnest(['1', 'x']) b(shop), unnest(['a', 'A']) c(town)")
    con.sql("ALTER TABLE fresh ALTER town TYPE VARCHAR COLLATE NOCASE")
    live = column(con, f"SELECT prediction FROM ({scoring_query(con, 'fresh', 'fresh', 'm', ['shop', 'town'], '')})")
    assert live == pytest.approx(column(con, "SELECT prediction FROM predict('fresh', 'm', by := ['shop', 'town'])"))


@pytest.mark.parametrize("assert_equals_predict", ["duckdb", "postgres", "sqlite"], indirect=True)
def test_a_model_too_long_for_one_expression_is_a_subquery(con, assert_equals_predict):
    """Each split on a category of many levels would list the means of them all."""
    con.execute("""
        CREATE TABLE t AS SELECT range AS id, 'shop ' || id % 500 AS shop, (hash(id) % 100)::INTEGER AS x,
            hash(shop) % 50 + x + hash(id, 1) % 9 AS amount, 'size ' || amount // 80 AS y FROM range(5000);
        CREATE TABLE m AS FROM train('t', ['shop', 'x'], 'y');
        CREATE TABLE fresh AS SELECT id, shop, x FROM t WHERE id < 50 UNION ALL VALUES (50, 'new', 1), (51, NULL, NULL);
    """)
    [sql] = column(con, f"FROM model_sql('m', '{assert_equals_predict.dialect}')")
    assert sql.startswith("(SELECT ")
    assert_equals_predict("fresh")
    assert_equals_predict("fresh", "size 1")


def test_what_has_no_sql_form_is_refused(con):
    load_mixed(con)
    for steps, message in (("{impute: 'knn'}", "imputing by 'knn'"), ("{text: 'color'}", "terms of column 'color'")):
        con.sql(f"CREATE OR REPLACE TABLE m AS {train('naive_bayes', extra=f', {steps}')}")
        with pytest.raises(duckdb.Error, match=f"model_sql: .*{message}"):
            con.sql("FROM model_sql('m')").fetchall()
        with pytest.raises(UserError, match=message):
            scoring_query(con, "rows", "rows", "m", [], "")
    con.sql("CREATE TABLE t AS SELECT 'p' || range x, range % 2 y FROM range(40_000)")
    con.sql("CREATE OR REPLACE TABLE m AS FROM train('t', 'x', 'y', 'naive_bayes', categorical := 'x')")
    with pytest.raises(duckdb.Error, match="too large for SQL"):
        con.sql("FROM model_sql('m')").fetchall()
    with pytest.raises(duckdb.Error, match="dialect must be one of"):
        con.sql("FROM model_sql('m', 'cobol')")


FULL = {"classification_tree": "{min_split: 2, cp: 0, max_depth: 999}", "adaboost": "{max_depth: 999}"}


@pytest.mark.parametrize("method", FULL)
def test_a_deep_tree_on_adjacent_doubles(con, assert_equals_predict, method):
    lows = np.random.default_rng(0).normal(size=100) * 10.0 ** np.repeat([-9, 0, 3, 20], 25)
    load(con, "pairs", id=np.arange(201), x=[*lows, *np.nextafter(lows, np.inf), np.nan], y=np.arange(201) // 100 % 2)
    con.execute(f"CREATE TABLE m AS FROM train('pairs', 'x', 'y', '{method}', {FULL[method]})")
    assert con.sql("SELECT bool_and(prediction = y) FROM predict('pairs', 'm') WHERE id < 200").fetchall() == [(True,)]
    assert_equals_predict("pairs")


@pytest.mark.parametrize("name", DIALECT_CASES)
def test_what_databases_read_differently(con, assert_equals_predict, name):
    load_dialect_case(con, name)
    if name == "list" and assert_equals_predict.dialect in ("sqlite", "mysql"):
        with pytest.raises(duckdb.Error, match="has no form for the list 'x'"):
            assert_equals_predict("new")
    else:
        assert_equals_predict("new")


@pytest.mark.parametrize("dialect", ["mysql", "spark", "clickhouse"])
def test_the_text_is_that_which_ran_in_the_database(con, dialect):
    """After a change, run the test above in that database, and then stored_models.py."""
    assert dialect_text(con, dialect) == (DIALECT_FOLDER / f"{dialect}.sql").read_text("utf-8")


def test_dialects_that_are_written_from_their_manuals(con):
    def sql(name, dialect):
        load_dialect_case(con, name)
        return column(con, f"FROM model_sql('m', '{dialect}')")[0]

    assert "`x`[SAFE_ORDINAL(2)]" in sql("list", "bigquery")
    assert '"x"[0]' in sql("list", "snowflake") and '"x"[2]' not in sql("list", "snowflake")
    assert "N'東京'" in sql("spellings", "tsql")
    assert "ELSE CAST(1 AS BIT)" in sql("booleans", "tsql") and "true" not in sql("booleans", "tsql")
    for dialect in ("oracle", "dax", "prql", "tableau"):
        with pytest.raises(duckdb.Error, match=f"dialect must be one of {', '.join(map(repr, DIALECTS))}"):
            sql("list", dialect)
    con.execute("CREATE OR REPLACE TABLE t AS SELECT range AS x, x AS y FROM range(4096)")
    con.execute("CREATE OR REPLACE TABLE m AS FROM train('t', 'x', 'y', 'regression_tree', {min_split: 2, cp: 0})")
    with pytest.raises(duckdb.Error, match="nests CASE over 10 deep"):
        column(con, "FROM model_sql('m', 'tsql')")


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_a_file_that_was_imported_as_text_scores_as_its_values(con, dialect):
    con.execute(
        "CREATE TABLE t AS SELECT range AS x, range % 2 = 0 AS flag, x + 9 * flag::INTEGER + 1 AS y FROM range(9)"
    )
    con.execute("CREATE TABLE m AS FROM train('t', ['x', 'flag'], 'y', 'linear_regression')")
    con.execute("""CREATE TABLE imported(id, x, flag) AS VALUES
        (1, '2.50', 'Yes'), (2, ' 0', ' NO '), (3, '1e1', '1'), (4, '', 'Yes'), (5, 'NA', 'No'), (6, '3', '')""")
    [sql] = column(con, f"FROM model_sql('m', '{dialect}')")
    assert DATABASES[dialect](con.table("imported"), sql) == pytest.approx([12.5, 1, 20, None, None, None])


@pytest.mark.parametrize("method", [method for method, (target, _) in SMALL.items() if target == "kind"])
def test_class_gives_that_probability(con, assert_equals_predict, method):
    load_mixed(con)
    con.execute(f"CREATE TABLE m AS {train(method)}")
    assert_equals_predict("rows", "O'Brien")


def test_class_is_matched_by_value_and_only_a_classifier_takes_it(con):
    load_mixed(con)
    con.execute("CREATE TABLE m AS FROM train('rows', 'z', 'flag', options := {rounds: 3})")
    assert column(con, "FROM model_sql('m', class := true)") == column(con, "FROM model_sql('m', class := 'True')")
    with pytest.raises(duckdb.Error, match="class is 'maybe', which the model does not predict"):
        column(con, "FROM model_sql('m', class := 'maybe')")
    con.execute(f"CREATE OR REPLACE TABLE m AS {train('linear_regression')}")
    with pytest.raises(duckdb.Error, match="class is for classifiers"):
        column(con, "FROM model_sql('m', class := 'true')")


@pytest.mark.parametrize("collation", ["C", "tr-TR-x-icu", "und-x-icu"])
def test_no_collation_of_postgres_changes_a_match(con, collation):
    load_dialect_case(con, "spaces")
    con.execute("INSERT INTO new VALUES (20, 'école'), (21, 'École '), (22, 'ecole')")
    [sql] = column(con, "FROM model_sql('m', 'postgres')")
    expected = [1, 4, 16] * 2 + [1, 1, 1, 16, 4, 4, 7]
    assert DATABASES["postgres"](con.table("new"), sql, collation) == pytest.approx(expected)


def test_sqlite_misses_an_absent_column(con):
    load_dialect_case(con, "cases")
    [sql] = column(con, "FROM model_sql('m', 'sqlite')")
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        DATABASES["sqlite"](con.sql("SELECT id FROM new"), sql)


@pytest.mark.parametrize(
    ("target", "method", "options"),
    [
        ("amount", "regression_boosting", "{rounds: 150}"),
        ("kind", "classification_boosting", "{rounds: 40}"),
        ("amount", "regression_forest", "{trees: 6}"),
        ("amount", "regression_tree", "{cp: 0, min_split: 2}"),
    ],
)
def test_what_a_database_would_reject_is_refused_with_options_that_fit(con, target, method, options):
    load_mixed(con, count=4000)
    model = f"CREATE OR REPLACE TABLE m AS FROM train('rows', ['x', 'z', 'color'], '{target}', '{method}', {{}})"
    con.execute(model.format(options))
    for dialect in ("bigquery", "clickhouse"):
        with pytest.raises(duckdb.Error, match=f"where '{dialect}' takes 2[56]0,000") as refusal:
            column(con, f"FROM model_sql('m', '{dialect}')")
    con.execute(model.format(re.search(r"options := (\{.*\})", str(refusal.value))[1]))
    [sql] = column(con, "FROM model_sql('m', 'clickhouse')")
    assert len(DATABASES["clickhouse"](con.sql("FROM rows LIMIT 5"), sql)) == 5
