import numpy as np
import pytest
from duckdb import Error
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from test_hierarchies import column, load

TITANIC = "'titanic_mixed', '*', exclude := 'PassengerId', categorical := 'Pclass', metric := 'gower'"


@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_titanic_medoids_equal_rs(con, shared, k):
    shared("data/titanic_mixed.csv", "expected/titanic_mixed_pam_summary.csv")
    medoids = column(con, f"SELECT PassengerId::VARCHAR FROM kmedoids({TITANIC}, k := {k}) WHERE is_medoid")
    assert [" ".join(medoids)] == column(con, f"SELECT medoids FROM titanic_mixed_pam_summary WHERE k = {k}")


def test_titanic_clusters_equal_rs(con, shared):
    shared("data/titanic_mixed.csv", "expected/titanic_mixed_pam.csv")
    clusters = column(con, f"SELECT cluster FROM kmedoids({TITANIC}, k := 3)")
    assert adjusted_rand_score(clusters, column(con, "SELECT cluster FROM titanic_mixed_pam")) == 1


@pytest.mark.parametrize(
    ("rows", "levels", "k", "metric"),
    [
        (60, 3, 1, "euclidean"),
        (60, 3, 4, "manhattan"),
        (60, 3, 12, "cosine"),
        (60, 4, 5, "matching"),
        (2600, 30, 45, "euclidean"),
    ],
)
def test_no_swap_improves_the_answer_and_row_order_does_not_change_it(con, rows, levels, k, metric):
    values = load(con, 1 + np.random.default_rng(k).integers(levels, size=(rows, 3)))
    query = f"SELECT cluster, is_medoid FROM kmedoids('points', 'x', {k}, metric := '{metric}') ORDER BY id"
    answer = con.sql(query).fetchall()
    clusters, medoids = np.transpose(answer)[0], np.flatnonzero(np.transpose(answer)[1])
    assert sorted(clusters[medoids]) == list(range(1, k + 1))
    assert (np.diff(np.bincount(clusters)[1:]) <= 0).all()

    distances = cdist(values, values, {"manhattan": "cityblock", "matching": "hamming"}.get(metric, metric))
    total = distances[medoids[np.argsort(clusters[medoids])][clusters - 1], np.arange(rows)].sum()
    assert total == pytest.approx(distances[medoids].min(axis=0).sum())
    for dropped in medoids:
        others = distances[medoids[medoids != dropped]].min(axis=0, initial=np.inf)
        assert np.minimum(distances, others).sum(axis=1).min() >= total - 1e-9

    con.execute("SET threads = 1; CREATE OR REPLACE TABLE points AS FROM points ORDER BY hash(id)")
    assert con.sql(query).fetchall() == answer


def test_rows_that_differ_at_distance_zero_can_each_be_a_medoid(con):
    load(con, [(1, np.nan), (1, 5), (np.nan, 5)])
    assert sorted(column(con, "SELECT cluster FROM kmedoids('points', 'x', 3, metric := 'gower')")) == [1, 2, 3]


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_values(con, scale):
    load(con, np.array([0, 1, 3, 1e90]) * scale)
    assert column(con, "SELECT id FROM kmedoids('points', 'x', 2) WHERE is_medoid") == [1, 3]


def test_too_few_distinct_rows_are_an_error_or_null_in_a_group(con):
    load(con, [1, 1, 2, 2, 2, 7, 7], g=[0] * 5 + [1] * 2)
    with pytest.raises(Error, match="kmedoids: k := 4 needs at least 4 usable distinct rows, but there are 3"):
        con.sql("FROM kmedoids('points', 'x', 4)").fetchall()
    assert column(con, "SELECT cluster FROM kmedoids('points', 'x', 2, by := 'g')") == [2, 2, 1, 1, 1, None, None]
    assert column(con, "SELECT is_medoid FROM kmedoids('points', 'x', 1e9, by := 'g')") == [None] * 7


def test_a_matrix_that_cannot_fit_is_refused(con):
    con.execute("SET memory_limit = '200MB'; CREATE TABLE t AS SELECT range AS x FROM range(100_000)")
    with pytest.raises(Error, match=r"100,000 distinct rows would need 80,000 MB.*kmeans"):
        con.sql("FROM kmedoids('t', 'x', 2)").fetchall()
