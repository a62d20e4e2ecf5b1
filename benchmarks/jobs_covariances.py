"""Principal components and correlations."""

from functools import partial

import numpy as np

from benchmarks import floors
from benchmarks.everyday import within_the_limit
from benchmarks.harness import Race, blobs, close_to_peer, fetch_matrix, job, load_matrix


def components(con, rows, columns):
    features = load_matrix(con, "points", blobs(rows, columns, 4))

    def scikit_learn():
        from sklearn.decomposition import PCA

        scores = PCA(2, copy=False).fit_transform(fetch_matrix(con, "SELECT * EXCLUDE id FROM points"))
        return {"pc1": scores[:, 0], "pc2": scores[:, 1]}

    return Race(
        f"SELECT pc1, pc2 FROM pca('points', {features})",
        {"scikit-learn": scikit_learn},
        close_to_peer(con),
        floor=floors.adding_two_numbers("points", features),
    )


job("pca 1M x 8", 2)(partial(components, rows=1_000_000, columns=8))
job("pca 200k x 64", 2)(partial(components, rows=200_000, columns=64))
job("pca 10k x 8", 1)(within_the_limit(partial(components, rows=10_000, columns=8)))


@job("correlations 200k x 40", target=1)
def correlations(con):
    sql = f"FROM correlations('points', {load_matrix(con, 'points', blobs(200_000, 40, 4))})"

    def numpy():
        return {
            "correlation": np.corrcoef(fetch_matrix(con, "SELECT * EXCLUDE id FROM points").T)[np.triu_indices(40, 1)]
        }

    ordered = "SELECT correlation FROM ours WHERE a[2:]::INT < b[2:]::INT ORDER BY a[2:]::INT, b[2:]::INT"
    return Race(sql, {"numpy": numpy}, close_to_peer(con, ordered))
