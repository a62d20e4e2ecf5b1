"""LOF, DBSCAN, neighbours and pairwise distances."""

from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.harness import Race, blobs, fetch_matrix, import_faiss, job, load_matrix

K = 20


def lof_from(distances, rows):
    """From each row's k nearest others, where none are tied."""
    density = 1 / np.maximum(distances, distances[:, -1].copy().take(rows)).mean(axis=1)
    return density.take(rows).mean(axis=1) / density


def lof_quitefastmst(values, k=K):
    from quitefastmst import knn_euclid

    return lof_from(*knn_euclid(values, k))


def lof_pykdtree(values):
    from pykdtree.kdtree import KDTree

    distances, rows = KDTree(values).query(values, K + 1)
    return lof_from(distances[:, 1:], rows[:, 1:])


def lof_intelex(values, algorithm):
    from sklearnex.neighbors import LocalOutlierFactor

    return -LocalOutlierFactor(K, algorithm=algorithm).fit(values).negative_outlier_factor_


def lof_faiss(values):
    squares, rows = import_faiss().knn(values, values, K + 1)
    return lof_from(np.sqrt(squares[:, 1:]), rows[:, 1:])


def same_scores(con):
    """All but a few, since a float32 peer may mistake the k-th neighbour."""
    close = "(abs(lof_score - score) < 1e-4)::INTEGER"
    return con.sql(f"SELECT avg({close}) > 0.99 FROM ours JOIN theirs USING (id)").fetchall()[0][0]


def lof_race(con, rows, columns, peers, dtype=np.float64, k=K):
    features = load_matrix(con, "points", blobs(rows, columns, 16))

    def peer(scores):
        return {"id": np.arange(rows), "score": scores(fetch_matrix(con, "SELECT * EXCLUDE id FROM points", dtype))}

    sql = f"SELECT id, lof_score FROM lof_score('points', {features}, k := {k})"
    return Race(sql, {name: partial(peer, scores) for name, scores in peers.items()}, lambda _: same_scores(con))


@job("LOF 500k x 3, k 20", target=2.5)
def lof_narrow(con):
    return lof_race(con, 500_000, 3, {"quitefastmst + numpy": lof_quitefastmst})


def lof_of_k(con, k):
    return lof_race(con, 400_000, 4, {"quitefastmst + numpy": partial(lof_quitefastmst, k=k)}, k=k)


for k in (5, 30, 100):
    job(f"LOF 400k x 4, k {k}", target=2.5)(partial(lof_of_k, k=k))


@job("LOF 100k x 8", target=4)
def lof_middling(con):
    peers = {
        "scikit-learn-intelex": partial(lof_intelex, algorithm="kd_tree"),
        "quitefastmst + numpy": lof_quitefastmst,
    }
    return lof_race(con, 100_000, 8, peers, np.float32)


@job("LOF 30k x 64", target=2)
def lof_wide(con):
    return lof_race(con, 30_000, 64, {"faiss + numpy": lof_faiss}, np.float32)


@job("LOF, 5,000 groups of 80 x 1", target=4)
def lof_groups(con):
    load_matrix(con, "points", blobs(400_000, 1, 16), g=np.random.default_rng(0).permutation(400_000) % 5000)

    def peer():
        columns = con.sql("FROM points").fetchnumpy()
        order = np.argsort(columns["g"].astype(np.uint16), kind="stable")
        groups = np.split(columns["x0"][order, None], np.cumsum(np.bincount(columns["g"]))[:-1])
        return {"id": columns["id"][order], "score": np.concatenate([lof_pykdtree(group) for group in groups])}

    sql = f"SELECT id, lof_score FROM lof_score('points', 'x0', k := {K}, by := 'g')"
    return Race(sql, {"pykdtree + numpy": peer}, lambda _: same_scores(con))


def lof_of_levels(con, rows):
    """Most levels have fewer than k rows."""
    load_matrix(con, "points", blobs(rows, 2, 16), kind=np.random.default_rng(0).integers(rows // 10, size=rows))
    call = "lof_score('points', ['x0', 'x1', 'kind'], metric := 'gower', categorical := 'kind')"
    return Race(f"SELECT id, lof_score FROM {call}", {}, bool)


job("Gower LOF 100k x 3, 10k levels", target=1)(partial(lof_of_levels, rows=100_000))
job("Gower LOF 1M x 3, 100k levels", target=1)(partial(lof_of_levels, rows=1_000_000))


@job("DBSCAN 500k x 2", target=1)
def dbscan_plane(con):
    features, eps, min_points = load_matrix(con, "points", blobs(500_000, 2, 16)), 0.03, 10

    def peer():
        from dbscan import DBSCAN

        labels, is_core = DBSCAN(fetch_matrix(con, "SELECT x0, x1 FROM points"), eps, min_points)
        return {"id": np.arange(len(labels)), "label": labels, "is_core": is_core}

    def agree(_):
        return con.sql("""
            SELECT bool_and((cluster = 0) = (label < 0)) AND max(cluster) = max(label) + 1
                AND count(DISTINCT (cluster, label)) FILTER (is_core) = max(cluster)
            FROM ours JOIN theirs USING (id)
        """).fetchall()[0][0]

    return Race(f"SELECT id, cluster FROM dbscan('points', {features}, {eps}, {min_points})", {"dbscan": peer}, agree)


def same_distances(con, keys):
    check = "count(*) = count_if(abs(ours.distance - theirs.distance) < 1e-9)"
    return con.sql(f"SELECT {check} FROM ours FULL JOIN theirs USING ({keys})").fetchall()[0][0]


def neighbors_by_scikit_learn(values, metric):
    from sklearn.neighbors import NearestNeighbors

    distances, rows = NearestNeighbors(metric=metric, n_jobs=-1).fit(values).kneighbors()
    ids, ranks = np.indices(rows.shape).reshape(2, -1)
    return {"id": ids, "neighbor": rows.ravel(), "rank": ranks + 1, "distance": distances.ravel()}


@job("neighbours 200k x 4", target=2)
def dense_neighbors(con):
    features = load_matrix(con, "points", blobs(200_000, 4, 16))

    def peer():
        return neighbors_by_scikit_learn(fetch_matrix(con, "SELECT * EXCLUDE id FROM points"), "euclidean")

    return Race(
        f"FROM neighbors('points', {features}, 'id')", {"scikit-learn": peer}, lambda _: same_distances(con, "id, rank")
    )


def load_documents(con, rows, vocabulary=50_000, topics=1):
    """The table `documents`(id, terms), of 50 Zipf words each. Half of them are moved to their topic's own."""
    random, shares = np.random.default_rng(0), 1 / np.arange(1, vocabulary + 1)
    words = random.choice(vocabulary, (rows, 50), p=shares / shares.sum())
    words += random.integers(topics, size=(rows, 1)) * random.integers(2, size=words.shape) * 997
    con.from_arrow(pa.table({"id": np.arange(words.size) // 50, "word": words.ravel() % vocabulary})).create("words")
    con.execute("CREATE TABLE documents AS SELECT id, histogram(word) AS terms FROM words GROUP BY id ORDER BY id")


def fetch_documents(con):
    from scipy.sparse import csr_array

    entries = con.sql("SELECT id, unnest(map_keys(terms)), unnest(map_values(terms))::DOUBLE FROM documents")
    ids, keys, counts = entries.fetchnumpy().values()
    return csr_array((counts, (ids.astype(np.int32), keys.astype(np.int32))))


@job("cosine neighbours, 10k documents of 50 words", target=2)
def sparse_neighbors(con):
    load_documents(con, 10_000)

    def peer():
        return neighbors_by_scikit_learn(fetch_documents(con), "cosine")

    sql = "FROM neighbors('documents', 'terms', 'id', metric := 'cosine')"
    return Race(sql, {"scikit-learn": peer}, lambda _: same_distances(con, "id, rank"))


@job("pairwise distances 3k x 8", target=1)
def pairwise_distances(con):
    features = load_matrix(con, "points", blobs(3000, 8, 16))

    def peer():
        from scipy.spatial.distance import pdist

        values = fetch_matrix(con, "SELECT * EXCLUDE id FROM points")
        a, b = np.triu_indices(len(values), 1)
        return {"a": a, "b": b, "distance": pdist(values)}

    return Race(f"FROM distances('points', {features}, 'id')", {"SciPy": peer}, lambda _: same_distances(con, "a, b"))


def paired(con, metric):
    values = blobs(1_000_000, 8, 16)
    a, b = (
        pa.FixedSizeListArray.from_arrays(half.ravel(), 8).cast(pa.list_(pa.float64())) for half in np.split(values, 2)
    )
    con.from_arrow(pa.table({"id": np.arange(len(a)), "a": a, "b": b})).create("pairs")

    def peer():
        from sklearn.metrics.pairwise import paired_distances

        lists = con.sql("SELECT a, b FROM pairs").to_arrow_table().columns
        x, y = (column.combine_chunks().flatten().to_numpy().reshape(-1, 8) for column in lists)
        return {"id": np.arange(len(x)), "distance": paired_distances(x, y, metric=metric)}

    sql = f"SELECT id, {metric}_distance(a, b) AS distance FROM pairs"
    return Race(sql, {"scikit-learn": peer}, lambda _: same_distances(con, "id"))


job("euclidean_distance 500k x 8", target=1)(partial(paired, metric="euclidean"))
job("manhattan_distance 500k x 8", target=1)(partial(paired, metric="manhattan"))
