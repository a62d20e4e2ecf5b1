import math

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

from duckmine.plan.sql import SQL_FOLDER


@pytest.fixture(scope="module")
def bare():
    with duckdb.connect() as connection:
        yield connection.execute((SQL_FOLDER / "similarity.sql").read_text("utf-8"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("jaccard([1, 0, 1, 0], [1, 1, 0, 0])", 1 / 3),
        ("jaccard([true, false], [1, 1])", 0.5),
        ("jaccard([1, 0]::INTEGER[2], [1.0, 1.0]::FLOAT[2])", 0.5),
        ("matching([1, 0, 1]::INTEGER[3], [1, 1, 1]::FLOAT[3])", 2 / 3),
        ("matching_distance(['a', 'b']::VARCHAR[2], ['a', 'c'])", 0.5),
        ("jaccard([0, 0], [0, 0])", 1),
        ("jaccard([], [])", 1),
        ("jaccard(['a', 'b', 'b', NULL], ['b', 'c', NULL])", 1 / 3),
        ("jaccard(['0', '1'], ['1', '0'])", 1),
        ("jaccard(['a']::ENUM('a', 'b')[], ['a', 'b']::ENUM('a', 'b')[])", 0.5),
        ("jaccard(['a'], [])", 0),
        ("jaccard('duck', 'luck')", 0.6),
        ("jaccard(min('duck'), max('luck'))", 0.6),
        ("jaccard(list(range % 2), list(range // 2)) FROM range(4)", 1 / 3),
        ("jaccard(list('a'), list('a') OVER ())", 1),
        ("jaccard('duck', NULL)", None),
        ("jaccard([1, NULL], [1, 1])", None),
        ("jaccard([1, 'nan'::DOUBLE], [1, 1])", None),
        ("jaccard(['a'], NULL)", None),
        ("jaccard(NULL, [1])", None),
        ("jaccard_distance([1, 0, 1, 0], [1, 1, 0, 0])", 2 / 3),
        ("jaccard_distance([false], [false])", 0),
        ("jaccard_distance(['a', 'b'], ['b'])", 0.5),
        ("set_jaccard([10, 20, 30], [30, 20, 20])", 2 / 3),
        ("set_jaccard([DATE '2020-01-01'], [DATE '2020-01-01', DATE '2020-01-02'])", 0.5),
        ("set_jaccard(list(range), list(range * 2)) FROM range(2)", 1 / 3),
        ("set_jaccard([], [])", 1),
        ("set_jaccard([1], NULL)", None),
        ("matching([1, 0, 1, 0], [1, 1, 0, 0])", 0.5),
        ("matching(['nan', 'a'], ['nan', 'b'])", 0.5),
        ("matching([true, true], [1, 0])", 0.5),
        ("matching([], [])", 1),
        ("matching([1, NULL], [1, 1])", None),
        ("matching([1, 1], [1, 'nan'::DOUBLE])", None),
        ("matching([1], NULL)", None),
        ("matching_distance([1, 2, 3, 4], [1, 2, 3, 5])", 0.25),
        ("euclidean_distance([1700000000], [1700000001])", 1),
        ("euclidean_distance([3e200, 0], [0, 4e200])", 5e200),
        ("euclidean_distance([3e-200, 0, 1e200], [0, 4e-200, 1e200])", 5e-200),
        ("euclidean_distance([1, 2], [1, 2])", 0),
        ("euclidean_distance([], [])", 0),
        ("euclidean_distance([1, NULL], [1, 2])", None),
        ("manhattan_distance([1, 2], [4, -2])", 7),
        ("manhattan_distance([1, 'nan'::DOUBLE], [4, -2])", None),
        ("cosine_distance([1e200, 0], [1e-200, 1e-200])", 1 - math.sqrt(0.5)),
        ("cosine_distance([1, 0], [-2, 0])", 2),
        ("cosine_distance([0, 0], [1, 2])", 1),
        ("cosine_distance([0, 0], [0, 0])", 0),
        ("cosine_distance(NULL, [1])", None),
    ],
)
def test_values_in_a_duckdb_with_no_duckmine(bare, expression, expected):
    [(value,)] = bare.sql(f"SELECT {expression}").fetchall()
    assert value is None if expected is None else math.isclose(value, expected, rel_tol=1e-12)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("jaccard([1, 2], [1, 0])", "jaccard: .*set_jaccard"),
        ("jaccard_distance([1, 2, 3], [1])", "jaccard_distance: .*set_jaccard"),
        ("jaccard([1, 0], [1])", "differ in length"),
        ("matching([1], [1, 2])", "matching: the lists differ in length"),
        ("euclidean_distance([1], [1, 2])", "differ in length"),
        ("manhattan_distance([1], ['inf'::DOUBLE])", "infinity"),
        ("cosine_distance([1], ['-inf'::DOUBLE])", "infinity"),
    ],
)
def test_errors_give_the_remedy(con, expression, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"SELECT {expression}").fetchall()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("jaccard_distance", distance.jaccard),
        ("matching_distance", distance.hamming),
        ("euclidean_distance", distance.euclidean),
        ("manhattan_distance", distance.cityblock),
        ("cosine_distance", distance.cosine),
    ],
)
def test_columns_with_gaps_and_the_macros_own_names_agree_with_scipy(con, name, reference):
    left, right = np.random.default_rng(0).integers(2, size=(2, 50, 16)).tolist()
    expected = [None, *map(reference, left[1:], right[1:])]
    left[0][3] = None
    con.register("x", pd.DataFrame({"b": left, "v": right}))
    assert [row[0] for row in con.sql(f"SELECT {name}(b, v) FROM x").fetchall()] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "table"), [("matching", "slide07_matching"), ("jaccard", "slide09_jaccard")])
def test_titanic_passengers_have_rs_coefficients(con, shared, name, table):
    shared("data/titanic_flags.csv", f"expected/{table}.csv")
    con.execute(
        "CREATE TABLE p AS SELECT PassengerId AS id, list_value(*COLUMNS(* EXCLUDE PassengerId)) AS flags "
        "FROM titanic_flags WHERE PassengerId <= 10"
    )
    errors = con.sql(
        f"SELECT {name}(p.flags, q.flags) - {name}, 1 - distance - {name} "
        f"FROM {table} JOIN distances('p', 'flags', 'id', metric := '{name}') USING (a, b) "
        "JOIN p ON p.id = a JOIN p q ON q.id = b"
    ).fetchall()
    assert np.array(errors) == pytest.approx(np.zeros((45, 2)), abs=1e-12)
