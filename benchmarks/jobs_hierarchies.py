"""Hierarchical clustering and k-medoids."""

import numpy as np

from benchmarks.harness import Race, blobs, fetch_matrix, job, load_matrix

CLUSTERS = 10


def _fetch(con):
    return fetch_matrix(con, "SELECT * EXCLUDE (id) FROM points")


def _same_partition(con):
    pairs = "SELECT count(DISTINCT (ours.cluster, theirs.cluster)) FROM ours JOIN theirs USING (id)"
    return con.sql(pairs).fetchall() == [(CLUSTERS,)]


def _hclust_race(con, rows, columns, linkage, peers):
    """Each peer maps the (n, d) values to cluster labels."""
    features = load_matrix(con, "points", blobs(rows, columns, CLUSTERS))
    return Race(
        f"SELECT id, cluster FROM hclust('points', {features}, {CLUSTERS}, linkage := '{linkage}')",
        {name: lambda peer=peer: {"id": np.arange(rows), "cluster": peer(_fetch(con))} for name, peer in peers.items()},
        lambda _: _same_partition(con),
    )


def _fastcluster(function, linkage):
    import fastcluster
    from scipy.cluster.hierarchy import fcluster

    return {"fastcluster": lambda x: fcluster(getattr(fastcluster, function)(x, linkage), CLUSTERS, "maxclust")}


@job("Ward 20k x 8", target=10)
def ward(con):
    return _hclust_race(con, 20_000, 8, "ward", _fastcluster("linkage_vector", "ward"))


@job("Ward 10k x 64", target=2)
def ward_wide(con):
    return _hclust_race(con, 10_000, 64, "ward", _fastcluster("linkage", "ward"))


@job("Ward 1M x 4", target=1)
def ward_large(con):
    return _hclust_race(con, 1_000_000, 4, "ward", {})


@job("average linkage 20k x 8", target=2)
def average(con):
    return _hclust_race(con, 20_000, 8, "average", _fastcluster("linkage", "average"))


@job("complete linkage 20k x 8", target=2)
def complete(con):
    return _hclust_race(con, 20_000, 8, "complete", _fastcluster("linkage", "complete"))


@job("single linkage 200k x 4", target=1)
def single(con):
    from quitefastmst import mst_euclid
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def cut_spanning_tree(values):
        edges = mst_euclid(values)[1][: 1 - CLUSTERS]
        return connected_components(coo_array((np.ones(len(edges)), edges.T), (len(values),) * 2), directed=False)[1]

    return _hclust_race(con, 200_000, 4, "single", {"quitefastmst": cut_spanning_tree})


@job("k-medoids 10k x 8, k 10", target=2)
def medoids(con):
    import kmedoids
    from sklearn.metrics import pairwise_distances

    values = blobs(10_000, 8, CLUSTERS)
    features = load_matrix(con, "points", values)

    def faster_pam():
        found = kmedoids.fasterpam(pairwise_distances(_fetch(con)), CLUSTERS, random_state=0)
        ids = np.arange(len(values))
        return {"id": ids, "cluster": found.labels, "is_medoid": np.isin(ids, found.medoids)}

    def total_distance(table):
        chosen = con.sql(f"SELECT id FROM {table} WHERE is_medoid").fetchnumpy()["id"]
        return pairwise_distances(values, values[chosen]).min(axis=1).sum()

    return Race(
        f"SELECT id, cluster, is_medoid FROM kmedoids('points', {features}, {CLUSTERS})",
        {"kmedoids": faster_pam},
        lambda _: total_distance("ours") <= 1.01 * total_distance("theirs"),
    )
