"""k-means and its companions."""

from functools import partial

import numpy as np

from benchmarks.harness import Race, blobs, fetch_matrix, job, load_matrix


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
job("k-means 200k x 64, k 100, 30 iterations", 2)(partial(same_start, rows=200_000, columns=64, k=100))


@job("k-means 1M x 8, k 16, defaults", 4)
def with_defaults(con):
    features = load_matrix(con, "points", blobs(1_000_000, 8, 16))

    def faiss_on_a_sample():
        import faiss

        values = fetch_matrix(con, "SELECT * EXCLUDE id FROM points", np.float32)
        model = faiss.Kmeans(8, 16)
        model.train(values)
        return {"cluster": model.assign(values)[1] + 1}

    return Race(
        f"SELECT cluster FROM kmeans('points', {features}, k := 16)",
        {"scikit-learn, float32": partial(scikit_kmeans, con, 16, random_state=0)},
        lambda peer: sse(con, "ours") < 1.01 * sse(con, "theirs"),
        {"faiss, on a sample": faiss_on_a_sample},
    )
