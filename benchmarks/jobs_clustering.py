"""k-means and its companions."""

from functools import partial

import numpy as np

from benchmarks.harness import Race, blobs, fetch_matrix, import_faiss, job, load_matrix
from benchmarks.jobs_neighbors import fetch_documents, load_documents


def scikit_kmeans(con, k, **options):
    from sklearn.cluster import KMeans

    values = fetch_matrix(con, "SELECT * EXCLUDE id FROM points", np.float32)
    return {"cluster": KMeans(k, n_init=1, copy_x=False, **options).fit(values).labels_ + 1}


def sse(con, table):
    """Of the clusters in `table` around their own means."""
    columns = con.table("points").columns[1:]
    spread = " + ".join(f"var_pop({column})" for column in columns)
    rows = f"points POSITIONAL JOIN (SELECT cluster FROM {table})"
    return con.sql(f"SELECT sum(s) FROM (SELECT count(*) * ({spread}) AS s FROM {rows} GROUP BY cluster)").fetchall()[
        0
    ][0]


def same_start(con, rows, columns, k):
    values = blobs(rows, columns, k)
    features, start = load_matrix(con, "points", values), values[:k]
    con.execute("SET VARIABLE centres = ?", [start.tolist()])

    def agree(peer):
        """The peer's float32 moves a few rows on the borders."""
        share = con.sql("SELECT avg((a.cluster = b.cluster)::INTEGER) FROM ours a POSITIONAL JOIN theirs b")
        return share.fetchall()[0][0] > 0.98 and abs(sse(con, "ours") / sse(con, "theirs") - 1) < 1e-4

    return Race(
        f"SELECT cluster FROM kmeans('points', {features}, init := getvariable('centres'), max_iter := 30)",
        {"scikit-learn, float32": partial(scikit_kmeans, con, k, init=start, max_iter=30, tol=0)},
        agree,
    )


job("k-means 1M x 8, k 16, 30 iterations", 2)(partial(same_start, rows=1_000_000, columns=8, k=16))
job("k-means 1.3M x 10, k 20, 30 iterations", 2.5)(partial(same_start, rows=1_300_000, columns=10, k=20))
job("k-means 200k x 64, k 100, 30 iterations", 2)(partial(same_start, rows=200_000, columns=64, k=100))


@job("k-means 1M x 8, k 16, defaults", 4)
def with_defaults(con):
    features = load_matrix(con, "points", blobs(1_000_000, 8, 16))

    def faiss_on_a_sample():
        values = fetch_matrix(con, "SELECT * EXCLUDE id FROM points", np.float32)
        model = import_faiss().Kmeans(8, 16)
        model.train(values)
        return {"cluster": model.assign(values)[1] + 1}

    return Race(
        f"SELECT cluster FROM kmeans('points', {features}, k := 16)",
        {"scikit-learn, float32": partial(scikit_kmeans, con, 16, random_state=0)},
        lambda peer: sse(con, "ours") < 1.01 * sse(con, "theirs"),
        {"faiss, on a sample": faiss_on_a_sample},
    )


@job("cosine k-means, 20k documents of 50 words, k 20", 1)
def on_documents(con):
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    load_documents(con, 20_000, 30_000, topics=20)

    def cohesion(table):
        """The sum of the rows' cosines with their centres."""
        rows, clusters = normalize(fetch_documents(con)), con.table(table).fetchnumpy()["cluster"]
        return sum(np.linalg.norm(rows[clusters == cluster].sum(axis=0)) for cluster in np.unique(clusters))

    def scikit_learn():
        return {"cluster": KMeans(20, n_init=1, random_state=0).fit(normalize(fetch_documents(con))).labels_}

    return Race(
        "SELECT cluster FROM kmeans('documents', 'terms', k := 20, metric := 'cosine')",
        {"scikit-learn": scikit_learn},
        lambda peer: cohesion("ours") > 0.99 * cohesion("theirs"),
    )


def silhouettes(con, rows, columns, metric):
    values = blobs(rows, columns, 8)
    features = load_matrix(con, "points", values, label=values[:, :8].argmax(axis=1))

    def scikit_learn():
        from sklearn.metrics import silhouette_samples

        table = fetch_matrix(con, "SELECT * EXCLUDE id FROM points")
        return {"silhouette": silhouette_samples(table[:, :-1], table[:, -1], metric=metric)}

    return Race(
        f"SELECT silhouette FROM silhouette('points', {features}, 'label', metric := '{metric}')",
        {"scikit-learn": scikit_learn},
        lambda peer: largest_gap(con, "silhouette") < 1e-7,
    )


def largest_gap(con, column):
    return con.sql(f"SELECT max(abs(a.{column} - b.{column})) FROM ours a POSITIONAL JOIN theirs b").fetchall()[0][0]


job("silhouette 20k x 8", 1)(partial(silhouettes, rows=20_000, columns=8, metric="euclidean"))
job("silhouette 10k x 256", 1)(partial(silhouettes, rows=10_000, columns=256, metric="euclidean"))
job("silhouette 10k x 256, cosine", 1)(partial(silhouettes, rows=10_000, columns=256, metric="cosine"))


@job("choose_k 5k x 8, k to 10", 1)
def choosing_k(con):
    features = load_matrix(con, "points", blobs(5000, 8, 4))

    def scikit_learn():
        from sklearn.cluster import KMeans
        from sklearn.metrics import pairwise_distances, silhouette_score

        values = fetch_matrix(con, "SELECT * EXCLUDE id FROM points")
        distances = pairwise_distances(values)
        labellings = (KMeans(k, random_state=0).fit_predict(values) for k in range(2, 11))
        widths = np.array([-1] + [silhouette_score(distances, each, metric="precomputed") for each in labellings])
        return {"best": (widths == widths.max()) * 1}

    return Race(
        f"SELECT best::INTEGER AS best FROM choose_k('points', {features})",
        {"scikit-learn": scikit_learn},
        lambda peer: largest_gap(con, "best") == 0,
    )
