import duckdb
import numpy as np
import pandas as pd
import pytest
from distance_cases import CASES, load_case, load_levels
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors


@pytest.mark.parametrize(("metric", "columns", "sparse"), CASES)
def test_distances_and_neighbors_equal_brute_force(con, metric, columns, sparse):
    groups = load_case(con, metric, columns, sparse)
    arguments = f"'points', 'x', 'id', metric := '{metric}', by := 'g'"
    pairs = con.sql(f"FROM distances({arguments}) ORDER BY a, b").df()
    nearest = con.sql(f"FROM neighbors({arguments}, k := 9) ORDER BY id, rank").df()

    for group, (start, matrix) in enumerate(groups):
        a, b = np.triu_indices(len(matrix), 1)
        ours = pairs[pairs.g == group]
        np.testing.assert_allclose(ours[["a", "b", "distance"]], np.c_[a + start, b + start, matrix[a, b]], atol=1e-11)

        ours, k = nearest[nearest.g == group], min(9, len(matrix) - 1)
        np.fill_diagonal(matrix, np.inf)
        assert ours["rank"].tolist() == [*range(1, k + 1)] * len(matrix)
        np.testing.assert_allclose(ours.distance, np.sort(matrix)[:, :k].ravel(), atol=1e-11)
        np.testing.assert_allclose(ours.distance, matrix[ours.id - start, ours.neighbor - start], atol=1e-11)
        if metric not in {"cosine", "gower"}:  # their ties are subject to rounding
            assert (ours.neighbor - start).tolist() == np.argsort(matrix, kind="stable")[:, :k].ravel().tolist()


@pytest.mark.parametrize(("categories", "numbers", "missing"), [(1, 2, 0), (2, 2, 0.2), (2, 0, 0), (4, 1, 0.1)])
@pytest.mark.parametrize("k", [3, 40])
def test_categories_of_many_levels_give_the_nearest_rows_and_the_lowest_ids(con, categories, numbers, missing, k):
    arguments, matrix = load_levels(con, categories, numbers, missing)
    np.fill_diagonal(matrix, np.inf)
    ours = con.sql(f"FROM neighbors('points', {arguments}, id := 'id', k := {k}) ORDER BY id, rank").df()
    assert ours.neighbor.tolist() == np.argsort(matrix, kind="stable")[:, :k].ravel().tolist()
    assert ours.distance.tolist() == np.sort(matrix)[:, :k].ravel().tolist()


@pytest.mark.parametrize("columns", [2, 40])
def test_neighbors_equal_scikit_learns_far_from_the_origin_and_beside_a_stray_row(con, columns):
    values = np.random.default_rng(0).normal(size=(3000, columns)) + 1.7e9
    values[7] = -1e13
    con.register("points", pd.DataFrame(values).add_prefix("x").assign(id=range(3000)))
    ours = con.sql("FROM neighbors('points', ['*'], 'id') WHERE id <> 7 ORDER BY id, rank").df()
    distances, rows = NearestNeighbors(algorithm="kd_tree").fit(values).kneighbors()
    assert ours.neighbor.tolist() == np.delete(rows, 7, axis=0).ravel().tolist()
    np.testing.assert_allclose(ours.distance, np.delete(distances, 7, axis=0).ravel(), rtol=1e-12)


@pytest.mark.parametrize("feature", ["x", "[x] || list_resize([0.0], 30, 0.0)", "MAP {'a': x}"])
@pytest.mark.parametrize(("start", "step"), [(1700000000, 1), (0, 1e200), (0, 1e-200), (1e-310, 1e-310)])
@pytest.mark.parametrize("function", ["distances", "neighbors"])
def test_large_and_small_values_keep_their_distance(con, function, feature, start, step):
    con.execute(f"CREATE TABLE t AS SELECT range AS id, {start} + range * {step}::DOUBLE AS x FROM range(2)")
    con.execute(f"CREATE TABLE points AS SELECT id, {feature} AS f FROM t")
    assert set(con.sql(f"SELECT distance FROM {function}('points', 'f', 'id')").fetchall()) == {(step,)}


def test_among_many_copies_the_lowest_ids_are_the_neighbors(con):
    con.execute("CREATE TABLE points AS SELECT range AS id, 5 AS x FROM range(150_000) ORDER BY hash(id)")
    found = con.sql("SELECT neighbor, count(*) FROM neighbors('points', 'x', 'id', k := 1) GROUP BY ALL ORDER BY ALL")
    assert found.fetchall() == [(0, 149_999), (1, 1)]


def test_ids_keep_their_type_and_order_and_rows_with_gaps_stay_out(con):
    con.execute("CREATE TABLE t AS FROM (VALUES (10.5, 1), (9.5, 4), (2.0, NULL), (100.0, 6)) t(name, x)")
    assert con.sql("SELECT a::TEXT, b::TEXT, distance FROM distances('t', 'x', 'name')").fetchall() == [
        ("9.5", "10.5", 3),
        ("9.5", "100.0", 2),
        ("10.5", "100.0", 5),
    ]
    assert len(con.sql("FROM neighbors('t', 'x', 'name', k := 1e9)")) == 6


def test_one_row_is_too_few_and_none_gives_nothing(con):
    con.execute("CREATE TABLE one AS SELECT 1 AS id, 1 AS x; CREATE TABLE empty AS FROM one WHERE false")
    for function in ("distances", "neighbors"):
        assert con.sql(f"FROM {function}('empty', 'x', 'id')").fetchall() == []
        assert con.sql(f"FROM {function}('one', 'x', 'id', by := 'x')").fetchall() == []
        with pytest.raises(duckdb.Error, match="at least 2 usable rows, but there are 1"):
            con.sql(f"FROM {function}('one', 'x', 'id')").fetchall()


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        ("distances('t', 'x', 'id')", "use neighbors"),
        ("neighbors('t', 'x', 'id', k := 1e9)", "lower k"),
        ("lof_score('t', ['x', 'id'], k := 1e9)", "lower k"),
    ],
)
def test_results_that_cannot_fit_are_refused(con, call, remedy):
    con.execute("SET memory_limit = '1GB'; CREATE TABLE t AS SELECT range AS id, range AS x FROM range(50_000)")
    with pytest.raises(duckdb.Error, match=remedy):
        con.sql(f"FROM {call}").fetchall()


@pytest.mark.parametrize(
    ("data", "expected", "arguments"),
    [
        ("reviews", "reviews_cosine", "'id', metric := 'cosine'"),
        ("titanic_mixed", "titanic_mixed_gower", "'PassengerId', metric := 'gower', categorical := 'Pclass'"),
    ],
)
def test_distances_equal_rs(con, shared, data, expected, arguments):
    shared(f"data/{data}.csv", f"expected/{expected}.csv")
    ours = con.sql(f"FROM distances('{data}', ['*'], {arguments})").fetchall()
    np.testing.assert_allclose(ours, con.sql(f"FROM {expected} ORDER BY a, b").fetchall(), atol=1e-12)


def test_cosine_neighbors_of_many_documents_equal_scikit_learns(con):
    words = np.random.default_rng(0).zipf(1.3, 60_000) % 3000
    con.register("words", pd.DataFrame({"id": np.arange(len(words)) // 12, "word": words}))
    con.execute("CREATE TABLE documents AS SELECT id, histogram(word) AS terms FROM words GROUP BY id")
    ours = con.sql("FROM neighbors('documents', 'terms', 'id', metric := 'cosine') ORDER BY id, rank").df()
    counts = csr_array((np.ones(len(words)), (np.arange(len(words)) // 12, words)))
    distances, _ = NearestNeighbors(metric="cosine").fit(counts).kneighbors()
    np.testing.assert_allclose(ours.distance, distances.ravel(), atol=1e-12)


@pytest.mark.parametrize("reference", ["NULL", "'known'"])
def test_of_many_copies_the_lowest_ids_are_the_neighbours(con, reference):
    con.sql(
        "CREATE TABLE t AS SELECT range AS id, id % 2 AS g, if(id % 50 = 0, id, (hash(id) % 3)::BIGINT) AS x "
        "FROM range(400) ORDER BY hash(id); CREATE TABLE known AS FROM t WHERE id % 3 = 0"
    )
    others = "t b WHERE a.id <> b.id AND" if reference == "NULL" else "known b WHERE"
    expected = con.sql(
        "SELECT a.g, a.id, b.id, row_number() OVER (PARTITION BY a.id ORDER BY abs(a.x - b.x), b.id) AS rank, "
        f"abs(a.x - b.x) FROM t a, {others} a.g = b.g QUALIFY rank <= 3 ORDER BY ALL"
    )
    found = con.sql(f"FROM neighbors('t', 'x', 'id', 3, reference := {reference}, by := 'g') ORDER BY ALL")
    assert found.fetchall() == expected.fetchall()
