import numpy as np
import pandas as pd
import pytest
from distance_cases import CASES, load_case
from sklearn.cluster import DBSCAN


def assert_core_clusters_and_noise_match(ours, model):
    cores = model.core_sample_indices_
    assert ((ours == 0) == (model.labels_ < 0)).all()
    assert len(set(zip(ours[cores], model.labels_[cores], strict=True))) == ours.max() == model.labels_.max() + 1
    sizes = np.bincount(ours)[1:]
    assert sizes.all() and (np.diff(sizes) <= 0).all()


@pytest.mark.parametrize(("metric", "columns", "sparse"), CASES)
def test_every_metric_matches_scikit_learn_and_borders_join_a_nearest_core(con, metric, columns, sparse):
    groups = load_case(con, metric, columns, sparse)
    eps = {"euclidean": 2 if columns > 3 else 1, "manhattan": 1, "cosine": 0.1, "gower": 0.0625}.get(metric, 0.25)
    for min_points in (1, 6):
        query = f"FROM dbscan('points', 'x', {eps}, {min_points}, metric := '{metric}', by := 'g') ORDER BY id"
        clusters = con.sql(query).df().cluster.to_numpy()
        for start, matrix in groups:
            ours = clusters[start : start + len(matrix)]
            model = DBSCAN(eps, min_samples=min_points, metric="precomputed").fit(matrix)
            assert_core_clusters_and_noise_match(ours, model)
            to_cores, of_cores = matrix[:, model.core_sample_indices_], ours[model.core_sample_indices_]
            for row in np.flatnonzero(ours):
                assert ours[row] in of_cores[to_cores[row] == to_cores[row].min()]


def test_a_large_grid_matches_scikit_learn_at_any_row_order_and_thread_count(con):
    values = np.random.default_rng(0).normal(scale=150, size=(130_000, 2)).round()
    con.register("points", pd.DataFrame(values, columns=["x", "y"]).assign(id=range(len(values))))
    con.execute("CREATE TABLE shuffled AS FROM points ORDER BY hash(id)")
    query = "SELECT cluster FROM dbscan('{}', ['x', 'y'], eps := 2) ORDER BY id"
    alone = con.execute("SET threads = 1").sql(query.format("points")).df().cluster.to_numpy()
    together = con.execute("SET threads = 4").sql(query.format("shuffled")).df().cluster.to_numpy()
    assert (alone == together).all()
    assert_core_clusters_and_noise_match(alone, DBSCAN(2).fit(values))


@pytest.mark.parametrize(
    ("x", "options", "cluster"),
    [
        ("range", "eps := 1e300", 1),
        ("5", "eps := 0", 1),
        ("range * 1e-200", "eps := 1.5e-200, min_points := 3", 1),
        ("range * 1e200", "eps := 0.5e200, min_points := 2", 0),
        ("range", "eps := 1e6, min_points := 1e9", 0),
    ],
)
def test_extreme_arguments_need_no_list_of_all_pairs(con, x, options, cluster):
    con.execute(f"CREATE TABLE t AS SELECT {x} AS x FROM range(200_000)")
    assert con.sql(f"SELECT DISTINCT cluster FROM dbscan('t', 'x', {options})").fetchall() == [(cluster,)]


def test_gaps_get_null_and_a_border_point_joins_the_nearer_cluster(con):
    con.execute("CREATE TABLE t AS SELECT unnest([-1, -1, -1, 0, 0.9, 1.7, 2.5, 2.5, 2.5, 2.5, 9, NULL]) AS x")
    found = con.sql("SELECT list(cluster) FROM dbscan('t', 'x', eps := 1, min_points := 4)").fetchall()[0][0]
    assert found == [2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 0, None]
