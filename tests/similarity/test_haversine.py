import duckdb
import numpy as np
import pytest
from model_cases import load, numbers
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import DBSCAN
from sklearn.metrics import silhouette_samples
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import LocalOutlierFactor


def call(function, arguments):
    return f"{function}('places', ['lat', 'lon'], {arguments}, metric := 'haversine')"


@pytest.mark.parametrize("spread", [0.01, 1], ids=["a town on the date line", "the world"])
def test_every_method_measures_kilometres_on_the_sphere(con, spread):
    degrees = np.random.default_rng(0).uniform(-1, 1, (300, 2)) * [90, 180] * spread + [0, 180]
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    load(con, "places", id=np.arange(300), lat=degrees[:, 0], lon=degrees[:, 1], side=np.arange(300) % 3)
    matrix = 6371 * haversine_distances(np.radians(degrees))
    pairs, eps = squareform(matrix, checks=False), 900 * spread
    noise = DBSCAN(eps, metric="precomputed").fit_predict(matrix) < 0
    expected = {
        ("distance", "distances", "'id'"): pairs,
        ("distance", "neighbors", "'id', 3"): np.sort(matrix)[:, 1:4].ravel(),
        ("lof_score", "lof_score", "5"): -LocalOutlierFactor(5, metric="precomputed")
        .fit(matrix)
        .negative_outlier_factor_,
        ("silhouette", "silhouette", "'side'"): silhouette_samples(matrix, np.arange(300) % 3, metric="precomputed"),
        ("cluster = 0", "dbscan", eps): noise * 1.0,
        ("height", "hclust_tree", "'id'"): np.append(np.zeros(300), linkage(pairs, "average")[:, 2]),
    }
    assert 0 < noise.sum() < 300
    for (selected, *arguments), values in expected.items():
        assert numbers(con, f"SELECT {selected} FROM {call(*arguments)}") == pytest.approx(values, rel=1e-7)


def test_every_way_of_writing_a_place_is_that_place(con):
    con.sql("CREATE TABLE places AS FROM (VALUES (1, 90, 0), (2, 90, 77), (3, 5, 180), (4, 5, -180)) t(id, lat, lon)")
    assert list(numbers(con, f"SELECT distance FROM {call('neighbors', repr('id') + ', 1')}")) == [0] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("['x', 'lat']", "column 'x' has the value 151.2, outside -90 to 90.*latitude and then longitude"),
        ("['lon', 'lat']", r"latitude and then longitude; pass \['lat', 'lon'\]"),
        ("['lat']", "takes two features, but there are 1"),
        ("['lat', 'lon'], standardize := true", "leave standardize out"),
    ],
)
def test_errors(con, arguments, message):
    con.sql("CREATE TABLE places AS SELECT *, lon AS x FROM (VALUES (-33.9, 151.2), (51.5, -0.1)) t(lat, lon)")
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM lof_score('places', {arguments}, metric := 'haversine')").fetchall()
