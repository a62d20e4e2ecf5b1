"""k-means, and the functions that judge and describe clusters."""

from __future__ import annotations

from duckmine.core.arrow import Columns
from duckmine.core.groups import Groups
from duckmine.core.kinds import Count
from duckmine.core.kmeans_options import Init, MeanPoints, Restarts, cluster_groups
from duckmine.core.shapes import row_function
from duckmine.runtime.lazy import np


@row_function(
    adds={"cluster": "INTEGER", "centroid_distance": "DOUBLE"},
    example="FROM kmeans('customers', ['age', 'income'], k := 4, standardize := true)",
)
def kmeans(
    points: MeanPoints,
    groups: Groups,
    seed: int,
    k: Count | None = None,
    init: Init | None = None,
    restarts: Restarts | None = None,
    max_iter: Count = 300,
) -> Columns:
    """Splits the rows into `k` clusters around their means. Adds `cluster` and `centroid_distance`.

    Clusters are numbered from 1, largest first. `metric` is 'euclidean' or 'cosine'. The best of `restarts`
    k-means++ runs wins; by default there are 2 to 64, more the smaller the data. A run ends when the centres stop
    moving, or after `max_iter` moves.

    `init` gives the start instead, and makes `k` optional. It names a column of starting labels, or is a list of
    centres in the source's units; clusters are then numbered in the labels' sort order, or in the list's.
    """
    labels, distances = cluster_groups(points, groups, k, init, restarts=restarts, max_iter=max_iter, seed=seed)
    return {"cluster": np.ma.array(labels + 1, mask=np.isnan(distances)), "centroid_distance": distances}
